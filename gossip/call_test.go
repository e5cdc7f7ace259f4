package gossip_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// hanging starts a node whose one worker, given a note, waits for its context.
func hanging(t *testing.T) *node.Node {
	n := nettest.Start(t, patient)
	must(t, n.Register(commands.Func("note", func(ctx context.Context, _ commands.Message) ([]byte, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})))
	return n
}

func awaitFreeWorker(t *testing.T, n *node.Node) {
	t.Helper()
	if _, err := n.Call(nettest.Context(t), n.ID(), commands.Message{Command: "ping"}); err != nil {
		t.Errorf("the call still holds the worker: %v", err)
	}
}

// The two travel in different lanes, and either may be sent again.
func TestACancellationMayOvertakeItsCall(t *testing.T) {
	t.Parallel()
	n, caller := hanging(t), nettest.NewPuppet(t)
	caller.Join(n)
	call, cancel := envelope(caller.ID(), 1, 0, ""), envelope(caller.ID(), 2, 0, "")
	call.Messages[0].GetRequest().Call = 7
	cancel.Lane, cancel.Messages[0].Kind = wire.Lane_LANE_REPLY, &wire.Message_Cancel{Cancel: 7}
	hand(caller, caller.Sign(cancel), 0)
	hand(caller, caller.Sign(call), 0)
	awaitFreeWorker(t, n)
	caller.Close()
}

// On each link announcements pass the copies that are queued.
func TestWordOfACallersDeathMayOvertakeItsCall(t *testing.T) {
	t.Parallel()
	n, relay, caller := hanging(t), nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(n)
	relay.Announce(caller.Sign(caller.Announcement(relay.ID())))
	with, without := relay.Announcement(n.ID(), caller.ID()), relay.Announcement(n.ID())
	with.Version, without.Version = 2, 3
	relay.Announce(relay.Sign(with))
	nettest.Eventually(t, "the caller to join", func() bool { return len(n.Members()) == 3 })
	relay.Announce(relay.Sign(without))
	nettest.Eventually(t, "the caller to fail", func() bool { return len(n.Members()) == 2 })

	call := envelope(caller.ID(), 1, 0, "")
	call.Messages[0].GetRequest().Call = 7
	hand(relay, caller.Sign(call), 0)
	awaitFreeWorker(t, n)
}

// A caller that is more patient than the peer it calls, or was asleep, may never
// learn that it was cut off.
func TestACallerThatReturnsIsToldOfItsLostReply(t *testing.T) {
	t.Parallel()
	n, relay, caller := nettest.Start(t, patient), nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(n)
	ours := relay.Announcement(n.ID(), caller.ID())
	ours.Version = 2
	relay.Announce(relay.Sign(ours))
	relay.Announce(caller.Sign(caller.Announcement()))
	call := envelope(caller.ID(), 1, 0, "")
	call.Messages[0].GetRequest().Call = 7
	relay.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Envelope: caller.Sign(call)}}})

	// A new command brings a new announcement, which says what is settled.
	probes := 0
	nettest.Eventually(t, "the reply to be given up", func() bool {
		n.Unregister(strconv.Itoa(probes - 1))
		must(t, n.Register(commands.Func(strconv.Itoa(probes), func(context.Context, commands.Message) ([]byte, error) { return nil, nil })))
		var a *wire.Announcement
		relay.Expect(func(f *wire.Frame) bool {
			if c := f.GetCopy(); c != nil {
				relay.Send(&wire.Frame{Kind: &wire.Frame_Acks{Acks: &wire.Acks{Done: []uint64{c.Id}}}})
			}
			a, _ = f.GetNews().GetAnnouncement().Announcement()
			return slices.Contains(a.GetCommands(), strconv.Itoa(probes))
		})
		probes++
		return a.Settled > 0
	})

	mended := caller.Announcement(relay.ID())
	mended.Version = 2
	relay.Announce(caller.Sign(mended))
	c := relay.Expect(func(f *wire.Frame) bool { return f.GetCopy() != nil }).GetCopy()
	e, err := c.Envelope.Envelope()
	must(t, err)
	if reply := e.Messages[0].GetReply(); reply.GetCall() != 7 || reply.GetStatus() != wire.Reply_STATUS_FAILED || !strings.Contains(reply.GetError(), "lost") {
		t.Errorf("got %v, want word that the reply to call 7 was lost", e)
	}
	relay.Send(&wire.Frame{Kind: &wire.Frame_Acks{Acks: &wire.Acks{Delivered: []uint64{c.Id}}}})
}

// The peer that runs the call may be the more patient one, too.
func TestACallThatOnlyItsCallerSawBreakIsCancelled(t *testing.T) {
	t.Parallel()
	n, relay, callee := nettest.Start(t, patient), nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(n)
	relay.Announce(callee.Sign(callee.Announcement(relay.ID())))
	links := func(version uint64, to ...peer.ID) {
		a := relay.Announcement(to...)
		a.Version = version
		relay.Announce(relay.Sign(a))
	}
	next := func(acks func(id uint64) *wire.Acks) *wire.Message {
		c := relay.Expect(func(f *wire.Frame) bool { return f.GetCopy() != nil }).GetCopy()
		relay.Send(&wire.Frame{Kind: &wire.Frame_Acks{Acks: acks(c.Id)}})
		e, err := c.Envelope.Envelope()
		must(t, err)
		return e.Messages[0]
	}
	delivered := func(id uint64) *wire.Acks { return &wire.Acks{Delivered: []uint64{id}} }
	links(2, n.ID(), callee.ID())
	nettest.Eventually(t, "the callee to join", func() bool { return len(n.Members()) == 3 })
	failed := make(chan error, 1)
	go func() {
		_, err := n.Call(nettest.Context(t), callee.ID(), commands.Message{Command: "note"})
		failed <- err
	}()
	call := next(delivered).GetRequest().GetCall()
	links(3, n.ID())
	if err := <-failed; !errors.Is(err, node.ErrNotMember) {
		t.Fatalf("the call ended with %v", err)
	}
	// The break outlasts the cancellation's floods: the first attempt, and every fourth.
	for range 4 {
		next(func(id uint64) *wire.Acks { return &wire.Acks{Done: []uint64{id}} })
	}
	nettest.Eventually(t, "the cancellation to be given up", func() bool { return n.Stats().Dropped > 0 })
	links(4, n.ID(), callee.ID())
	if m := next(delivered); call == 0 || m.GetCancel() != call {
		t.Errorf("got %v, want the cancellation of call %d", m, call)
	}
}
