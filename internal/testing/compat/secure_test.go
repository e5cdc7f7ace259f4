//go:build compat

package compat

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// constantSize is large enough that carrying one update would show in a peer's traffic.
const constantSize = 1 << 20

func constant(t testing.TB, value float32) []byte {
	values := make([]float32, constantSize/4)
	for i := range values {
		values[i] = value
	}
	var file bytes.Buffer
	_, err := (&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}).WriteTo(&file)
	check(t, err)
	return file.Bytes()
}

// secureRound starts a round of the job "j", in which the three peers bring 1, 2 and 6,
// each plus shift. It returns a function that waits for their mean.
func secureRound(t testing.TB, peers []*peer, shift float32) (await func()) {
	got, errs := make([]handed, 3), make(chan error, 3)
	for i, value := range []float32{1, 2, 6} {
		file := constant(t, value+shift)
		go func() {
			var err error
			got[i], err = parseHanded(peers[i].call(t.Context(), "POST", "/v1/jobs/j/average?report=true&secure=true&samples=1", file))
			errs <- err
		}()
	}
	return func() {
		t.Helper()
		together(t, 3, func(context.Context, int) error { return <-errs })
		for _, h := range got {
			values, _ := weights.Values[float32](h.model(t).Tensors["w"])
			if !bytes.Equal(h.file, got[0].file) || values[0] != 3+shift || values[len(values)-1] != 3+shift || len(h.Manifest.Contributors) != 3 {
				t.Fatalf("round %d gave %v, from %v", h.Manifest.Round, values[0], h.Manifest.Contributors)
			}
		}
	}
}

func (p *peer) awaitWaiting(t testing.TB, text string) {
	t.Helper()
	proctest.Eventually(t, "the job waits, saying "+text, func() bool {
		jobs := p.Status().Jobs
		return len(jobs) == 1 && strings.Contains(jobs[0].Waiting, text)
	})
}

func (p *peer) requireCarriedNothing(t testing.TB) {
	t.Helper()
	if got := p.Status().BytesReceived; got > constantSize/2 {
		t.Errorf("the released peer has received %d bytes, and an update has %d", got, constantSize)
	}
}

func TestTheReleaseCarriesNoSecureSum(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, layout{carrier: release})
	sites := n.add(t, []version{current, current, current})
	n.settle(t)
	link := func(verb string) {
		for _, p := range sites[1:] {
			p.Verb(verb, sites[0].Addr()).Output()
		}
	}
	// At the job's start, and again once it is under way.
	for shift := range 2 {
		await := secureRound(t, sites, float32(shift))
		for _, p := range sites {
			p.awaitWaiting(t, "upgrade "+n.hub.id)
		}
		link("connect")
		await()
		if r, err := n.hub.try(t.Context(), "GET", "/v1/jobs/j/model", nil); err != nil || r.status < 400 {
			t.Errorf("the released hub asked for the model, and got %d, %v", r.status, err)
		}
		link("disconnect")
		n.settle(t)
	}
	n.hub.requireCarriedNothing(t)
}

func TestTheReleaseTrainsInNoSecureJob(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, layout{})
	sites, old := n.add(t, []version{current, current, current}), n.add(t, []version{release})[0]
	n.settle(t)
	if r, err := old.try(t.Context(), "POST", "/v1/jobs/j/average?secure=true&samples=1", constant(t, 100)); err != nil || r.status != 400 {
		t.Errorf("the released peer was asked for a secure round, and answered %d, %v", r.status, err)
	}
	// It is there first, as one of the three that the job waits for, and never gives up.
	replies, file := make(chan reply, 1), constant(t, 100)
	go func() {
		r, _ := old.try(t.Context(), "POST", "/v1/jobs/j/average?peers=3&samples=1", file)
		replies <- r
	}()
	old.awaitWaiting(t, "1 of 3")
	for shift := range 2 {
		secureRound(t, sites, float32(shift))()
		for _, p := range sites {
			p.awaitWaiting(t, "upgrade "+old.id)
		}
	}
	if job := old.job(t, "j"); len(replies) > 0 || job.Hash != "" || !job.Trainer {
		t.Errorf("the released peer has had %d replies, and has the job %+v", len(replies), job)
	}
	old.requireCarriedNothing(t)
}

func filesUnder(t testing.TB, dir string) map[string]string {
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(readFile(t, dir, path))
		}
		return err
	}))
	return files
}

func TestTheReleaseLeavesASecureJobsFolderAlone(t *testing.T) {
	t.Parallel()
	for _, ending := range endings {
		t.Run(ending.String(), func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t, layout{})
			sites := n.add(t, []version{current, current, current})
			secureRound(t, sites, 0)()
			secureRound(t, sites, 1)()
			sites[0].end(t, ending)
			jobs := filepath.Join(sites[0].Dir, "jobs")
			before := filesUnder(t, jobs)

			old := release.spawn(t, "--dir", sites[0].Dir)
			proctest.Eventually(t, "the release has started or failed", func() bool {
				return strings.Contains(old.Stderr(), "p2pnode: ") || strings.Contains(old.Stderr(), "peer is running")
			})
			if strings.Contains(old.Stderr(), "peer is running") || old.Wait() == 0 || !strings.Contains(old.Stderr(), "upgrade") {
				t.Fatalf("the release did not refuse the folder: %s", old.Stderr())
			}
			if after := filesUnder(t, jobs); len(before) == 0 || !maps.Equal(before, after) {
				t.Errorf("the job had %d files, and now has %d that are not all the same", len(before), len(after))
			}
			sites[0] = current.start(t, "--dir", sites[0].Dir)
			secureRound(t, sites, 2)()
		})
	}
}

func TestTheReleaseIsNoSiteOfAStudy(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, layout{})
	sites, old := n.add(t, []version{current, current}), n.add(t, []version{release, release})
	n.settle(t)
	dir := t.TempDir()
	study, in := filepath.Join(dir, "study.yaml"), filepath.Join(dir, "in")
	check(t, os.WriteFile(study, []byte("sites:\n  basel: "+sites[0].id+"\n  zurich: "+sites[1].id), 0o600))
	check(t, os.WriteFile(in, constant(t, 1), 0o600))

	// The released peers are ahead, in a job of the same name and the same tensors.
	for range 2 {
		together(t, 2, func(ctx context.Context, i int) error {
			_, err := old[i].call(ctx, "POST", "/v1/jobs/j/average?samples=1", constant(t, 100))
			return err
		})
	}
	var runs []*proctest.Process
	for _, p := range sites {
		runs = append(runs, p.Verb("average", "--json", "--job=j", "--study", study, "--samples=1", in, "-o", filepath.Join(dir, p.id)))
	}
	for i, run := range runs {
		m := decode[manifest](t, []byte(run.Output()))
		if m.Round != 1 || len(m.Contributors) != 2 || !bytes.Equal(readFile(t, dir, sites[i].id), readFile(t, in)) {
			t.Errorf("a site was handed %+v", m)
		}
	}
}
