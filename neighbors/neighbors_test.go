package neighbors_test

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// These tests face a real node with a peer that is driven frame by frame. Those
// among well-behaved nodes are in package node.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exchange(p *nettest.Puppet, f *wire.Frame) *wire.Frame {
	p.Send(f)
	return p.Expect(func(*wire.Frame) bool { return true })
}

func hello(h *wire.Hello) *wire.Frame { return &wire.Frame{Kind: &wire.Frame_Hello{Hello: h}} }
func proof(mac []byte) *wire.Frame {
	return &wire.Frame{Kind: &wire.Frame_Proof{Proof: &wire.Proof{Mac: mac}}}
}

func TestVersionsMustOverlap(t *testing.T) {
	n := nettest.Start(t, node.Config{})
	for least, refused := range map[uint32]bool{1: false, 2: true} {
		p := nettest.NewPuppet(t)
		p.Dial(n)
		h := p.Hello()
		h.MinVersion, h.MaxVersion = least, 7
		answer := exchange(p, hello(h))
		if reason := answer.GetGoodbye().GetReason(); refused != (strings.Contains(reason, "1 to 1") && strings.Contains(reason, "2 to 7")) || refused == (answer.GetHello() != nil) {
			t.Errorf("versions %d to 7 were answered with %v", least, answer)
		}
	}
}

func keyed(t *testing.T, listen ...string) (*node.Node, *admission.Policy) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, node.WriteKey(path))
	policy, err := admission.Load(path, "")
	must(t, err)
	return nettest.Start(t, node.Config{NetworkKey: path, Listen: listen, Liveness: time.Hour}), policy
}

func TestAProofServesOneHandshake(t *testing.T) {
	n, policy := keyed(t)
	ours, other := make([]byte, 32), nettest.NewPuppet(t).ID()
	for name, mac := range map[string]func(p peer.ID, theirs []byte) []byte{
		"right":     func(p peer.ID, theirs []byte) []byte { return policy.Prove(p, n.ID(), ours, theirs) },
		"replayed":  func(p peer.ID, _ []byte) []byte { return policy.Prove(p, n.ID(), ours, ours) },
		"passed on": func(_ peer.ID, theirs []byte) []byte { return policy.Prove(other, n.ID(), ours, theirs) },
		"diverted":  func(p peer.ID, theirs []byte) []byte { return policy.Prove(p, other, ours, theirs) },
		"reflected": func(p peer.ID, theirs []byte) []byte { return policy.Prove(n.ID(), p, theirs, ours) },
	} {
		p := nettest.NewPuppet(t)
		p.Dial(n)
		theirs := exchange(p, hello(p.Hello())).GetHello().GetNonce()
		if answer := exchange(p, proof(mac(p.ID(), theirs))); (answer.GetProof() != nil) != (name == "right") {
			t.Errorf("a %s proof was answered with %v", name, answer)
		}
	}
}

func TestAnOutsiderGetsNothingOnAnyProtocol(t *testing.T) {
	t.Run("TCP", func(t *testing.T) { outsiderGetsNothing(t, "/ip4/127.0.0.1/tcp/0") })
	t.Run("QUIC", func(t *testing.T) { outsiderGetsNothing(t, "/ip4/127.0.0.1/udp/0/quic-v1") })
}

func outsiderGetsNothing(t *testing.T, listen string) {
	n, policy := keyed(t, listen)
	// A member is told what the node serves, so the list cannot fall behind.
	member := nettest.NewPuppet(t)
	member.Policy = policy
	member.Join(n)
	var protocols []protocol.ID
	nettest.Eventually(t, "the node's protocols", func() bool {
		protocols, _ = member.Peerstore().GetProtocols(n.ID())
		return slices.Contains(protocols, "/libp2p/circuit/relay/0.2.0/hop")
	})
	if _, err := client.Reserve(nettest.Context(t), member.Host, peer.AddrInfo{ID: n.ID()}); err != nil {
		t.Errorf("a member may not use the relay: %v", err)
	}
	protocols = slices.DeleteFunc(protocols, func(id protocol.ID) bool { return id == "/p2pnode/link" })

	var served atomic.Int32
	n.HandleStream("x", func(_ peer.ID, s node.Stream) {
		served.Add(1)
		s.Close()
	})
	p := nettest.NewPuppet(t)
	p.SetStreamHandler("/meshsub/1.1.0", func(s network.Stream) {
		served.Add(1)
		s.Close()
	})
	p.Dial(n)
	var streams []network.Stream
	for _, id := range protocols {
		s, err := transport.Open(nettest.Context(t), p.Conn, id)
		must(t, err)
		request := "\x01x"
		if strings.HasSuffix(string(id), "/hop") {
			request = "\x02\x08\x00" // for a reservation
		}
		_, err = s.Write([]byte(request))
		must(t, err)
		must(t, s.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		if got, _ := io.ReadAll(s); len(got) > 0 {
			t.Errorf("%s answered %q before the handshake", id, got)
		}
		must(t, s.SetReadDeadline(time.Now().Add(nettest.Timeout)))
		streams = append(streams, s)
	}
	exchange(p, hello(p.Hello()))
	if answer := exchange(p, proof(nil)); answer.GetGoodbye().GetCause() != wire.Goodbye_CAUSE_NOT_ADMITTED {
		t.Errorf("no proof was answered with %v", answer)
	}
	nettest.Eventually(t, "the connection to be closed", p.Conn.IsClosed)
	for _, s := range streams {
		if got, _ := io.ReadAll(s); len(got) > 0 {
			t.Errorf("%s answered %q after the refusal", s.Protocol(), got)
		}
	}
	if served.Load() > 0 {
		t.Error("a stream was served")
	}
}

func TestAnOutsiderCannotPileUpStreams(t *testing.T) {
	n, _ := keyed(t)
	p := nettest.NewPuppet(t)
	p.Dial(n)
	for range 32 {
		if s, err := transport.Open(nettest.Context(t), p.Conn, "/p2pnode/stream/1"); err == nil {
			_, _ = s.Write([]byte("\x01x"))
		}
	}
	nettest.Eventually(t, "it to be turned out", func() bool { return p.Conn.IsClosed() && n.Stats().Dropped > 0 })
}
