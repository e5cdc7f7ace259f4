package gossip_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// These tests face real nodes with peers that are driven frame by frame. Those
// among well-behaved nodes are in package node.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient nodes do not drop a puppet for sending no heartbeats.
var patient = node.Config{Static: true, Liveness: time.Hour, Inbound: 1}

func envelope(origin peer.ID, seq uint64, slot uint32, text string) *wire.Envelope {
	return &wire.Envelope{Origin: []byte(origin), Epoch: 1, Seq: seq, Slot: slot, Messages: []*wire.Message{
		{Kind: &wire.Message_Request{Request: &wire.Request{Command: "note", Payload: []byte(text)}}},
	}}
}

// hand sends a copy, and returns the frame that answers it.
func hand(p *nettest.Puppet, signed *wire.Signed, ttl uint32) *wire.Acks {
	p.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Id: 1, Envelope: signed, Ttl: ttl}}})
	return p.Expect(func(f *wire.Frame) bool { return f.GetAcks() != nil }).GetAcks()
}

// notes returns a function that lists what n has run so far. The ping goes through
// the one worker after all that has been answered.
func notes(t *testing.T, n *node.Node) func() []string {
	var mu sync.Mutex
	var texts []string
	must(t, n.Register(commands.Func("note", func(_ context.Context, m commands.Message) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		texts = append(texts, string(m.Payload))
		return nil, nil
	})))
	return func() []string {
		_, err := n.Call(nettest.Context(t), n.ID(), commands.Message{Command: "ping"})
		must(t, err)
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(texts)
	}
}

func TestForgedAlteredAndReplayedMessagesDoNotRun(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), patient)
	near, far := notes(t, nodes[0]), notes(t, nodes[1])
	relay, origin := nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(nodes[0])
	id, announcement := origin.ID(), origin.Announcement(relay.ID())
	if acks := hand(relay, origin.Sign(envelope(id, 1, 0, "from a stranger")), 0); len(acks.Broken) != 1 {
		t.Errorf("a message that outran its origin's announcement got %v, and would not be sent again", acks)
	}
	announcement.Settled = 5
	relay.Announce(origin.Sign(announcement))

	first := origin.Sign(envelope(id, 10, 0, "first"))
	altered := origin.Sign(envelope(id, 11, 1, "pay 1"))
	altered.Body = bytes.Replace(altered.Body, []byte("pay 1"), []byte("pay 9"), 1)
	elsewhere := envelope(id, 14, 3, "for an earlier instance")
	elsewhere.Target, elsewhere.TargetInstance = []byte(nodes[0].ID()), 1
	for _, signed := range []*wire.Signed{
		relay.Sign(envelope(id, 10, 0, "forged")), // must not use up the number
		first, first, altered,
		origin.Sign(envelope(id, 12, 0, "second")),
		first, // its slot has moved on
		origin.Sign(envelope(id, 5, 2, "settled before this peer came")),
		origin.Sign(elsewhere),
	} {
		// The origin signed a TTL of 0, which a relay cannot raise.
		hand(relay, signed, 9)
	}
	announcement.Epoch++
	relay.Announce(origin.Sign(announcement))
	hand(relay, first, 0)

	if got, want := near(), []string{"first", "second"}; !slices.Equal(got, want) {
		t.Errorf("ran %q, want %q", got, want)
	}
	if got := far(); len(got) > 0 {
		t.Errorf("ran %q beyond the signed TTL", got)
	}
}

func awaitDown(t *testing.T, n *node.Node) (reason func() string) {
	down := make(chan string, 16)
	n.Subscribe(func(e node.Event) {
		if e.Kind == node.NeighborDown {
			down <- e.Peer.String() + ": " + e.Reason
		}
	})
	return func() string {
		select {
		case reason := <-down:
			return reason
		case <-nettest.Context(t).Done():
			t.Fatal("no neighbor was dropped")
			return ""
		}
	}
}

func TestMalformedFramesEndOnlyTheirLink(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), patient)
	reason := awaitDown(t, nodes[0])
	copyOf := func(p *nettest.Puppet, e *wire.Envelope) {
		p.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Envelope: p.Sign(e)}}})
	}
	for want, misbehave := range map[string]func(*nettest.Puppet){
		"limit": func(p *nettest.Puppet) { _, _ = p.Stream.Write([]byte{0xff, 0xff, 0xff, 0xff, 0x7f}) },
		"parse": func(p *nettest.Puppet) { _, _ = p.Stream.Write([]byte{2, 0xff, 0xff}) },
		"range": func(p *nettest.Puppet) { copyOf(p, envelope(p.ID(), 1, 1<<31, "")) },
		"lane":  func(p *nettest.Puppet) { copyOf(p, &wire.Envelope{Origin: []byte(p.ID()), Epoch: 1, Seq: 1, Lane: -1}) },
		"print": func(p *nettest.Puppet) { p.Announce(p.Sign(&wire.Announcement{Peer: []byte(p.ID()), Role: "\x1b[2J"})) },
		"false ": func(p *nettest.Puppet) {
			p.Announce(p.Sign(&wire.Announcement{Peer: []byte(nodes[1].ID()), Epoch: 1 << 62}))
		},
	} {
		p := nettest.NewPuppet(t)
		p.Join(nodes[0])
		misbehave(p)
		if got := reason(); !strings.Contains(got, want) || !strings.HasPrefix(got, p.ID().String()) {
			t.Errorf("dropped %s, want the puppet and %q", got, want)
		}
	}
	nettest.Converge(t, nodes, 1)
}

func TestWhatALaterReleaseAddsIsIgnored(t *testing.T) {
	n := nettest.Start(t, patient)
	ran := notes(t, n)
	p := nettest.NewPuppet(t)
	p.Join(n)
	field := []byte{0xfa, 0x07, 2, 'h', 'i'} // number 127
	future := new(wire.Frame)
	future.ProtoReflect().SetUnknown(field)
	p.Send(future)
	e := envelope(p.ID(), 1, 0, "known")
	e.ProtoReflect().SetUnknown(field)
	e.Messages = append(e.Messages, new(wire.Message))
	hand(p, p.Sign(e), 0)
	if got := ran(); !slices.Equal(got, []string{"known"}) {
		t.Errorf("ran %q", got)
	}
}

func TestANeighborThatStopsReadingIsDroppedAndHoldsUpNoOne(t *testing.T) {
	t.Parallel()
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{Liveness: 2 * time.Second})
	reason := awaitDown(t, nodes[1])
	var runs atomic.Int32
	must(t, nodes[2].Register(commands.Func("load", func(context.Context, commands.Message) ([]byte, error) {
		runs.Add(1)
		return nil, nil
	})))
	p := nettest.NewPuppet(t)
	p.Join(nodes[1])
	go func() { // It stays talkative until its link ends.
		ticker := time.NewTicker(100 * time.Millisecond)
		defer ticker.Stop()
		for wire.Write(p.Stream, &wire.Frame{Kind: &wire.Frame_Heartbeat{Heartbeat: &wire.Heartbeat{}}}) == nil {
			<-ticker.C
		}
	}()
	send := func(count int) {
		ctx := nettest.Context(t)
		for range count {
			must(t, nodes[0].Broadcast(ctx, commands.Message{Command: "load", Payload: make([]byte, 16<<10)}))
		}
	}
	// This is more than the puppet's stream can hold, and passes it by.
	send(100)
	nettest.Eventually(t, "the first messages to run", func() bool { return runs.Load() == 100 })
	send(900)
	nettest.Eventually(t, "the rest to run", func() bool { return runs.Load() == 1000 })
	if got, want := reason(), p.ID().String()+": it has stopped reading for 2s"; got != want {
		t.Errorf("dropped %s, want %s", got, want)
	}
}

func TestADigestRepairsALostAnnouncement(t *testing.T) {
	n := nettest.Start(t, patient)
	p := nettest.NewPuppet(t)
	p.Join(n)
	for range 2 {
		p.Send(&wire.Frame{Kind: &wire.Frame_Heartbeat{Heartbeat: &wire.Heartbeat{View: 1}}})
	}
	digest := p.Expect(func(f *wire.Frame) bool { return f.GetDigest() != nil }).GetDigest()
	if len(digest.Entries) != 2 {
		t.Fatalf("a differing view was answered with %v", digest)
	}
	for _, e := range digest.Entries {
		e.Version--
	}
	p.Send(&wire.Frame{Kind: &wire.Frame_Digest{Digest: digest}})
	news := p.Expect(func(f *wire.Frame) bool { return f.GetNews() != nil }).GetNews()
	if a, err := news.Announcement.Announcement(); err != nil || peer.ID(a.Peer) != n.ID() {
		t.Errorf("an old digest was answered with %v, %v", a, err)
	}
}

// The puppet sends no digest and reads nothing from its link, so what passes in
// either direction has come by GossipSub.
func TestStateTravelsByGossipSub(t *testing.T) {
	t.Parallel()
	const topic = "p2pnode/announcements/1"
	nodes := nettest.Network(t, 3, nettest.Line(3), patient)
	p := nettest.NewPuppet(t)
	var heard atomic.Bool
	p.SetStreamHandler(pubsub.GossipSubID_v11, func(s network.Stream) {
		for rpc := new(pb.RPC); wire.Read(s, rpc, wire.MaxFrame) == nil; {
			for _, m := range rpc.Publish {
				heard.Store(heard.Load() || bytes.Contains(m.Data, []byte("from the node")))
			}
		}
	})
	p.Join(nodes[0])
	out, err := transport.Open(nettest.Context(t), p.Conn, pubsub.GossipSubID_v11)
	must(t, err)
	a := p.Announcement(nodes[0].ID())
	a.Version, a.State = 2, map[string][]byte{"k": []byte("from the puppet")}
	data, err := proto.Marshal(p.Sign(a))
	must(t, err)
	nettest.Eventually(t, "the puppet to be a member", func() bool { return len(nodes[2].Members()) == 4 })
	must(t, wire.Write(out, &pb.RPC{
		Subscriptions: []*pb.RPC_SubOpts{{Subscribe: new(true), Topicid: new(topic)}},
		Publish:       []*pb.Message{{Data: data, Topic: new(topic)}},
	}))
	nettest.Eventually(t, "the puppet's state to cross the line", func() bool {
		return slices.ContainsFunc(nodes[2].Members(), func(m node.Member) bool { return string(m.State["k"]) == "from the puppet" })
	})
	// Links carry state only while they are too new to be in the mesh.
	nettest.Eventually(t, "the far node's state to cross the line", func() bool {
		must(t, nodes[2].SetState("k", []byte("from the node at "+time.Now().String())))
		return heard.Load()
	})
}

// The caller's first announcement has no links, and its second has one, as when
// a distant link breaks too briefly for the caller to hear of it.
func TestAReplyOutlastsAShortBreak(t *testing.T) {
	n := nettest.Start(t, patient)
	relay, caller := nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(n)
	ours := relay.Announcement(n.ID(), caller.ID())
	ours.Version = 2
	relay.Announce(relay.Sign(ours))
	relay.Announce(caller.Sign(caller.Announcement()))

	call := envelope(caller.ID(), 1, 0, "")
	call.Messages[0].GetRequest().Call = 7
	relay.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Envelope: caller.Sign(call)}}})
	next := func() (*wire.Copy, *wire.Envelope) {
		c := relay.Expect(func(f *wire.Frame) bool { return f.GetCopy() != nil }).GetCopy()
		e, err := c.Envelope.Envelope()
		must(t, err)
		return c, e
	}
	c, e := next()
	if !e.Flood {
		t.Error("with no route, the reply was not flooded")
	}
	relay.Send(&wire.Frame{Kind: &wire.Frame_Acks{Acks: &wire.Acks{Done: []uint64{c.Id}}}})
	mended := caller.Announcement(relay.ID())
	mended.Version = 2
	relay.Announce(caller.Sign(mended))
	if c, e = next(); e.Attempt == 0 || e.Messages[0].GetReply().GetCall() != 7 {
		t.Errorf("got %v, want the reply again", e)
	}
	relay.Send(&wire.Frame{Kind: &wire.Frame_Acks{Acks: &wire.Acks{Delivered: []uint64{c.Id}}}})
}

// A neighbor's word of a restarted peer can come before that peer's own.
func TestALinkToANewRunDoesNotReviveTheOldOne(t *testing.T) {
	n := nettest.Start(t, patient)
	relay, restarted := nettest.NewPuppet(t), nettest.NewPuppet(t)
	relay.Join(n)
	theirs, ours := restarted.Announcement(relay.ID()), relay.Announcement(n.ID(), restarted.ID())
	ours.Version, ours.Neighbors[1].Instance = 2, nettest.PuppetInstance+1
	members := func(news *wire.Signed) int {
		relay.Announce(news)
		hand(relay, relay.Sign(envelope(relay.ID(), 0, 0, "")), 0) // answered after the news is in
		return len(n.Members())
	}
	relay.Announce(restarted.Sign(theirs))
	if got := members(relay.Sign(ours)); got != 2 {
		t.Errorf("%d members with only the old instance's announcement", got)
	}
	theirs.Epoch, theirs.Instance = 2, nettest.PuppetInstance+1
	if got := members(restarted.Sign(theirs)); got != 3 {
		t.Errorf("%d members with the new instance's announcement", got)
	}
}
