package neighbors

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Two members that cannot dial each other talk through the neighbors between, and
// need nothing more. A punched hole only spares those neighbors the weights.

const (
	observeTimeout = 3 * time.Second
	// observedFor is less than the time for which a NAT keeps an idle UDP mapping.
	observedFor  = 15 * time.Second
	maxObservers = 2
	// maxPunches is for one peer at once. Each takes three TLS handshakes, and a whole
	// site may start together.
	maxPunches = 2
	// The pause after a failed punch doubles from minPunchPause.
	minPunchPause, maxPunchPause = time.Second, 15 * time.Minute
)

// canRelay reports whether l leads to a peer on another machine that could be dialed.
// Over WebSocket it may see only a proxy, and where there is one, UDP has no way out.
func canRelay(l *link.Link) bool {
	far := l.Conn.RemoteMultiaddr()
	return !l.Punched && l.Conn.Stat().Direction == network.DirOutbound && !manet.IsIPLoopback(far) && transport.Name(far) != "websocket"
}

// reserveRelay lets members reach this peer through l, to punch a hole.
func (m *Manager) reserveRelay(l *link.Link) {
	t := m.cfg.Host.Traversal
	ctx, cancel := context.WithTimeout(m.ctx, handshakeTimeout)
	defer cancel()
	// The neighbor's announcement says where it can be asked over QUIC.
	err := m.await(ctx, func() bool { return find(m.handler.Members(), l.Peer) != nil })
	if err == nil {
		err = t.Start(m.observed)
	}
	if err == nil {
		m.observed() // so that a punch need not wait for it
		err = t.Reserve(ctx, l.Peer)
	}
	if err != nil {
		m.log.Debug().Stringer("peer", l.Peer).Str("error", wire.Text(err.Error())).Msg("this neighbor will not help to punch holes")
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.punchable = true
	signal(m.wake)
}

// outside is what neighbors last saw of this peer's QUIC sockets.
type outside struct {
	mu    sync.Mutex // taken before the manager's
	addrs []multiaddr.Multiaddr
	at    time.Time
}

// observed returns the addresses of this peer's QUIC sockets beyond any NAT.
func (m *Manager) observed() []multiaddr.Multiaddr {
	o := &m.outside
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.addrs) > 0 && time.Since(o.at) < observedFor {
		return o.addrs
	}
	var public, private []*link.Link
	for _, l := range slices.DeleteFunc(m.Links(), func(l *link.Link) bool { return !canRelay(l) }) {
		if manet.IsPublicAddr(l.Conn.RemoteMultiaddr()) {
			public = append(public, l)
		} else {
			private = append(private, l)
		}
	}
	o.addrs = nil
	for _, l := range append(public, private...)[:min(len(public)+len(private), maxObservers)] {
		var theirs []multiaddr.Multiaddr
		if member := find(m.handler.Members(), l.Peer); member != nil {
			theirs = withoutID(member.Addrs)
		}
		ctx, cancel := context.WithTimeout(m.ctx, observeTimeout)
		if addr, err := m.cfg.Host.Traversal.Observe(ctx, l.Conn, theirs); err == nil {
			o.addrs = append(o.addrs, addr)
		}
		cancel()
	}
	o.at = time.Now()
	return o.addrs
}

// relayFor picks a neighbor through which to punch a hole to a member, if this is the
// time to. The lower ID starts, since two punches that cross spoil each other. It
// needs m.mu.
func (m *Manager) relayFor(c *contact, member *link.Member, now time.Time) peer.ID {
	if !m.punchable || member == nil || member.Static || member.ID < m.self || c.punchAt.After(now) || m.punching >= maxPunches {
		return ""
	}
	var shared []peer.ID
	for _, p := range member.Neighbors {
		if l := m.links[p]; l != nil && canRelay(l) {
			shared = append(shared, p)
		}
	}
	if len(shared) == 0 {
		return ""
	}
	return shared[rand.N(len(shared))]
}

// punch makes a link to a member that could not be dialed, for the reason given.
func (m *Manager) punch(ctx context.Context, p peer.ID, c *contact, relay peer.ID, purpose wire.Hello_Purpose, undialed error) error {
	m.observed()
	err := m.cfg.Host.Traversal.Punch(ctx, p, relay, func(conn network.Conn) error { return m.linkOver(ctx, conn, purpose) })
	if err == nil || m.linked(p) {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c.punchAt = time.Now().Add(min(minPunchPause<<min(c.punches, 16), maxPunchPause))
	c.punches++
	return fmt.Errorf("%w; %w", undialed, err)
}
