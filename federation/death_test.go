package federation

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// Points in a round at which a child stops, besides that of writing its checkpoint.
const (
	beforeUpload = "before its upload"
	duringUpload = "during its upload"
	afterVote    = "between its vote and the opening"
)

type hookedStream struct {
	node.Stream
	write func(size int)
}

func (s hookedStream) Write(p []byte) (int, error) {
	s.write(len(p))
	return s.Stream.Write(p)
}

// stopAt has a child call stop, which never returns, at a point of the round for which it is armed.
func stopAt(point string, env *environment, armed *atomic.Bool, stop func()) {
	var written atomic.Int64
	open := env.Open
	env.Open = func(ctx context.Context, to peer.ID, name string) (node.Stream, error) {
		s, err := open(ctx, to, name)
		if err != nil || name != service.SumStream || !armed.Load() {
			return s, err
		}
		return hookedStream{s, func(size int) {
			if before := written.Add(int64(size)) - int64(size); point == beforeUpload || point == duringUpload && before > childValues {
				stop()
			}
		}}, nil
	}
	var voted atomic.Bool
	env.Carry = func(out round.Envelope) []round.Envelope {
		if voted.Load() {
			stop()
		}
		voted.Store(point == afterVote && armed.Load() && out.Message.Status != nil && !out.Message.Status.Vote.Value.IsZero())
		return []round.Envelope{out}
	}
}

func TestASecureRoundOutlivesAContributor(t *testing.T) {
	t.Parallel()
	for _, point := range []string{beforeUpload, duringUpload, "after its upload", afterVote} {
		t.Run(point, func(t *testing.T) {
			t.Parallel()
			// Now and then the other three choose the sum before the child has voted.
			for try := 1; !killInSecureRound(t, point); try++ {
				if point != afterVote || try == 5 {
					t.Fatal("the child finished its round")
				}
			}
		})
	}
}

// killInSecureRound reports whether the child came to the point.
func killInSecureRound(t *testing.T, point string) (stopped bool) {
	peers := network(t, 3, nettest.Full(3))
	cfg := childConfig{Dir: t.TempDir(), Rounds: 2, StopIn: 2, Secure: true}
	if point != "after its upload" {
		cfg.StopAt = point
	}
	for _, p := range peers {
		cfg.Bootstrap = append(cfg.Bootstrap, p.Addrs()[0].String())
	}
	joined := background(func() (*Job, error) {
		return Join(nettest.Context(t), peers[0].Node, Config{Name: "j", Peers: 4, Secure: true}, filled(childValues, 0))
	})
	peers[0].awaitStatus(t, Waiting, "1 of 4")
	victim := startChild(t, cfg)
	join(t, peers[1:], Config{Name: "j", Peers: 4, Secure: true}, filled(childValues, 0))
	var err error
	if peers[0].job, err = joined(); err != nil {
		t.Fatal(err)
	}
	step(t, peers)

	var rounds []func() (Result, error)
	for _, p := range peers {
		rounds = append(rounds, background(func() (Result, error) { return p.average(nettest.Context(t)) }))
	}
	stopped = victim.until(func(l childLine) bool { return l.Stopped || l.Result.Round == 2 }).Stopped
	victim.kill()
	first, _ := rounds[0]()
	for _, wait := range rounds {
		if r, err := wait(); err != nil || r.Round != 2 || !r.Included || r.Hash != first.Hash {
			t.Fatalf("one call gave %+v, %v, and another %+v", r.Manifest, err, first.Manifest)
		}
	}
	if len(first.Contributors) != 3 && (point == beforeUpload || point == duringUpload) {
		t.Errorf("a round counts an update that never arrived: %v", first.Contributors)
	}
	t.Logf("%d contributors", len(first.Contributors))

	cfg.StopIn = 0
	if got := startChild(t, cfg).round(2); got.Hash != first.Hash {
		t.Errorf("the contributor came back to %+v, and the others have %+v", got, first.Manifest)
	}
	return stopped
}
