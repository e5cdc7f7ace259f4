//go:build compat

package compat

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

var endings = []os.Signal{syscall.SIGTERM, syscall.SIGKILL}

func (p *peer) end(t testing.TB, how os.Signal) {
	t.Helper()
	check(t, p.Signal(how))
	p.Wait()
}

// requireSamePeer checks what a folder says about the peer itself.
func requireSamePeer(t testing.TB, old, now *peer) {
	t.Helper()
	if now.id != old.id || now.Addr() != old.Addr() {
		t.Fatalf("the folder was that of %s, and is now that of %s", old.Addr(), now.Addr())
	}
}

// holds reports whether the JSON value now is old, but for added fields.
func holds(now, old any) bool {
	switch old := old.(type) {
	case map[string]any:
		now, _ := now.(map[string]any)
		for key, value := range old {
			if !holds(now[key], value) {
				return false
			}
		}
		return true
	case []any:
		now, _ := now.([]any)
		return slices.EqualFunc(now, old, holds)
	default:
		return reflect.DeepEqual(now, old)
	}
}

// singleRound is a round through the route that leaves a peer a resident trainer.
func (j *job) singleRound(t testing.TB, peers []*peer) {
	t.Helper()
	updates, files, got := make([]update, len(peers)), make([][]byte, len(peers)), make([]handed, len(peers))
	for i := range peers {
		updates[i] = update{trained: j.head.train(5*j.round + i), base: j.head, samples: 10 + 25*i}
		files[i] = updates[i].trained.file(t)
	}
	together(t, len(peers), func(ctx context.Context, i int) (err error) {
		path := fmt.Sprintf("/v1/jobs/%s/average?report=true&peers=2&samples=%d", j.name, updates[i].samples)
		got[i], err = parseHanded(peers[i].call(ctx, "POST", path, files[i]))
		return err
	})
	model := got[0].model(t)
	j.next(j.head, updates).requireClose(t, model, 0)
	j.round, j.head, j.hash = j.round+1, firstPeriod(model), model.Hash()
	for i, h := range got {
		j.requireNewest(t, peers[i], h)
	}
}

func TestFoldersOfTheReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	for _, ending := range endings {
		t.Run(ending.String(), func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t, layout{})
			old := n.add(t, []version{release, release})
			resident := newJob(mode{name: "resident"})
			resident.singleRound(t, old)
			resident.singleRound(t, old)
			jobs := []*job{resident}
			for _, mode := range modes {
				j := newJob(mode)
				j.join(t, old...)
				for range 3 {
					j.step(t)
				}
				jobs = append(jobs, j)
			}
			histories := map[*job]any{}
			for _, j := range jobs {
				histories[j] = decode[any](t, old[0].must(t, "GET", "/v1/jobs/"+j.name+"/history", nil).body)
			}
			for _, p := range old {
				p.end(t, ending)
			}

			// The first is checked while it is alone, so all that it has is from its
			// folder. Neither is told of the other.
			n.peers = nil
			for _, was := range old {
				p := current.start(t, "--dir", was.Dir)
				n.peers = append(n.peers, p)
				requireSamePeer(t, was, p)
				for _, j := range jobs {
					if got := decode[any](t, p.must(t, "GET", "/v1/jobs/"+j.name+"/history", nil).body); !holds(got, histories[j]) {
						t.Fatalf("%s has the history\n%v\nwant\n%v", j.name, got, histories[j])
					}
					h, err := parseHanded(p.call(t.Context(), "GET", "/v1/jobs/"+j.name+"/model?report=true", nil))
					check(t, err)
					j.requireNewest(t, p, h)
				}
				proctest.Eventually(t, "the peer is a resident trainer again", func() bool { return p.job(t, resident.name).Trainer })
			}
			n.settle(t)

			resident.singleRound(t, n.peers)
			for _, j := range jobs[1:] {
				// The reference keeps its optimizer's state, so the peers must have too.
				j.trainers = nil
				j.join(t, n.peers...)
				j.step(t)
				j.step(t)
			}
		})
	}
}

func TestAGatewayOfTheReleaseGoesOn(t *testing.T) {
	t.Parallel()
	flags := []string{"--peers", "1", "--min-devices", "1"}
	for _, ending := range endings {
		t.Run(ending.String(), func(t *testing.T) {
			old := release.startGateway(t, flags...)
			kept, revoked := old.issue(t, "kept"), old.issue(t, "revoked")
			release.run(t, "device", "revoke", "--dir", old.Dir, "revoked")
			want := startingValues()
			for round := range 2 {
				want = deviceRound(t, round, want, kept)
			}
			_, err := kept.task(t.Context())
			check(t, err)
			old.end(t, ending)

			now := current.startGateway(t, append(flags, "--dir", old.Dir)...)
			requireSamePeer(t, old.peer, now.peer)
			kept.URL, revoked.URL = now.url, now.url
			r, err := revoked.try(t.Context(), "GET", "/v1/task", nil)
			if err != nil || r.status != http.StatusUnauthorized {
				t.Errorf("a revoked device got %d %s, %v; want 401", r.status, r.body, err)
			}
			if again := now.issue(t, "kept"); again.Token != kept.Token {
				t.Errorf("the credential %s is now issued as %s", kept.Token, again.Token)
			}
			for round := 2; round < 4; round++ {
				want = deviceRound(t, round, want, kept)
			}
		})
	}
}
