package federation

import (
	"errors"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

func TestOnlyListedSitesTrain(t *testing.T) {
	t.Parallel()
	peers := network(t, 5, nettest.Star(5), fast)
	sites, impostor, stranger := peers[1:3], peers[3], peers[4]
	cfg := Config{Name: "j", Sites: map[string]peer.ID{"basel": sites[0].ID(), "zurich": sites[1].ID()}}

	_, err := Join(nettest.Context(t), stranger.Node, cfg, vector(0))
	if wantText(t, err, stranger.ID().String(), "is not among them"); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}

	// The impostor skips that check of its own, and is there first with the same spec.
	trainer, _ := cfg.trainer(vector(99), true, impostor.Logger())
	trainer.Init = true
	call := newCall(t.Context(), impostor.ID(), &engine.Call{Kind: engine.Once, Trainer: trainer, Updates: []engine.Update{{Model: vector(99), Samples: 1e6}}, OfHeld: true})
	s, _ := service.Of(impostor.Node)
	owner, _ := s.Do("j", call.begin)
	background(func() (*engine.Result, error) { return call.wait(t.Context(), owner, Config{}) })
	sites[0].awaitStatus(t, Waiting, "1 of 2 have joined")

	first := background(func() (*Job, error) { return Join(nettest.Context(t), sites[0].Node, cfg, vector(0)) })
	sites[0].awaitStatus(t, Waiting, "1 of 2 have joined; not yet here: zurich; "+impostor.ID().String()+" was refused: it is not among the job's sites")
	join(t, sites[1:], cfg, vector(0))
	if sites[0].job, err = first(); err != nil || floats(sites[0].job.Model())[0] != 0 {
		t.Fatalf("the job did not start from the sites' model: %v", err)
	}
	nettest.Eventually(t, "the impostor has offered", func() bool { return slices.Contains(Jobs(impostor.Node)[0].Offered, impostor.ID()) })
	if r := step(t, sites); len(r.Contributors) != 2 || len(r.Roster) != 2 {
		t.Errorf("the round has the contributors %v and the roster %v", r.Contributors, r.Roster)
	}

	// The error names the sites, unless the stranger has heard of a round by now.
	_, err = Join(nettest.Context(t), stranger.Node, Config{Name: "j"}, vector(0))
	wantText(t, err, "only the sites that a study file lists may train", "none are listed", "here")
}

func TestSitesIgnoreAJobOfTheirNameThatOthersRun(t *testing.T) {
	t.Parallel()
	peers := network(t, 4, nettest.Ring(4), fast)
	sites, others := peers[:2], peers[2:]
	join(t, others, Config{Name: "j"}, vector(0))
	step(t, others)
	step(t, others)
	join(t, sites, Config{Name: "j", Sites: map[string]peer.ID{"basel": sites[0].ID(), "zurich": sites[1].ID()}}, vector(0))
	if r := step(t, sites); r.Round != 1 || len(r.Roster) != 2 {
		t.Errorf("the sites are at round %d, with the roster %v", r.Round, r.Roster)
	}
}
