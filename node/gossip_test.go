package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// runsAfter broadcasts from nodes[0], and returns how often each node ran it.
// With a window of one, the second broadcast is queued only when every copy of the
// first has been answered, and with one worker it runs after the first. So once it
// has run everywhere, the counts are final.
func runsAfter(t *testing.T, nodes []*node.Node, ttl int) []int {
	t.Helper()
	name := fmt.Sprint("ttl", ttl)
	counters, fences := count(t, name, nodes...), count(t, name+"-fence", nodes[1:]...)
	must(t, nodes[0].Broadcast(nettest.Context(t), commands.Message{Command: name}, node.TTL(ttl)))
	must(t, nodes[0].Broadcast(nettest.Context(t), commands.Message{Command: name + "-fence"}))
	for _, c := range fences {
		c.await(t, 1)
	}
	runs := make([]int, len(nodes))
	for i, c := range counters {
		runs[i], _ = c.read()
	}
	return runs
}

var oneByOne = node.Config{Static: true, Inbound: 1, Outbound: 1}

func TestTTLSetsTheRadiusOnALine(t *testing.T) {
	nodes := nettest.Network(t, 6, nettest.Line(6), oneByOne)
	for ttl, want := range map[int][]int{0: {0, 1, 0, 0, 0, 0}, 1: {0, 1, 1, 0, 0, 0}, 3: {0, 1, 1, 1, 1, 0}, 1 << 30: {0, 1, 1, 1, 1, 1}} {
		if got := runsAfter(t, nodes, ttl); !slices.Equal(got, want) {
			t.Errorf("TTL %d: runs %v, want %v", ttl, got, want)
		}
	}
}

// The copy that goes 0-1-2-3 reaches 3 first, with its TTL spent. The late copy on
// the direct link must still carry on to 4 and 5.
func TestRadiusHoldsWhenALongPathWinsTheRace(t *testing.T) {
	t.Parallel()
	nodes := nettest.Network(t, 7, nettest.Line(7), oneByOne)
	nettest.ConnectVia(t, nodes[0], nodes[3]).SetDelay(100 * time.Millisecond)
	nettest.Converge(t, nodes, 7)
	for ttl, want := range map[int][]int{0: {0, 1, 0, 1, 0, 0, 0}, 1: {0, 1, 1, 1, 1, 0, 0}, 2: {0, 1, 1, 1, 1, 1, 0}, 3: {0, 1, 1, 1, 1, 1, 1}} {
		if got := runsAfter(t, nodes, ttl); !slices.Equal(got, want) {
			t.Errorf("TTL %d: runs %v, want %v", ttl, got, want)
		}
	}
}

func burst(t *testing.T, senders []*node.Node, command string, each int) {
	t.Helper()
	ctx := nettest.Context(t)
	var wg sync.WaitGroup
	for _, n := range senders {
		wg.Go(func() {
			for i := range each {
				if err := n.Broadcast(ctx, commands.Message{Command: command, Round: i}); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func closeAll(t *testing.T, nodes []*node.Node) {
	t.Helper()
	for _, n := range nodes {
		must(t, n.Close())
	}
}

func TestABurstRunsExactlyOnceEverywhere(t *testing.T) {
	const peers, messages = 10, 10_000
	for name, edges := range map[string][]nettest.Edge{"ring": nettest.Ring(peers), "full": nettest.Full(peers)} {
		t.Run(name, func(t *testing.T) {
			nodes := nettest.Network(t, peers, edges, node.Config{})
			one, all := count(t, "one", nodes...), count(t, "all", nodes...)
			burst(t, nodes[:1], "one", messages)
			burst(t, nodes, "all", messages/peers)
			wants := map[*counter]int{one[0]: 0}
			for i := range nodes {
				wants[all[i]] = messages / peers * (peers - 1)
				if i > 0 {
					wants[one[i]] = messages
				}
			}
			for c, want := range wants {
				c.await(t, want)
			}
			closeAll(t, nodes) // so that a late duplicate would show
			for c, want := range wants {
				if total, distinct := c.read(); total != want || distinct != want {
					t.Errorf("%d runs of %d messages, want %d of each", total, distinct, want)
				}
			}
		})
	}
}

func TestACommandPassesPeersThatLackItOrFailIt(t *testing.T) {
	nodes := nettest.Network(t, 5, nettest.Line(5), node.Config{})
	register(t, "far", func(context.Context, commands.Message) ([]byte, error) { return nil, errors.New("no") }, nodes[2])
	register(t, "far", func(context.Context, commands.Message) ([]byte, error) { panic("no") }, nodes[3])
	last := count(t, "far", nodes[4])[0]
	must(t, nodes[0].Broadcast(nettest.Context(t), commands.Message{Command: "far"}))
	last.await(t, 1)
	for _, n := range nodes[2:4] {
		nettest.Eventually(t, "the failure to be counted", func() bool {
			return n.Stats().Commands["far"] == commands.Counts{Executed: 1, Failed: 1}
		})
	}
}

// A link dies with copies inside it. On the full mesh nobody else has sent one,
// since the origin said that it had.
func TestNothingIsLostWithALink(t *testing.T) {
	for name, edges := range map[string][]nettest.Edge{"ring": nettest.Line(4), "full": slices.Delete(nettest.Full(4), 3, 4)} {
		t.Run(name, func(t *testing.T) {
			nodes := nettest.Network(t, 4, edges, node.Config{})
			proxy := nettest.ConnectVia(t, nodes[3], nodes[0])
			nettest.Converge(t, nodes, len(edges)+1)
			all, direct := count(t, "all", nodes[1:]...), count(t, "direct", nodes[3])
			proxy.Freeze()
			for i := range 50 {
				must(t, nodes[0].Broadcast(nettest.Context(t), commands.Message{Command: "all", Round: i}))
				must(t, nodes[0].Send(nettest.Context(t), nodes[3].ID(), commands.Message{Command: "direct", Round: i}))
			}
			all[0].await(t, 50)
			proxy.Cut()
			for _, c := range append(all, direct...) {
				c.await(t, 50)
			}
			closeAll(t, nodes)
			for _, c := range append(all, direct...) {
				if total, _ := c.read(); total != 50 {
					t.Errorf("%d runs of 50 messages", total)
				}
			}
		})
	}
}

func TestASlowHandlerSlowsItsSenderAndNoOneElse(t *testing.T) {
	const window, workers = 8, 2
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{Inbound: workers, Outbound: window})
	release := make(chan struct{})
	var started atomic.Int32
	register(t, "slow", func(context.Context, commands.Message) ([]byte, error) {
		started.Add(1)
		<-release
		return nil, nil
	}, nodes[2])
	control := count(t, "p2pnode/test", nodes[2])[0]

	queued := 0
	for ; queued <= 100; queued++ {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		err := nodes[0].Broadcast(ctx, commands.Message{Command: "slow"})
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		must(t, err)
	}
	if queued < window || queued > window+workers {
		t.Errorf("%d messages were queued before the sender waited, want %d to %d", queued, window, window+workers)
	}
	// The forwarder still answers, and the product's own messages pass the queue.
	_, err := nodes[2].Call(nettest.Context(t), nodes[0].ID(), commands.Message{Command: "ping"})
	must(t, err)
	must(t, nodes[0].Send(nettest.Context(t), nodes[2].ID(), commands.Message{Command: "p2pnode/test"}))
	control.await(t, 1)
	nettest.Eventually(t, "the pool to fill", func() bool { return started.Load() >= workers })
	if got := started.Load(); got != workers {
		t.Errorf("%d handlers run at once, want %d", got, workers)
	}
	close(release)
	nettest.Eventually(t, "every queued message to run", func() bool { return int(started.Load()) == queued })
}

// Every peer floods the ring, and every handler floods it again, twice over, with
// one worker and a window of two.
func TestHandlersThatBroadcastDoNotDeadlock(t *testing.T) {
	for _, ownContext := range []bool{false, true} {
		t.Run(fmt.Sprint("own context ", ownContext), func(t *testing.T) {
			const peers, each = 3, 20
			nodes := nettest.Network(t, peers, nettest.Ring(peers), node.Config{Inbound: 1, Outbound: 2})
			var leaves atomic.Int32
			for _, n := range nodes {
				for name, next := range map[string]string{"first": "second", "second": "leaf"} {
					register(t, name, func(ctx context.Context, _ commands.Message) ([]byte, error) {
						if ownContext {
							ctx = context.Background()
						}
						return nil, n.Broadcast(ctx, commands.Message{Command: next})
					}, n)
				}
			}
			register(t, "leaf", func(context.Context, commands.Message) ([]byte, error) {
				leaves.Add(1)
				return nil, nil
			}, nodes...)
			burst(t, nodes, "first", each)
			nettest.Eventually(t, "every leaf to run", func() bool { return leaves.Load() == peers*each*2*2*2 })
		})
	}
}

func TestCloseDeliversWhatIsQueued(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	last := count(t, "bye", nodes[2])[0]
	burst(t, nodes[:1], "bye", 500)
	must(t, nodes[0].Close())
	last.await(t, 500)
}
