package nettest

import (
	"cmp"
	"crypto/rand"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Puppet is a real libp2p host whose frames a test writes by hand, to play a peer
// that is broken, or of another release. It does nothing unbidden.
type Puppet struct {
	*transport.Host
	Conn   network.Conn
	Stream network.Stream    // the link's
	Policy *admission.Policy // holds the network key, if Join needs one

	t         testing.TB
	key       crypto.PrivKey
	instances map[peer.ID]uint64 // of the nodes that it has joined
}

// PuppetInstance is the instance of every puppet.
const PuppetInstance = 1

// NewPuppet returns a puppet with a new identity and no connection.
func NewPuppet(t testing.TB) *Puppet {
	t.Helper()
	p := &Puppet{t: t, instances: map[peer.ID]uint64{}, Policy: new(admission.Policy)}
	var err error
	p.key, _, err = crypto.GenerateEd25519Key(rand.Reader)
	p.check(err)
	p.Host, err = transport.New(t.Context(), p.key)
	p.check(err)
	t.Cleanup(func() { p.Close() })
	return p
}

func (p *Puppet) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// Target is a node, in this process or another.
type Target interface {
	ID() peer.ID
	Addrs() []multiaddr.Multiaddr
}

// Dial connects to a node and opens the link's stream, but sends nothing on it.
func (p *Puppet) Dial(to Target) {
	p.t.Helper()
	info, err := peer.AddrInfoFromP2pAddr(to.Addrs()[0])
	p.check(err)
	p.Peerstore().AddAddrs(info.ID, info.Addrs, time.Hour)
	p.Conn, err = p.Network().DialPeer(Context(p.t), info.ID)
	p.check(err)
	p.Stream, err = transport.Open(Context(p.t), p.Conn, "/p2pnode/link")
	p.check(err)
	p.check(p.Stream.SetDeadline(time.Now().Add(Timeout)))
}

// Hello returns a Hello that a node with the default network accepts.
func (p *Puppet) Hello() *wire.Hello {
	return &wire.Hello{MinVersion: 1, MaxVersion: 1, Network: "p2pnode", Nonce: make([]byte, 32), Instance: PuppetInstance, LivenessMs: 8000}
}

// Join becomes a neighbor of a node, and a member.
func (p *Puppet) Join(to Target) {
	p.t.Helper()
	p.Dial(to)
	p.Send(&wire.Frame{Kind: &wire.Frame_Hello{Hello: p.Hello()}})
	theirs := p.Expect(func(f *wire.Frame) bool { return f.GetHello() != nil }).GetHello()
	p.Send(
		&wire.Frame{Kind: &wire.Frame_Proof{Proof: &wire.Proof{Mac: p.Policy.Prove(p.ID(), to.ID(), p.Hello().Nonce, theirs.Nonce)}}},
		&wire.Frame{Kind: &wire.Frame_Ready{Ready: &wire.Ready{}}},
	)
	p.instances[to.ID()] = theirs.Instance
	p.Expect(func(f *wire.Frame) bool { return f.GetReady() != nil })
	p.Announce(p.Sign(p.Announcement(to.ID())))
}

// Announcement returns the puppet's first announcement, with these neighbors.
func (p *Puppet) Announcement(neighbors ...peer.ID) *wire.Announcement {
	a := &wire.Announcement{Peer: []byte(p.ID()), Epoch: 1, Version: 1, Instance: PuppetInstance}
	for _, id := range neighbors {
		a.Neighbors = append(a.Neighbors, &wire.Announcement_Neighbor{Peer: []byte(id), Instance: cmp.Or(p.instances[id], PuppetInstance)})
	}
	return a
}

// Sign signs m with the puppet's key.
func (p *Puppet) Sign(m proto.Message) *wire.Signed {
	p.t.Helper()
	signed, err := wire.Sign(p.key, m)
	p.check(err)
	return signed
}

// Announce sends an announcement, whoever's it is.
func (p *Puppet) Announce(signed *wire.Signed) {
	p.t.Helper()
	p.Send(&wire.Frame{Kind: &wire.Frame_News{News: &wire.News{Announcement: signed}}})
}

// Send writes frames to the link.
func (p *Puppet) Send(frames ...*wire.Frame) {
	p.t.Helper()
	for _, f := range frames {
		p.check(wire.Write(p.Stream, f))
	}
}

// Expect reads frames until one matches, and returns it.
func (p *Puppet) Expect(match func(*wire.Frame) bool) *wire.Frame {
	p.t.Helper()
	for {
		f := new(wire.Frame)
		p.check(wire.Read(p.Stream, f, wire.MaxFrame))
		if match(f) {
			return f
		}
	}
}
