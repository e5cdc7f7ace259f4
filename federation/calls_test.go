package federation

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/weights"
)

func TestAJobThatIsForgottenDoesNotComeBackForATrainerThatMissedItsEnd(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3), fast)
	cfg := Config{Name: "j", Peers: 3, Rounds: 1}
	join(t, peers, cfg, vector(0))
	_ = peers[2].Close()
	step(t, peers[:2])
	for _, p := range peers[:2] {
		if err := errors.Join(p.job.Leave(), Forget(p.Node, "j")); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range peers[:2] {
		nettest.Eventually(t, "the job is forgotten", func() bool { return len(Jobs(p.Node)) == 0 })
	}
}

func TestTheErrorOfABarrierThatOutlastsItsRoundIsReturned(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Full(2), fast)
	refused := errors.New("the user's own")
	join(t, peers[:1], Config{Name: "j", Peers: 1, Wait: quick.Beat, BeforeScale: func(context.Context, Change) error {
		nettest.Eventually(t, "the round has gone on", func() bool { return Jobs(peers[0].Node)[0].Round == 1 })
		return refused
	}}, vector(0))
	peers[1].awaitStatus(t, Running, "")
	join(t, peers[1:], Config{Name: "j"}, vector(0))
	awaitSeen(t, peers)
	if _, err := peers[0].average(nettest.Context(t)); !errors.Is(err, refused) {
		t.Fatalf("Average gave %v", err)
	}
	if r, err := peers[0].average(nettest.Context(t)); err != nil || r.Round != 1 || !r.Included {
		t.Fatalf("its repeat gave %+v, %v", r, err)
	}
}

func TestSingleCallsShareNoFrozenTensor(t *testing.T) {
	t.Parallel()
	peers := network(t, 1, nil)
	cfg := Config{Name: "j", Peers: 1, Frozen: []string{"w"}}
	for range 2 {
		m := model(tensors{"w": weights.Of([]float32{7}), "head": weights.Of([]float32{1})})
		r, err := Average(nettest.Context(t), peers[0].Node, cfg, m, m, 1)
		if err != nil || floats(r.Model)[0] != 7 {
			t.Fatalf("got %+v, %v", r.Model, err)
		}
		floats(r.Model)[0] = 0
	}
}

func TestATimeOutSettlesForTheNewerModelThatIsAtHand(t *testing.T) {
	t.Parallel()
	w := wired(t, 2, nettest.Full(2))
	// Joining at once, each could found a job of its own.
	cfg := Config{Name: "j", MinPeers: 1, Wait: time.Millisecond}
	join(t, w.peers[:1], cfg, filled(1<<20, 0))
	nettest.Eventually(t, "the other hears of the start", func() bool {
		return slices.ContainsFunc(Jobs(w.peers[1].Node), func(s Status) bool { return len(s.Holders) == 1 })
	})
	join(t, w.peers[1:], cfg, filled(1<<20, 0))
	w.peers[1].awaitRound(t, step(t, w.peers[:1]).Hash)
	w.around((*nettest.Proxy).Cut, 1)
	if _, err := w.peers[0].job.Average(nettest.Context(t), filled(1<<20, -1), 1); err != nil {
		t.Fatal(err)
	}
	w.around(func(p *nettest.Proxy) { p.SetRate(64 << 10); p.Restore() }, 1)
	w.peers[1].awaitStatus(t, Waiting, "the model of round 2")
	w.peers[1].job.cfg.Timeout = time.Second
	if r, err := w.peers[1].job.Follow(t.Context()); err != nil || r.Round != 1 {
		t.Fatalf("Follow gave %+v, %v", r.Manifest, err)
	}
	w.around((*nettest.Proxy).Cut, 1)
}
