package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func through(n *node.Node) node.Config {
	return node.Config{Bootstrap: []string{n.Addrs()[0].String()}}
}

func TestPeersFindEachOtherAndOutliveTheBootstrap(t *testing.T) {
	nodes := []*node.Node{nettest.Start(t, node.Config{})}
	for range 5 {
		nodes = append(nodes, nettest.Start(t, through(nodes[0])))
	}
	nettest.Converge(t, nodes, 15)
	events := record(nodes[1])
	must(t, nodes[0].Close())
	nettest.Converge(t, nodes[1:], 10)
	events.await(t, node.MemberLeft, nodes[0].ID())
	events.await(t, node.NeighborDown, nodes[0].ID())
	if others := events.of(node.MemberFailed, node.MemberJoined); len(others) > 0 {
		t.Errorf("one peer's goodbye caused %v", others)
	}
}

func TestALargeNetworkKeepsFewNeighbors(t *testing.T) {
	nodes := []*node.Node{nettest.Start(t, node.Config{})}
	for range 18 {
		nodes = append(nodes, nettest.Start(t, through(nodes[0])))
	}
	nettest.Eventually(t, "all to be members, with 4 to 16 neighbors each", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node.Node) bool {
			return len(n.Members()) != len(nodes) || len(n.Neighbors()) > 16 || len(n.Neighbors()) < 4
		})
	})
	// One by one, each goodbye would make all the rest announce and dial again.
	var wg sync.WaitGroup
	for _, n := range nodes {
		wg.Go(func() { n.Close() })
	}
	wg.Wait()
}

func TestANewcomerSeesEveryMemberAtOnce(t *testing.T) {
	nodes := nettest.Network(t, 4, nettest.Line(4), node.Config{Role: "worker"})
	must(t, nodes[3].SetState("job", []byte("round 3")))
	count(t, "extra", nodes[3])
	nettest.Eventually(t, "the command to spread", func() bool {
		m, _ := member(nodes[0], nodes[3].ID())
		return slices.Contains(m.Commands, "extra")
	})
	newcomer := nettest.Start(t, node.Config{Static: true})
	nettest.Connect(t, newcomer, nodes[0])
	m, ok := member(newcomer, nodes[3].ID())
	if !ok || len(newcomer.Members()) != 5 || m.Role != "worker" || string(m.State["job"]) != "round 3" ||
		!slices.Equal(m.Neighbors, []peer.ID{nodes[2].ID()}) || !m.Addrs[0].Equal(nodes[3].Addrs()[0]) {
		t.Errorf("after Connect the newcomer sees %d members, and the farthest as %+v", len(newcomer.Members()), m)
	}
	if !slices.Contains(nodes[0].Neighbors(), newcomer.ID()) {
		t.Error("Connect returned before the other peer had the link")
	}
}

func TestStateIsBoundedAndCoalesced(t *testing.T) {
	t.Parallel()
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	a, far := nodes[0], nodes[2]
	sees := func(want []byte) func() bool {
		return func() bool {
			m, _ := member(far, a.ID())
			got, ok := m.State["k"]
			return ok == (want != nil) && bytes.Equal(got, want)
		}
	}
	before, changed := a.Stats().BytesSent, far.Changed()
	value := make([]byte, 1000)
	for i := range 1000 {
		copy(value, fmt.Sprint(i))
		must(t, a.SetState("k", value))
	}
	receive(t, "a change", changed)
	nettest.Eventually(t, "the last value", sees(value))
	if sent := a.Stats().BytesSent - before; sent > 100*1000 {
		t.Errorf("1,000 changes of 1,000 bytes sent %d bytes", sent)
	}
	must(t, a.SetState("k", nil))
	nettest.Eventually(t, "the key to go", sees(nil))

	wantError(t, a.SetState("big", make([]byte, 4097)), "limit is 4096")
	var err error
	for i := 0; i < 17 && err == nil; i++ {
		err = a.SetState(fmt.Sprint(i), make([]byte, 4096))
	}
	wantError(t, err, "remove a key")
}

func TestADeadPeerLeavesEveryViewAndComesBack(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*nettest.Proxy){"killed": (*nettest.Proxy).Cut, "frozen": (*nettest.Proxy).Freeze} {
		t.Run(name, func(t *testing.T) {
			nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{Liveness: 2 * time.Second})
			victim := nettest.Start(t, node.Config{Static: true})
			proxies := []*nettest.Proxy{nettest.ConnectVia(t, victim, nodes[1]), nettest.ConnectVia(t, victim, nodes[2])}
			nettest.Converge(t, append(nodes, victim), 4)
			events := record(nodes[0])
			for _, p := range proxies {
				fault(p)
			}
			nettest.Converge(t, nodes, 2)
			events.await(t, node.MemberFailed, victim.ID())
			for _, p := range proxies {
				p.Restore()
			}
			nettest.Converge(t, append(nodes, victim), 4)
			events.await(t, node.MemberJoined, victim.ID())
			if got := events.of(node.MemberFailed, node.MemberLeft, node.MemberJoined); len(got) != 2 {
				t.Errorf("want one failure and one return, got %v", got)
			}
		})
	}
}

// The transfer takes five times the time-out, and heartbeats queue behind it.
func TestASaturatedSlowLinkStaysUp(t *testing.T) {
	t.Parallel()
	const liveness, rate, streams = time.Second, 400_000, 8
	cfg := node.Config{Static: true, Liveness: liveness}
	a, b := nettest.Start(t, cfg), nettest.Start(t, cfg)
	nettest.ConnectVia(t, a, b).SetRate(rate)
	events := []*recorder{record(a), record(b)}
	data := make([]byte, 5*rate/streams)
	got := make(chan int64, streams)
	b.HandleStream("bulk", func(_ peer.ID, s node.Stream) {
		defer s.Close()
		n, _ := io.Copy(io.Discard, s)
		got <- n
	})
	for range streams {
		s, err := a.OpenStream(nettest.Context(t), b.ID(), "bulk")
		must(t, err)
		_, err = s.Write(data)
		must(t, errors.Join(err, s.Close()))
	}
	for range streams {
		if n := receive(t, "a transfer", got); n != int64(len(data)) {
			t.Errorf("got %d of %d bytes", n, len(data))
		}
	}
	if down := append(events[0].of(node.NeighborDown), events[1].of(node.NeighborDown)...); len(down) > 0 {
		t.Errorf("the link went down: %v", down)
	}
}

func TestASaturatedCPURaisesNoAlarm(t *testing.T) {
	const liveness = 500 * time.Millisecond
	nodes := nettest.Network(t, 4, nettest.Full(4), node.Config{Liveness: liveness})
	events := record(nodes[0])
	var wg sync.WaitGroup
	until := time.Now().Add(5 * liveness)
	for range 16 * runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for time.Now().Before(until) {
			}
		})
	}
	wg.Wait()
	if down := events.of(node.NeighborDown, node.MemberFailed); len(down) > 0 {
		t.Errorf("false alarms: %v", down)
	}
}

func TestPeersThatDialEachOtherAtOnceGetOneLink(t *testing.T) {
	for range 20 {
		nodes := []*node.Node{nettest.Start(t, node.Config{}), nettest.Start(t, node.Config{})}
		events := []*recorder{record(nodes[0]), record(nodes[1])}
		errs := make(chan error, 4)
		for i := range 4 {
			go func() { errs <- nodes[i%2].Connect(nettest.Context(t), nodes[1-i%2].Addrs()[0]) }()
		}
		for range 4 {
			must(t, <-errs)
		}
		_, err := nodes[0].Call(nettest.Context(t), nodes[1].ID(), ping)
		must(t, err)
		closeAll(t, nodes)
		for _, r := range events {
			if got := r.of(node.NeighborUp, node.NeighborDown); len(got) != 2 {
				t.Fatalf("want one link, up and at last down; got %v", got)
			}
		}
	}
}

func TestADisconnectHoldsUntilConnect(t *testing.T) {
	hub := nettest.Start(t, node.Config{})
	a, b := nettest.Start(t, through(hub)), nettest.Start(t, through(hub))
	nettest.Converge(t, []*node.Node{hub, a, b}, 3)
	must(t, hub.Disconnect(nettest.Context(t), a.ID()))
	// While a newcomer is found and dialed by both, each could have redialed.
	c := nettest.Start(t, through(b))
	nodes := []*node.Node{hub, a, b, c}
	nettest.Converge(t, nodes, 5)
	if slices.Contains(a.Neighbors(), hub.ID()) {
		t.Error("the link came back")
	}
	_, err := a.Call(nettest.Context(t), hub.ID(), ping)
	must(t, err)
	if err := hub.Disconnect(nettest.Context(t), a.ID()); !errors.Is(err, node.ErrNotNeighbor) {
		t.Errorf("a second Disconnect gave %v", err)
	}
	nettest.Connect(t, a, hub)
	nettest.Converge(t, nodes, 6)
}

func TestEventsReachEveryMemberInOrder(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	stuck := make(chan struct{})
	defer close(stuck)
	nodes[2].Subscribe(func(node.Event) { <-stuck })
	nodes[2].Subscribe(func(node.Event) { panic("a subscriber's bug") })
	nodes[2].Subscribe(func(e node.Event) { t.Errorf("a canceled subscriber got %v", e) })()
	recorders := []*recorder{record(nodes[0]), record(nodes[1]), record(nodes[2])}
	for i := range 200 {
		must(t, nodes[0].Emit(nettest.Context(t), "tick", []byte{byte(i)}))
	}
	for _, r := range recorders {
		nettest.Eventually(t, "every event", func() bool { return len(r.of(node.UserEvent)) == 200 })
		for i, e := range r.of(node.UserEvent) {
			if e.Peer != nodes[0].ID() || e.Name != "tick" || !bytes.Equal(e.Payload, []byte{byte(i)}) {
				t.Fatalf("event %d is %+v", i, e)
			}
		}
	}
}

func TestStreams(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	a, b, ctx := nodes[0], nodes[1], nettest.Context(t)
	b.HandleStream("echo", func(from peer.ID, s node.Stream) {
		defer s.Close()
		_, _ = io.Copy(s, io.MultiReader(bytes.NewReader([]byte(from)), s))
	})
	streams := make([]node.Stream, 1000)
	for i := range streams {
		var err error
		streams[i], err = a.OpenStream(ctx, b.ID(), "echo")
		must(t, err)
	}
	for _, s := range streams[1:] {
		_, err := s.Write([]byte("hi"))
		must(t, errors.Join(err, s.CloseWrite()))
		if got, err := io.ReadAll(s); err != nil || string(got) != string(a.ID())+"hi" {
			t.Fatalf("got %q, %v", got, err)
		}
		s.Close()
	}
	unserved, err := a.OpenStream(ctx, b.ID(), "absent")
	must(t, err)
	if _, err := io.ReadAll(unserved); err == nil {
		t.Error("a stream without a handler ended cleanly")
	}
	if _, err := a.OpenStream(ctx, nodes[2].ID(), "echo"); !errors.Is(err, node.ErrNotNeighbor) {
		t.Errorf("a stream to a distant member gave %v", err)
	}
	must(t, b.Disconnect(ctx, a.ID()))
	if _, err := io.ReadAll(streams[0]); err == nil {
		t.Error("a stream ended cleanly when its link went down")
	}
}

type closer func() error

func (c closer) Close() error { return c() }

func TestAnAttachmentIsOpenedOnceAndMaySayGoodbye(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{})
	a, byes := nodes[0], count(t, "bye", nodes[1])[0]
	_, err := a.Attach("k", func() (io.Closer, error) { return nil, io.ErrNoProgress })
	if !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("a failed open gave %v", err)
	}
	opened := 0
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			value, err := a.Attach("k", func() (io.Closer, error) {
				opened++
				return closer(func() error { return a.Broadcast(t.Context(), commands.Message{Command: "bye"}) }), nil
			})
			if value == nil || err != nil {
				t.Errorf("got %v, %v", value, err)
			}
		})
	}
	wg.Wait()
	must(t, a.Close())
	byes.await(t, 1)
	if _, err := a.Attach("k", nil); opened != 1 || !errors.Is(err, node.ErrClosed) {
		t.Errorf("opened %d times, and after Close gave %v", opened, err)
	}
}

func TestConnectWorksWhilePeersAreFindingEachOther(t *testing.T) {
	for range 8 {
		nodes := make([]*node.Node, 6)
		for i := range nodes {
			nodes[i] = nettest.Start(t, node.Config{})
		}
		var wg sync.WaitGroup
		for i, n := range nodes {
			wg.Go(func() {
				for _, other := range nodes[:i] {
					if err := n.Connect(nettest.Context(t), other.Addrs()[0]); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		closeAll(t, nodes)
	}
}
