// Package link runs the kept-open stream between two neighbors: batched writes,
// heartbeats and the goodbye. It also holds the types through which packages
// neighbors, gossip and node meet, so that none of them need export those.
package link

import (
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Config is what one running peer's links have in common.
type Config struct {
	Host      *transport.Host
	Dir       *peerdir.Dir
	Policy    *admission.Policy
	Network   string
	Instance  uint64 // random; it tells this process from any other with its identity
	Liveness  time.Duration
	Static    bool
	Guarded   bool            // admission is settled, so the peer may be reached from other machines
	Bootstrap []peer.AddrInfo // with no ID for whoever answers at the address
	Log       zerolog.Logger
	Counters  *Counters
	// Yield stops the node, because another process has its identity. It never blocks.
	Yield func()
	// Expel stops the node, because it has been put out for good. It never blocks.
	Expel func(reason error)
}

// TwinWarning is for the log of a peer that shares its identity, and goes on.
const TwinWarning = "another peer has used this peer's identity, and if both are running one will stop; give each its own `dir`, and do not copy one"

// Counters counts messages, as node.Stats describes.
type Counters struct{ Sent, Received, Duplicates, Dropped atomic.Uint64 }

// Handler is the layer above the links. No method may block, or call back into
// package neighbors.
type Handler interface {
	// Digest lists the announcements held, for a handshake.
	Digest() *wire.Digest
	// Beat is called at each beat. It returns a hash of the members' announcements,
	// for the heartbeats.
	Beat() (view uint64)
	// Up reports a new link, before any of its frames.
	Up(l *Link, theirs *wire.Digest)
	// Down reports the end of a link. Frames already read may still follow.
	Down(l *Link, reason string)
	// Frame handles one frame. An error ends the link.
	Frame(l *Link, f *wire.Frame) error
	// Members lists the members in order of ID, this peer included.
	Members() []Member
}

// Member is a live peer as its announcement describes it. It is shared, so
// nothing in it may be changed.
type Member struct {
	ID        peer.ID
	Instance  uint64
	Role      string
	Addrs     []multiaddr.Multiaddr // each ends in /p2p/ID
	Neighbors []peer.ID             // in order; only links that both ends announce
	Commands  []string
	State     map[string][]byte
	Static    bool
	Machine   uint64   // equal for peers that share a loopback interface, or 0
	Removed   [][]byte // peers that it has taken off its allow list
	Hops      int      // from this peer
	Via       peer.ID  // the first hop of a shortest path
}

// Profile is the part of an announcement that the node decides.
type Profile struct {
	Role     string
	Addrs    []multiaddr.Multiaddr // without the peer's ID
	Commands []string
	Machine  uint64
}

// Change is a kind of change among neighbors or members.
type Change int

// The changes that a Sink hears of.
const (
	NeighborUp Change = iota
	NeighborDown
	MemberJoined
	MemberLeft
	MemberFailed
)

// Sink is the layer above gossip. No method may block.
type Sink interface {
	// Deliver hands over messages for this peer, each exactly once. The origin's
	// credit returns when taken is called, which may be before Deliver returns.
	Deliver(origin peer.ID, instance uint64, lane wire.Lane, messages []*wire.Message, taken func())
	// Changed and MembersChanged must not call back into package gossip.
	Changed(c Change, p peer.ID, instance uint64, reason string)
	MembersChanged()
}

// Route says where a message goes: to one instance of one peer, or with no Target to
// every peer within TTL regossips.
type Route struct {
	Lane     wire.Lane
	Target   peer.ID
	Instance uint64
	TTL      uint32
}
