package federation

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/weights"
)

// trainInTurn trains until the job's last round, and lists the rounds that it trained for.
func (p *testPeer) trainInTurn(ctx context.Context, last int) (trained []int, err error) {
	for p.job.Round() < last {
		if train, err := p.job.Turn(ctx); err != nil {
			return nil, err
		} else if train {
			trained = append(trained, p.job.Round()+1)
			if _, err := p.average(ctx); err != nil {
				return nil, err
			}
		}
	}
	return trained, nil
}

func TestOnlySelectedTrainersTrain(t *testing.T) {
	const rounds = 30
	peers := network(t, 5, nettest.Ring(5))
	join(t, peers, Config{Name: "j", Peers: 5, Select: 2, Rounds: rounds}, vector(0))
	trained := make([][]int, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		trained[i], err = p.trainInTurn(nettest.Context(t), rounds)
		return err
	})
	history, _ := History(nettest.Context(t), peers[0].Node, "j")
	for i, p := range peers {
		var counted []int
		for _, m := range history[1:] {
			if len(m.Contributors) != 2 {
				t.Fatalf("round %d has the contributors %v", m.Round, m.Contributors)
			}
			if slices.ContainsFunc(m.Contributors, func(c weights.Contributor) bool { return c.ID == p.ID() }) {
				counted = append(counted, m.Round)
			}
		}
		if len(counted) == 0 || !slices.Equal(counted, trained[i]) || p.job.Manifest().Hash != history[rounds].Hash {
			t.Fatalf("peer %d trained for rounds %v and was counted in %v", i, trained[i], counted)
		}
	}
}

func TestASelectedTrainerThatIsGoneOrIdleIsReplaced(t *testing.T) {
	for _, fault := range []string{"gone", "idle"} {
		t.Run(fault, func(t *testing.T) {
			peers := network(t, 4, nettest.Full(4), fast)
			cfg := Config{Name: "j", Peers: 4, Select: 1, Rounds: 1}
			if fault == "idle" {
				cfg.Wait = quick.Stall
			}
			join(t, peers, cfg, vector(0))
			var selected []peer.ID
			nettest.Eventually(t, "all derive one selection", func() bool {
				selected = peers[0].job.Status().Selected
				return len(selected) == 1 && !slices.ContainsFunc(peers, func(p *testPeer) bool { return !slices.Equal(p.job.Status().Selected, selected) })
			})
			at := slices.IndexFunc(peers, func(p *testPeer) bool { return p.ID() == selected[0] })
			rest := slices.Delete(slices.Clone(peers), at, at+1)
			if fault == "gone" {
				for _, p := range rest {
					_ = peers[at].Disconnect(nettest.Context(t), p.ID())
				}
			}
			must(t, rest, func(_ int, p *testPeer) error {
				_, err := p.trainInTurn(nettest.Context(t), 1)
				return err
			})
			if c := rest[0].job.Manifest().Contributors; len(c) != 1 || c[0].ID == selected[0] {
				t.Fatalf("the contributors are %v", c)
			}
		})
	}
}

func TestSingleCallsFollowTheModelThatTheyLastGot(t *testing.T) {
	peers := network(t, 3, nettest.Full(3))
	call := func(cfg Config, p *testPeer, value float32) Result {
		r, err := Average(nettest.Context(t), p.Node, cfg, nil, vector(value), 1)
		if err != nil {
			t.Error(err)
		}
		return r
	}
	for range 5 {
		results := make([]Result, len(peers))
		each(peers, func(i int, p *testPeer) { results[i] = call(Config{Name: "one", Peers: 3, Select: 1}, p, float32(i)) })
		for i, r := range results {
			if r.Hash != results[0].Hash || r.Round != results[0].Round || r.Included != (floats(r.Model)[0] == float32(i)) {
				t.Fatalf("peer %d got %+v", i, r)
			}
		}
	}

	cfg := Config{Name: "two", Peers: 2, Buffer: 2}
	each(peers[:2], func(_ int, p *testPeer) { call(cfg, p, 1) })
	join(t, peers[2:], cfg, vector(0))
	each([]*testPeer{peers[0], peers[2]}, func(_ int, p *testPeer) {
		if p.job != nil {
			p.add(t, 4, 1)
		} else {
			call(cfg, p, 5)
		}
	})
	each(peers[:2], func(_ int, p *testPeer) {
		// The first peer adds 0 to round 2's 5, and the second 2 to round 1's 1.
		r := call(cfg, p, map[*testPeer]float32{peers[0]: 5, peers[1]: 3}[p])
		if got := floats(r.Model)[0]; math.Abs(float64(got)-(5+2/math.Sqrt2/2)) > 1e-6 {
			t.Errorf("got %v", got)
		}
	})
}
