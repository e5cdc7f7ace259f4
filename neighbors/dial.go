package neighbors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const ownAddress = "that is this peer's own identity; name another peer, and give each peer its own `dir`"

// Connect returns once there is a link to p, and keeps it from then on.
func (m *Manager) Connect(ctx context.Context, p peer.AddrInfo) error {
	if p.ID == m.self {
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "%s", ownAddress)
	}
	if !m.holdOpen() {
		return errStopped
	}
	defer m.wg.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()

	// One dial at a time goes to a peer, and this one comes before a redial.
	var c *contact
	err := m.await(ctx, func() bool {
		if c = m.contact(p.ID); c.abort != nil {
			c.abort()
			// Nor may the next redial come first, again and again: with eight that are still
			// ending, libp2p can lose a dial, which then hangs for a minute.
			c.next = time.Now().Add(minPause)
			return false
		}
		c.abort = func() {}
		return true
	})
	if err != nil {
		return err
	}
	// The connection, and then the link that p still has, may be those of the redial, just closing.
	err = m.dial(ctx, p, wire.Hello_PURPOSE_NAMED)
	if errors.Is(err, errBrokeOff) {
		err = m.dial(ctx, p, wire.Hello_PURPOSE_NAMED)
	}
	if causeOf(err) == wire.Goodbye_CAUSE_DUPLICATE {
		err = m.dial(ctx, p, wire.Hello_PURPOSE_NAMED)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c.abort = nil
	if err == nil {
		c.named, c.pinned = p.Addrs, true
		signal(m.save)
	}
	m.notify()
	return err
}

var errBrokeOff = errors.New("the handshake broke off")

// dial makes a link to p, by the given addresses and no others.
func (m *Manager) dial(ctx context.Context, p peer.AddrInfo, purpose wire.Hello_Purpose) error {
	if m.linked(p.ID) {
		return nil
	}
	conn, err := m.cfg.Host.Dial(ctx, p)
	if err != nil {
		return err
	}
	return m.linkOver(ctx, conn, purpose)
}

// linkOver makes a link of a connection.
func (m *Manager) linkOver(ctx context.Context, conn network.Conn, purpose wire.Hello_Purpose) error {
	p := conn.RemotePeer()
	s, err := transport.Open(ctx, conn, linkProtocol)
	if err != nil {
		m.closeUnlessLinked(conn)
		return fmt.Errorf("%w: %w", errBrokeOff, err)
	}
	err = m.makeLink(ctx, s, true, purpose)
	if causeOf(err) == wire.Goodbye_CAUSE_DUPLICATE {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = m.await(ctx, func() bool { return m.links[p] != nil })
	}
	if m.linked(p) {
		return nil
	}
	return err
}

func (m *Manager) linked(p peer.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.links[p] != nil
}

// resolvePlaceholder passes a placeholder's address on to the peer that was found there. It
// needs m.mu.
func (m *Manager) resolvePlaceholder(id peer.ID, c *contact, err error) bool {
	failed, ok := errors.AsType[*transport.DialError](err)
	if !c.nameless || !ok {
		return false
	}
	found, ok := failed.Found()
	if errors.Is(err, swarm.ErrDialToSelf) {
		found, ok = m.self, true
	}
	if ok {
		delete(m.contacts, id)
		m.bootstrap(peer.AddrInfo{ID: found, Addrs: c.named})
	}
	return ok
}

// checkOwn looks at a bootstrap address with this peer's identity. Sites often share
// one list, which includes themselves. But a copied folder looks the same, and only
// the instance that answers tells the two apart.
func (m *Manager) checkOwn(p peer.AddrInfo) {
	ctx, cancel := context.WithTimeout(m.ctx, handshakeTimeout)
	defer cancel()
	answer := new(wire.Frame)
	_ = m.cfg.Host.Visit(ctx, p, linkProtocol, func(s io.ReadWriter) error {
		if err := wire.Write(s, &wire.Frame{Kind: &wire.Frame_Hello{Hello: m.cfg.Hello(p.ID, wire.Hello_PURPOSE_NAMED)}}); err != nil {
			return err
		}
		return wire.Read(s, answer, wire.MaxGreeting)
	})
	if answer.GetGoodbye().GetCause() == wire.Goodbye_CAUSE_REPLACED {
		m.cfg.Yield()
	} else if m.ctx.Err() == nil {
		m.log.Warn().Msg("skipping a bootstrap address: " + ownAddress)
	}
}
