package neighbors_test

import (
	"io"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/nettest"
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

func keyed(t *testing.T) (*node.Node, *admission.Policy) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, node.WriteKey(path))
	policy, err := admission.Load(path, "")
	must(t, err)
	return nettest.Start(t, node.Config{NetworkKey: path}), policy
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
	n, _ := keyed(t)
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
	for _, id := range []protocol.ID{"/p2pnode/stream/1", "/meshsub/1.1.0", "/ipfs/id/1.0.0", "/ipfs/id/push/1.0.0", "/ipfs/ping/1.0.0"} {
		s, err := transport.Open(nettest.Context(t), p.Conn, id)
		must(t, err)
		_, err = s.Write([]byte("\x01x"))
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
