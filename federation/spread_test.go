package federation

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func randomModel(n int, seed uint64) *weights.Model {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = random.Float32()
	}
	return vector(values...)
}

func inFolders(t *testing.T) tweak {
	return func(_ int, cfg *node.Config, _ *environment) { cfg.Dir = t.TempDir() }
}

func modelsSent(peers []*testPeer, values int) (sent []float64) {
	for _, p := range peers {
		sent = append(sent, float64(p.Stats().BytesSent)/float64(4*values))
	}
	return sent
}

func TestAStartingModelIsPassedOnSoThatEachPeerSendsItOnce(t *testing.T) {
	t.Parallel()
	const values = 1 << 20
	for _, c := range []struct {
		name    string
		edges   []nettest.Edge
		carries int
		secure  bool
	}{{"mesh", nettest.Full(6), 0, false}, {"secure mesh", nettest.Full(6), 0, true}, {"behind a hub", nettest.Star(6), 1, true}} {
		t.Run(c.name, func(t *testing.T) {
			peers := network(t, 6, c.edges, inFolders(t))[c.carries:]
			must(t, peers, func(i int, p *testPeer) (err error) {
				p.job, err = Join(nettest.Context(t), p.Node, Config{Name: "j", Peers: len(peers), Secure: c.secure, Init: i == 2}, randomModel(values, uint64(i)))
				return err
			})
			for _, p := range peers {
				if !slices.Equal(floats(p.job.Model()), floats(randomModel(values, 2))) {
					t.Fatal("a peer starts from another model")
				}
			}
			if sent := modelsSent(peers, values); slices.Max(sent) > 1.2 {
				t.Errorf("the peers have sent %.2f models", sent)
			}
		})
	}
}

func TestALatecomerFetchesFromSeveralHolders(t *testing.T) {
	t.Parallel()
	const values = 10 << 20
	for _, damaged := range []bool{false, true} {
		peers := network(t, 4, nettest.Full(4), inFolders(t))
		holders, start := peers[:3], randomModel(values, 1)
		join(t, holders, Config{Name: "j", Peers: 3}, start)
		if damaged {
			path := filepath.Join(service.JobDir(holders[1].Dir(), "j"), start.Hash()+".safetensors")
			if err := os.WriteFile(path, make([]byte, start.Size()), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		nettest.Eventually(t, "the latecomer knows all holders", func() bool {
			jobs := Jobs(peers[3].Node)
			return len(jobs) == 1 && len(jobs[0].Holders) == 3
		})
		job, err := Join(nettest.Context(t), peers[3].Node, Config{Name: "j", Peers: 3}, filled(values, 0))
		if err != nil || !slices.Equal(floats(job.Model()), floats(start)) {
			t.Fatalf("the latecomer has another model: %v", err)
		}
		if sent := modelsSent(holders, values); !damaged && (slices.Max(sent) > 0.95 || sent[0]+sent[1]+sent[2] > 1.3) {
			t.Errorf("the holders have sent %.2f models", sent)
		}
	}
}

func TestAPeerThatPassesNothingOnIsPassedBy(t *testing.T) {
	t.Parallel()
	const values = 1 << 19
	// Peers without folders have no file to read from while it is written.
	peers := network(t, 4, nettest.Full(4))
	must(t, peers, func(i int, p *testPeer) (err error) {
		p.job, err = Join(nettest.Context(t), p.Node, Config{Name: "j", Peers: 4, Init: i == 0}, randomModel(values, uint64(i)))
		return err
	})
	for _, p := range peers {
		if !slices.Equal(floats(p.job.Model()), floats(randomModel(values, 0))) {
			t.Fatal("a peer starts from another model")
		}
	}
}

// trickle is a stream whose bytes come slowly.
type trickle struct {
	node.Stream
	slowed *atomic.Bool
}

func (s trickle) Read(p []byte) (int, error) {
	s.slowed.Store(true)
	time.Sleep(10 * time.Millisecond)
	return s.Stream.Read(p[:min(len(p), 200)])
}

func TestASlowPeerDoesNotSetThePaceOfAStartingModel(t *testing.T) {
	t.Parallel()
	const values = 1 << 20 // which would trickle for minutes
	var holder peer.ID
	var slowed atomic.Bool
	peers := network(t, 3, nettest.Full(3), inFolders(t), func(_ int, _ *node.Config, env *environment) {
		open := env.Open
		env.Timing.Stall = 4 * time.Second
		env.Open = func(ctx context.Context, to peer.ID, name string) (node.Stream, error) {
			s, err := open(ctx, to, name)
			if err == nil && name == service.FetchStream && to != holder {
				s = trickle{s, &slowed}
			}
			return s, err
		}
	})
	holder = peers[0].ID()
	must(t, peers, func(i int, p *testPeer) (err error) {
		p.job, err = Join(nettest.Context(t), p.Node, Config{Name: "j", Peers: 3, Init: i == 0}, randomModel(values, uint64(i)))
		return err
	})
	if !slowed.Load() {
		t.Error("no peer has tried the slow one")
	}
}
