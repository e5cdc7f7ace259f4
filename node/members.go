package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
)

// Member is a live peer of the network, as it has announced itself.
type Member struct {
	ID    peer.ID
	Role  string                // its Config.Role
	Addrs []multiaddr.Multiaddr // each ends in /p2p/ID
	// Neighbors is in order. Each is a member, and lists this one in turn.
	Neighbors []peer.ID
	Commands  []string          // that it serves, in order
	State     map[string][]byte // from its SetState
}

// snapshot caches the members in their public form.
type snapshot struct {
	mu      sync.Mutex
	source  *link.Member
	members []Member
}

// Members lists the members in order of ID, this peer included. It is cheap.
// Callers share the result, and must not change any part of it.
func (n *Node) Members() []Member {
	source := n.router.Members()
	s := &n.snapshot
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.source != &source[0] {
		s.source, s.members = &source[0], make([]Member, len(source))
		for i, m := range source {
			s.members[i] = Member{m.ID, m.Role, m.Addrs, m.Neighbors, m.Commands, m.State}
		}
		n.hearNames(s.members)
	}
	return s.members
}

// Changed returns a channel that is closed at the next change of anything that
// Members shows. To miss none, call it before Members.
func (n *Node) Changed() <-chan struct{} { return n.router.Changed() }

// SetState puts a value in this peer's Member.State, and nil removes it. It never
// blocks. Changes in quick succession are announced together, at most twice a
// second. A value may take 4 KiB, and all keys and values 64 KiB.
func (n *Node) SetState(key string, value []byte) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	if err := n.router.SetState(key, value); err != nil {
		return invalid{err}
	}
	return nil
}

// Neighbors lists the peers that this one has a link to, in order.
func (n *Node) Neighbors() []peer.ID {
	var ids []peer.ID
	for _, l := range n.links.Links() {
		ids = append(ids, l.Peer)
	}
	return ids
}

// Link says how a neighbor is reached. It is always direct: a relay serves only
// to punch a hole.
type Link struct {
	// Peer is the neighbor.
	Peer peer.ID `json:"peer"`
	// Addr is the far end of the connection.
	Addr multiaddr.Multiaddr `json:"addr"`
	// Transport is "tcp", "quic" or "websocket". Later releases may add others.
	Transport string `json:"transport"`
	// Inbound says that the neighbor made the connection.
	Inbound bool `json:"inbound"`
	// Punched says that the connection passes through a hole punched in a NAT or a
	// firewall.
	Punched bool `json:"punched"`
}

// Links describes the link to each neighbor, in order of peer.
func (n *Node) Links() []Link {
	links := []Link{}
	for _, l := range n.links.Links() {
		addr := l.Conn.RemoteMultiaddr()
		links = append(links, Link{l.Peer, addr, transport.Name(addr), l.Conn.Stat().Direction == network.DirInbound, l.Punched})
	}
	return links
}

// Connect makes the peer at addr a neighbor, and dials it again whenever the link
// breaks. It returns once both peers have the link.
func (n *Node) Connect(ctx context.Context, addr multiaddr.Multiaddr) error {
	p, err := transport.Dialable(addr)
	if err != nil {
		return invalid{fmt.Errorf("connect: %w", err)}
	}
	// Connect cuts short a dial of the node's own that is under way, and the link
	// that it then finds may be one that is going down with that dial.
	const tries = 4
	for range tries {
		began := time.Now()
		if err = n.links.Connect(ctx, p); err == nil {
			err = n.awaitNeighbor(ctx, p.ID)
		}
		if err == nil || errors.Is(err, ErrRefused) || ctx.Err() != nil || time.Since(began) > 2*time.Second {
			break
		}
	}
	switch {
	case err == nil:
		return nil
	case n.ctx.Err() != nil:
		return ErrClosed
	}
	return fmt.Errorf("connect to %s: %w", p.ID, err)
}

// awaitNeighbor waits for the announcement that p sends once it has the link.
func (n *Node) awaitNeighbor(ctx context.Context, p peer.ID) error {
	for {
		changed := n.Changed()
		if n.router.Greeted(p) {
			return nil
		}
		if !slices.Contains(n.Neighbors(), p) {
			return fmt.Errorf("the link broke at once, so it is %w", ErrNotNeighbor)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Disconnect ends the link to a neighbor. Neither peer dials the other again
// until one of them calls Connect, or starts with the other as its bootstrap. They
// stay members of one network if another path joins them.
func (n *Node) Disconnect(ctx context.Context, p peer.ID) error {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	return n.links.Disconnect(ctx, p)
}
