package neighbors

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const ownAddress = "that is this peer's own identity; name another peer, and give each peer its own --dir"

// Connect returns once there is a link to p, and keeps it from then on.
func (m *Manager) Connect(ctx context.Context, p peer.AddrInfo) error {
	if p.ID == m.self {
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "%s", ownAddress)
	}
	if !m.enter() {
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
			return false
		}
		c.abort = func() {}
		return true
	})
	if err != nil {
		return err
	}
	err = m.dial(ctx, p, wire.Hello_PURPOSE_NAMED)
	if errors.Is(err, errBrokeOff) {
		// The connection may have been one that was just closing.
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
	linked := func() bool { return m.links[p.ID] != nil }
	m.mu.Lock()
	done := linked()
	m.mu.Unlock()
	if done {
		return nil
	}
	h := m.cfg.Host
	h.Peerstore().ClearAddrs(p.ID)
	h.Peerstore().AddAddrs(p.ID, p.Addrs, peerstore.TempAddrTTL)
	if s, ok := h.Network().(*swarm.Swarm); ok {
		s.Backoff().Clear(p.ID) // the contact has a shorter one
	}
	conn, err := h.Network().DialPeer(ctx, p.ID)
	if err != nil {
		return explain(err)
	}
	s, err := transport.Open(ctx, conn, linkProtocol)
	if err != nil {
		m.discard(conn)
		return fmt.Errorf("%w: %w", errBrokeOff, err)
	}
	err = m.shake(ctx, s, true, purpose)
	if causeOf(err) == wire.Goodbye_CAUSE_DUPLICATE {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if m.await(ctx, linked) == nil {
			return nil
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if linked() {
		return nil
	}
	return err
}

// explain puts a failed dial on one line, with the reason for each address.
func explain(err error) error {
	failed, ok := errors.AsType[*swarm.DialError](err)
	if !ok || len(failed.DialErrors) == 0 {
		return err
	}
	reasons := make([]string, len(failed.DialErrors))
	for i, e := range failed.DialErrors {
		reasons[i] = reason(e.Address, e.Cause)
	}
	return &dialError{strings.Join(reasons, "; "), err}
}

func reason(addr multiaddr.Multiaddr, err error) string {
	if other, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return fmt.Sprintf("%s: the peer there is %s; use the address that it prints", addr, other.Actual)
	}
	switch {
	case errors.Is(err, swarm.ErrDialToSelf):
		return fmt.Sprintf("%s: this peer itself listens there", addr)
	case errors.Is(err, swarm.ErrNoTransport):
		return fmt.Sprintf("%s: only TCP addresses can be dialed", addr)
	}
	for next := err; next != nil; next = errors.Unwrap(next) {
		err = next
	}
	return fmt.Sprintf("%s: %s", addr, wire.Text(err.Error()))
}

type dialError struct {
	text  string
	cause error
}

func (e *dialError) Error() string { return e.text }
func (e *dialError) Unwrap() error { return e.cause }
