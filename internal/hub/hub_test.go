package hub

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func model(v float32) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{v})}}
}

func startHub(t *testing.T, dir string) *Hub {
	n := nettest.Start(t, node.Config{Dir: dir, Static: true})
	must(t, federation.Serve(n))
	h := Start(n, dir)
	t.Cleanup(h.Close)
	return h
}

type site struct {
	*node.Node
	*federation.Job
}

// join has three sites start a job behind a hub.
func join(t *testing.T, h *Hub, cfg federation.Config) []site {
	sites := make([]site, 3)
	cfg.Name, cfg.Peers = "heart", len(sites)
	for i := range sites {
		sites[i].Node = nettest.Start(t, node.Config{Static: true, Name: fmt.Sprint("site", i)})
		nettest.Connect(t, sites[i].Node, h.node)
	}
	each(t, sites, func(s *site) (err error) {
		s.Job, err = federation.Join(nettest.Context(t), s.Node, cfg, model(0))
		return err
	})
	return sites
}

func each(t *testing.T, sites []site, do func(*site) error) {
	t.Helper()
	var all errgroup.Group
	for i := range sites {
		all.Go(func() error { return do(&sites[i]) })
	}
	must(t, all.Wait())
}

func train(t *testing.T, sites []site, rounds int) {
	t.Helper()
	each(t, sites, func(s *site) (err error) {
		for err == nil && s.Round() < rounds {
			_, err = s.Average(nettest.Context(t), model(float32(s.Round()+1)), 5, federation.Metrics(map[string]float64{"loss": 0.25}))
		}
		return err
	})
}

func exit(t *testing.T, h *Hub, sites []site) {
	t.Helper()
	each(t, sites, func(s *site) error { return errors.Join(s.Leave(), s.Close()) })
	nettest.Eventually(t, "no member has the job", func() bool { live, _ := h.Jobs(); return len(live) == 0 })
}

func status(h *Hub) federation.Status {
	live, past := h.Jobs()
	return append(append(live, past...), federation.Status{})[0]
}

func TestAHubSaysWhatATrainerSays(t *testing.T) {
	for name, c := range map[string]struct {
		cfg      federation.Config
		offering int
		crashed  int
		state    federation.State
		words    string
	}{
		"a slow site":  {offering: 2, state: federation.Running, words: "2 of 3 trainers have offered, not yet site2"},
		"a buffer":     {cfg: federation.Config{Buffer: 2}, offering: 1, state: federation.Running, words: "1 of 2 are in"},
		"a selection":  {cfg: federation.Config{Select: 1}, state: federation.Running, words: "0 of 1 trainers have offered, not yet site"},
		"no quorum":    {crashed: 2, state: federation.Waiting, words: "a quorum: 1 of 2 trainers needed are here, without site"},
		"a secure job": {cfg: federation.Config{Secure: true}, offering: 2, state: federation.Running, words: "not yet site2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHub(t, t.TempDir())
			sites := join(t, h, c.cfg)
			var offers errgroup.Group
			for _, s := range sites[:c.offering] {
				offers.Go(func() error { _, err := s.Average(t.Context(), model(1), 1); return err })
			}
			t.Cleanup(func() { _ = offers.Wait() }) // they end with the test's context
			for _, s := range sites[len(sites)-c.crashed:] {
				s.Abandon()
			}
			nettest.Eventually(t, "the hub says "+c.words, func() bool {
				got, want := status(h), sites[0].Status()
				return got.State == c.state && strings.Contains(got.Waiting, c.words) && got.Waiting == want.Waiting &&
					len(got.Roster) == 3 && slices.Equal(got.Selected, want.Selected) && !got.Trainer && got.Hash == ""
			})
		})
	}
}

func TestAHubKeepsAFinishedJobAcrossARestart(t *testing.T) {
	t.Parallel()
	ctx, dir := nettest.Context(t), t.TempDir()
	h := startHub(t, dir)
	sites := join(t, h, federation.Config{Rounds: 3})
	train(t, sites, 3)
	exit(t, h, sites)
	h.Close()
	must(t, h.node.Close())

	h = startHub(t, dir)
	if s := status(h); s.State != federation.Finished || s.Round != 3 || s.Contributed[sites[1].ID()] != 3 || h.Names()[sites[1].ID()] != "site1" {
		t.Errorf("the status is %+v, with the names %v", s, h.Names())
	}
	if rounds, err := h.History(ctx, "heart"); err != nil || len(rounds) != 4 || rounds[3].Metrics["loss"] != 0.25 {
		t.Errorf("the history is %+v, %v", rounds, err)
	}
	if m, of, err := h.Model(ctx, "heart", nil); err != nil || m.Hash() != model(3).Hash() || of.Hash != m.Hash() {
		t.Errorf("the model is %v, %v", m, err)
	}
	if _, _, err := h.Model(ctx, "heart", new(2)); !errors.Is(err, federation.ErrNotKept) {
		t.Errorf("an earlier round: %v", err)
	}
	must(t, model(4).WriteFile(h.archive.path("heart", ".safetensors")))
	if _, _, err := h.Model(ctx, "heart", nil); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("another model in its place: %v", err)
	}

	// The record neither brings the job back, nor stands in for a new one of its name.
	if sites = join(t, h, federation.Config{Rounds: 1}); sites[0].Resumed() {
		t.Error("new sites have resumed the job")
	}
	train(t, sites, 1)
	exit(t, h, sites)
	if m, _, err := h.Model(ctx, "heart", nil); err != nil || m.Hash() != model(1).Hash() {
		t.Errorf("the new job's model is %v, %v", m, err)
	}

	was, err := h.Forget("heart")
	if left, _ := os.ReadDir(h.archive.dir); !was || err != nil || len(left) > 0 || status(h).Job != "" {
		t.Errorf("forgetting gave %v, %v, and left %v", was, err, left)
	}
}

func TestAHubKeepsNoModelOrMetricOfASecureJob(t *testing.T) {
	t.Parallel()
	h := startHub(t, t.TempDir())
	sites := join(t, h, federation.Config{Rounds: 2, Secure: true})
	for _, s := range sites {
		jobnote.Set(s.Node, "heart", jobnote.Note{Epsilon: 1.5, Delta: 1e-5})
	}
	train(t, sites, 2)
	hash := sites[0].Manifest().Hash
	if a, err := h.hear(sites[0].ID(), "heart"); err != nil || a.Status.Hash != "" || a.ModelBytes != 0 {
		t.Errorf("a site's account is %+v, %v", a, err)
	}
	exit(t, h, sites)
	if s := status(h); s.State != federation.Finished || s.Round != 2 || !s.Secure || s.Epsilon != 1.5 {
		t.Errorf("the status is %+v", s)
	}
	if _, _, err := h.Model(nettest.Context(t), "heart", nil); !errors.Is(err, federation.ErrPrivate) {
		t.Errorf("the model: %v", err)
	}
	files, _ := filepath.Glob(filepath.Join(h.archive.dir, "*"))
	data, err := os.ReadFile(h.archive.path("heart", ".json"))
	if text := string(data); err != nil || len(files) != 1 || strings.Contains(text, hash) || strings.Contains(text, "loss") {
		t.Errorf("it has the files %v, and the record %s (%v)", files, text, err)
	}
}

func TestAHubFollowsWorkThatHasNoRounds(t *testing.T) {
	t.Parallel()
	h := startHub(t, t.TempDir())
	sites := join(t, h, federation.Config{Secure: true})
	note := func(note jobnote.Note) {
		for _, s := range sites {
			jobnote.Set(s.Node, "heart", note)
		}
	}
	note(jobnote.Note{Step: "risk", Done: 1, Total: 4})
	nettest.Eventually(t, "the hub has the step", func() bool {
		s := status(h)
		return s.Progress != nil && *s.Progress == federation.Progress{Step: "risk", Done: 1, Total: 4} && s.State == federation.Running && s.Waiting == ""
	})
	note(jobnote.Note{Done: 4, Total: 4, Finished: true})
	exit(t, h, sites)
	if s := status(h); s.State != federation.Finished || s.Progress == nil || s.Progress.Done != 4 {
		t.Errorf("the status is %+v", s)
	}
}

func TestTheArchiveKeepsToItsBounds(t *testing.T) {
	t.Parallel()
	h := startHub(t, t.TempDir())
	for i := range maxJobs + 1 {
		r := record{summary{Updated: time.Unix(int64(i), 0), Status: federation.Status{Job: fmt.Sprint(i)}, ModelBytes: maxModel}, []Round{{}}}
		must(t, h.archive.writeModel(r.Status.Job, model(0)))
		must(t, h.keep(r))
	}
	kept := h.archive.list(func(err error) { t.Error(err) })
	models, _ := filepath.Glob(filepath.Join(h.archive.dir, "*.safetensors"))
	if _, first := kept["0"]; first || len(kept) != maxJobs || len(models) != maxModels/maxModel || kept[fmt.Sprint(maxJobs)].ModelBytes == 0 {
		t.Errorf("it has %d jobs and %d models, and the oldest: %v", len(kept), len(models), first)
	}
}
