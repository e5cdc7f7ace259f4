package federation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// wires is a network whose every link can be slowed, frozen or cut.
type wires struct {
	peers   []*testPeer
	proxies map[nettest.Edge]*nettest.Proxy
}

func wired(t *testing.T, n int, edges []nettest.Edge, tweaks ...tweak) *wires {
	t.Helper()
	w := &wires{peers: network(t, n, nil, tweaks...), proxies: map[nettest.Edge]*nettest.Proxy{}}
	for _, e := range edges {
		w.proxies[e] = nettest.ConnectVia(t, w.peers[e[0]].Node, w.peers[e[1]].Node)
	}
	converge(t, w.peers, len(edges))
	return w
}

// around does something to each link that leaves a set of peers.
func (w *wires) around(do func(*nettest.Proxy), side ...int) {
	for e, proxy := range w.proxies {
		if slices.Contains(side, e[0]) != slices.Contains(side, e[1]) {
			do(proxy)
		}
	}
}

func (w *wires) without(i int) []*testPeer { return slices.Delete(slices.Clone(w.peers), i, i+1) }

// overhear calls do for each control message before it is sent.
func overhear(do func(from int, m round.Message)) tweak {
	return func(i int, _ *node.Config, env *environment) {
		env.Carry = func(out round.Envelope) []round.Envelope {
			do(i, out.Message)
			return []round.Envelope{out}
		}
	}
}

// tapped is a stream that reports what it reads, and can swallow what is written.
type tapped struct {
	node.Stream
	read    func(int)
	swallow bool
}

func (s tapped) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if s.read != nil {
		s.read(n)
	}
	return n, err
}

func (s tapped) Write(p []byte) (int, error) {
	if s.swallow {
		return len(p), nil
	}
	return s.Stream.Write(p)
}

func tap(do func(from int, to peer.ID, name string, s *tapped)) tweak {
	return func(i int, _ *node.Config, env *environment) {
		open := env.Open
		env.Open = func(ctx context.Context, to peer.ID, name string) (node.Stream, error) {
			stream, err := open(ctx, to, name)
			s := tapped{Stream: stream}
			do(i, to, name, &s)
			return s, err
		}
	}
}

func TestADeathDelaysOnlyItsRound(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		edges    []nettest.Edge
		proposer bool
		fault    func(*nettest.Proxy)
	}{
		{"the proposer is killed", nettest.Full(4), true, (*nettest.Proxy).Cut},
		{"an owner is killed", nettest.Full(4), false, (*nettest.Proxy).Cut},
		{"a forwarder is killed", nettest.Ring(4), false, (*nettest.Proxy).Cut},
		{"the proposer freezes", nettest.Ring(4), true, (*nettest.Proxy).Freeze},
		{"an owner freezes", nettest.Full(4), false, (*nettest.Proxy).Freeze},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			var w *wires
			var mu sync.Mutex
			victim, attempts := -1, map[int]uint32{}
			var once sync.Once
			struck := make(chan struct{})
			w = wired(t, 4, c.edges,
				func(_ int, cfg *node.Config, _ *environment) { cfg.Liveness = 2 * time.Second },
				overhear(func(from int, m round.Message) {
					mu.Lock()
					defer mu.Unlock()
					if m.Plan == nil {
						return
					}
					attempts[m.Round()] = max(attempts[m.Round()], m.Plan.Ballot.Attempt)
					if m.Round() == 2 && victim < 0 {
						if victim = from; !c.proposer {
							victim = (from + 1) % 4
						}
					}
				}),
				tap(func(_ int, _ peer.ID, _ string, s *tapped) {
					s.read = func(int) {
						mu.Lock()
						defer mu.Unlock()
						if victim >= 0 {
							once.Do(func() { w.around(c.fault, victim); close(struck) })
						}
					}
				}))
			join(t, w.peers, Config{Name: "j", Peers: 4}, filled(1<<20, 0))
			step(t, w.peers)

			ctx, cancel := context.WithCancel(nettest.Context(t))
			defer cancel()
			var second []func() (Result, error)
			for _, p := range w.peers {
				second = append(second, background(func() (Result, error) { return p.average(ctx) }))
			}
			<-struck
			hashes := map[string]bool{}
			for i, wait := range second {
				if i == victim {
					continue
				}
				r, err := wait()
				if hashes[r.Hash] = true; err != nil || !r.Included || r.Round != 2 || len(hashes) > 1 {
					t.Fatalf("peer %d: %+v, %v", i, r, err)
				}
			}
			cancel()
			_, _ = second[victim]()
			for _, p := range w.without(victim) {
				nettest.Eventually(t, "the victim is no member", func() bool { return len(p.Members()) == 3 })
			}
			for range 4 {
				step(t, w.without(victim))
			}
			mu.Lock()
			defer mu.Unlock()
			// Round 3 may still find the victim in the roster, and first in line to propose.
			if attempts[2] < 2 || attempts[3] > 2 || attempts[4] != 1 || attempts[5] != 1 || attempts[6] != 1 {
				t.Fatalf("the attempts by round were %v", attempts)
			}
		})
	}
}

func TestAPeerFinishesAndFreezesBeforeTheOthers(t *testing.T) {
	t.Parallel()
	var w *wires
	var once sync.Once
	w = wired(t, 3, nettest.Full(3), fast, overhear(func(from int, m round.Message) {
		if m.Status != nil && m.Status.Head.Round == 1 {
			once.Do(func() { w.around((*nettest.Proxy).Freeze, from) })
		}
	}))
	join(t, w.peers, Config{Name: "j", Peers: 3}, filled(1<<14, 0))
	if r := step(t, w.peers); len(r.Contributors) != 3 {
		t.Fatalf("the contributors are %v", r.Contributors)
	}
}

func TestASlowLinkIsNoStall(t *testing.T) {
	t.Parallel()
	timing := round.Timing{Beat: 200 * time.Millisecond, Stall: 1500 * time.Millisecond}
	const rate, size = 256 << 10, 2 << 20 // 8 s each way
	w := wired(t, 3, nettest.Line(3), func(_ int, cfg *node.Config, env *environment) { cfg.Liveness, env.Timing = timing.Stall, timing })
	var downs atomic.Int32
	defer w.peers[2].Subscribe(func(e node.Event) {
		if e.Kind == node.NeighborDown {
			downs.Add(1)
		}
	})()
	join(t, w.peers, Config{Name: "j", Peers: 3}, filled(size/4, 0))
	w.around(func(p *nettest.Proxy) { p.SetRate(rate) }, 2)
	if step(t, w.peers); downs.Load() > 0 {
		t.Fatal("the slow link was dropped")
	}
}

func TestALinkThatPassesNoWeightsIsPlannedAround(t *testing.T) {
	t.Parallel()
	var peers []*testPeer
	var tries atomic.Int32
	peers = network(t, 4, nettest.Ring(4), fast, tap(func(from int, to peer.ID, name string, s *tapped) {
		// A peer that hears of a round just before it commits it may start a fetch, which is no plan's.
		if s.swallow = from < 2 && to == peers[1-from].ID(); s.swallow && name == service.SumStream {
			tries.Add(1)
		}
	}))
	join(t, peers, Config{Name: "j", Peers: 4}, filled(1<<16, 0))
	step(t, peers)
	first := tries.Load()
	step(t, peers)
	if first == 0 || tries.Load() != first {
		t.Fatalf("the link was tried %d times in round 1, and %d by the end of round 2", first, tries.Load())
	}
}

func TestAFlappingPeerIsLeftOut(t *testing.T) {
	t.Parallel()
	var w *wires
	var flapping atomic.Bool
	var flaps atomic.Int32
	// It drops its links whenever a sum reaches it, and is back at once.
	w = wired(t, 4, nettest.Full(4), tap(func(from int, _ peer.ID, name string, _ *tapped) {
		if from == 3 && name == service.SumStream && flapping.Load() {
			flaps.Add(1)
			w.around((*nettest.Proxy).Cut, 3)
			w.around((*nettest.Proxy).Restore, 3)
		}
	}))
	join(t, w.peers, Config{Name: "j", Peers: 4}, filled(1<<18, 0))
	flapping.Store(true)
	ctx, cancel := context.WithCancel(nettest.Context(t))
	flapper := background(func() (Result, error) {
		for {
			if r, err := w.peers[3].average(ctx); err != nil {
				return r, err
			}
		}
	})
	for flaps.Load() < 6 {
		step(t, w.peers[:3])
	}
	cancel()
	if _, err := flapper(); err != context.Canceled { //nolint:errorlint // an inexact model is another error
		t.Fatal(err)
	}
}

func TestAnyOneControlMessageMayGoAstray(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"lost", "repeated", "overtaken"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			var mu sync.Mutex
			countdown := -1
			peers := network(t, 3, nettest.Line(3), func(_ int, _ *node.Config, env *environment) {
				env.Timing.Beat = quick.Beat // a short Stall would take a busy machine for a fault
				var held []round.Envelope
				env.Carry = func(out round.Envelope) []round.Envelope {
					mu.Lock()
					defer mu.Unlock()
					outs := append([]round.Envelope{out}, held...)
					held = nil
					if countdown--; countdown != 0 {
						return outs
					}
					if fault != "lost" {
						held = outs[:1]
					}
					if fault == "repeated" {
						return outs
					}
					return outs[1:]
				}
			})
			// The nth message of a new job's first two rounds, until there is none. They have
			// under 30, to which a busy machine adds repeats without end.
			for n := 1; n <= 40; n++ {
				mu.Lock()
				countdown = n
				mu.Unlock()
				join(t, peers, Config{Name: fmt.Sprint("j", n), Peers: 3}, vector(0))
				step(t, peers)
				mu.Lock()
				hit := countdown <= 0
				mu.Unlock()
				if !hit {
					if n < 10 {
						t.Fatalf("only %d messages were seen", n)
					}
					return
				}
			}
		})
	}
}

func TestANewcomerCatchesUpWithRoundsShorterThanItsDownload(t *testing.T) {
	t.Parallel()
	// The first download lasts for at least five rounds.
	downloading, outrun := make(chan struct{}), make(chan struct{})
	var once sync.Once
	w := wired(t, 3, nettest.Line(3), tap(func(from int, _ peer.ID, name string, s *tapped) {
		if from == 2 && name == service.FetchStream {
			s.read = func(int) { once.Do(func() { close(downloading); <-outrun }) }
		}
	}))
	cfg := Config{Name: "j"}
	initial := filled(1<<17, 0)
	join(t, w.peers[:2], cfg, initial)
	w.around(func(p *nettest.Proxy) { p.SetRate(512 << 10) }, 2)
	newcomer := w.peers[2]
	counted := background(func() (r Result, err error) {
		newcomer.job, err = Join(nettest.Context(t), newcomer.Node, cfg, initial)
		for err == nil && !r.Included {
			r, err = newcomer.average(nettest.Context(t))
		}
		return r, err
	})
	var last Result
	<-downloading
	for range 5 {
		step(t, w.peers[:2])
	}
	close(outrun)
	for len(last.Contributors) < 3 {
		last = step(t, w.peers[:2])
	}
	if r, err := counted(); err != nil || r.Hash != last.Hash {
		t.Fatalf("the newcomer got %+v, %v", r.Manifest, err)
	}
}

func TestADownloadOutlivesItsSource(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	var w *wires
	var once sync.Once
	var got, sources atomic.Int64
	w = wired(t, 3, nettest.Full(3), tap(func(from int, to peer.ID, name string, s *tapped) {
		if from != 2 || name != service.FetchStream {
			return
		}
		sources.Add(1)
		s.read = func(n int) {
			if got.Add(int64(n)) > size/8 {
				once.Do(func() {
					w.around((*nettest.Proxy).Cut, slices.IndexFunc(w.peers, func(p *testPeer) bool { return p.ID() == to }))
				})
			}
		}
	}))
	join(t, w.peers[:2], Config{Name: "j"}, filled(size/4, 0))
	want := step(t, w.peers[:2])
	nettest.Eventually(t, "round 1 is heard of", func() bool { return Jobs(w.peers[2].Node)[0].Round == 1 })
	join(t, w.peers[2:], Config{Name: "j"}, filled(size/4, 0))
	if hash := w.peers[2].job.Model().Hash(); hash != want.Hash || sources.Load() < 2 {
		t.Fatalf("after %d downloads the model is %s, want %s", sources.Load(), hash, want.Hash)
	}
}

func TestNoPeerLeavesWhileANeighborNeedsTheModel(t *testing.T) {
	t.Parallel()
	w := wired(t, 3, nettest.Line(3))
	join(t, w.peers, Config{Name: "j", Peers: 3, Rounds: 1}, filled(1<<18, 0))
	w.around(func(p *nettest.Proxy) { p.SetRate(512 << 10) }, 2)
	must(t, w.peers, func(_ int, p *testPeer) error {
		if _, err := p.average(nettest.Context(t)); err != nil {
			return err
		}
		return p.Close()
	})
}

func TestASideWithoutAQuorumWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	w := wired(t, 5, nettest.Full(5))
	join(t, w.peers, Config{Name: "j", Peers: 5}, vector(0))
	w.around((*nettest.Proxy).Cut, 3, 4)
	var minority []func() (Result, error)
	for _, p := range w.peers[3:] {
		minority = append(minority, background(func() (Result, error) { return p.average(nettest.Context(t)) }))
	}
	step(t, w.peers[:3])
	want := step(t, w.peers[:3])
	w.peers[3].awaitStatus(t, Waiting, "a quorum: 2 of 3")
	w.peers[4].awaitLog(t, "a quorum")

	w.around((*nettest.Proxy).Restore, 3, 4)
	for _, wait := range minority {
		if r, err := wait(); err != nil || r.Included || r.Forked || r.Round != want.Round || r.Hash != want.Hash {
			t.Fatalf("the minority got %+v, %v", r, err)
		}
	}
	awaitSeen(t, w.peers)
}

func TestWithNoMajorityTheLongerSideOfAForkWins(t *testing.T) {
	t.Parallel()
	w := wired(t, 2, nettest.Full(2))
	join(t, w.peers, Config{Name: "j", MinPeers: 1}, vector(0))
	w.around((*nettest.Proxy).Cut, 1)
	step(t, w.peers[:1])
	step(t, w.peers[1:])
	want := step(t, w.peers[1:])

	w.around((*nettest.Proxy).Restore, 1)
	for _, p := range w.peers[:1] {
		nettest.Eventually(t, "the longer history is adopted", func() bool { return p.job.Status().Hash == want.Hash })
		r, err := p.average(nettest.Context(t))
		if err != nil || !r.Forked || r.Included || r.Round != 2 {
			t.Fatalf("the losing side got %+v, %v", r, err)
		}
		history, _ := History(t.Context(), p.Node, "j")
		if len(history) != 3 || history[1].Contributors[0].ID != w.peers[1].ID() {
			t.Fatalf("its history is %+v", history)
		}
	}
}
