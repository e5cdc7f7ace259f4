package gossip_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// downReason returns a channel with the reason why n next loses a neighbor.
func downReason(n *node.Node) <-chan string {
	reasons := make(chan string, 1)
	n.Subscribe(func(e node.Event) {
		if e.Kind == node.NeighborDown && len(reasons) == 0 {
			reasons <- e.Reason
		}
	})
	return reasons
}

func awaitReason(t *testing.T, reasons <-chan string, want string) {
	t.Helper()
	select {
	case got := <-reasons:
		if !strings.Contains(got, want) {
			t.Errorf("the neighbor was dropped because %s; want %q", got, want)
		}
	case <-nettest.Context(t).Done():
		t.Errorf("the neighbor was not dropped; want %q", want)
	}
}

func TestTheReceiverEnforcesTheLimits(t *testing.T) {
	announce := func(edit func(*wire.Announcement)) func(*nettest.Puppet) {
		return func(p *nettest.Puppet) {
			a := p.Announcement()
			a.Version, a.State = 2, map[string][]byte{}
			edit(a)
			p.Announce(p.Sign(a))
		}
	}
	request := func(req *wire.Request) func(*nettest.Puppet) {
		return func(p *nettest.Puppet) {
			e := envelope(p.ID(), 1, 0, "")
			e.Messages[0].Kind = &wire.Message_Request{Request: req}
			p.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Envelope: p.Sign(e)}}})
		}
	}
	for name, send := range map[string]func(*nettest.Puppet){
		"a value": announce(func(a *wire.Announcement) { a.State["k"] = make([]byte, wire.MaxValue+1) }),
		"all state": announce(func(a *wire.Announcement) {
			for i := range wire.MaxState / wire.MaxValue {
				a.State[fmt.Sprint(i)] = make([]byte, wire.MaxValue)
			}
		}),
		"a payload": request(&wire.Request{Command: "x", Payload: make([]byte, wire.MaxPayload+1)}),
		"arguments": request(&wire.Request{Command: "x", Args: make([][]byte, wire.MaxArgs+1)}),
	} {
		t.Run(name, func(t *testing.T) {
			n, p := nettest.Start(t, patient), nettest.NewPuppet(t)
			reasons := downReason(n)
			p.Join(n)
			send(p)
			awaitReason(t, reasons, "limit")
		})
	}
}

// The limit allows a second's worth at once, so a slow machine may need several.
func TestMessagesPastTheRateAreRefused(t *testing.T) {
	n, p := nettest.Start(t, patient), nettest.NewPuppet(t)
	p.Join(n)
	for seq := uint64(1); n.Stats().Dropped == 0; seq++ {
		if seq > 1000 {
			t.Fatal("a million messages in a row were taken")
		}
		e := envelope(p.ID(), seq, 0, "")
		e.Lane, e.Hurry, e.Messages = wire.Lane_LANE_CONTROL, true, nil
		for range wire.MaxSlots {
			e.Messages = append(e.Messages, &wire.Message{})
		}
		if acks := hand(p, p.Sign(e), 0); len(acks.Broken) > 0 && seq < 10 {
			t.Fatalf("envelope %d was refused, though within the limit", seq)
		}
	}
}

// feign has a puppet read all that comes and say so in heartbeats, but answer no copy.
func feign(t *testing.T, p *nettest.Puppet, holding uint64) {
	done := make(chan struct{})
	t.Cleanup(func() {
		p.Close()
		<-done
	})
	go func() {
		defer close(done)
		r, read := bufio.NewReader(p.Stream), uint64(0)
		for f := new(wire.Frame); wire.Read(r, f, wire.MaxFrame) == nil; {
			encoded, _ := wire.Append(nil, f)
			read += uint64(len(encoded))
			if f.GetHeartbeat() != nil {
				_ = wire.Write(p.Stream, &wire.Frame{Kind: &wire.Frame_Heartbeat{Heartbeat: &wire.Heartbeat{Read: read, Holding: holding}}})
			}
		}
	}()
}

func TestANeighborThatNeverAnswersIsDropped(t *testing.T) {
	t.Parallel()
	n, p := nettest.Start(t, node.Config{Static: true, Liveness: 2 * time.Second, Outbound: 4}), nettest.NewPuppet(t)
	reasons := downReason(n)
	p.Join(n)
	feign(t, p, 0)
	for range 100 {
		must(t, n.Broadcast(nettest.Context(t), commands.Message{Command: "note"}))
	}
	awaitReason(t, reasons, "unanswered")
}

// A neighbor that claims to be busy is waited for as a slow handler is, but not by rounds.
func TestANeighborThatIsAlwaysBusyCannotStopRounds(t *testing.T) {
	t.Parallel()
	n, p := nettest.Start(t, node.Config{Static: true, Liveness: 2 * time.Second}), nettest.NewPuppet(t)
	p.Join(n)
	feign(t, p, 1<<30)
	for range wire.MaxSlots + 1 {
		must(t, n.Broadcast(nettest.Context(t), commands.Message{Command: "p2pnode/job"}))
	}
	if len(n.Neighbors()) != 1 {
		t.Error("the busy neighbor was dropped")
	}
}
