package neighbors

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	bulkProtocol = "/p2pnode/stream/1"
	// openTimeout bounds the wait for a neighbor's stream to say what it is for.
	// It is long because those bytes may queue behind weights on a slow link.
	openTimeout = 10 * time.Minute
	// maxStrangerStreams bounds what a peer can leave unread before it is admitted.
	maxStrangerStreams = 16
)

func notNeighbor(p peer.ID) error { return fmt.Errorf("%s is %w", p, ErrNotNeighbor) }

// gate receives every inbound stream of the host, so that no protocol, ours or
// libp2p's, serves a peer that has not passed the handshake.
func (m *Manager) gate(s network.Stream) {
	c, timeout := s.Conn(), openTimeout
	m.mu.Lock()
	proven := m.proven[c]
	m.mu.Unlock()
	if !proven {
		if timeout = handshakeTimeout; c.Stat().NumStreams > maxStrangerStreams {
			m.cfg.Counters.Dropped.Add(1)
			m.closeUnlessLinked(c)
			return
		}
	}
	_ = s.SetDeadline(time.Now().Add(timeout))
	id, handle, err := m.cfg.Host.Mux().Negotiate(s)
	if err != nil || s.SetProtocol(id) != nil || !m.admitted(c, id) {
		_ = s.Reset()
		return
	}
	_ = s.SetDeadline(time.Time{})
	_ = handle(id, s)
}

func (m *Manager) carriesLink(c network.Conn) bool {
	l := m.links[c.RemotePeer()]
	return l != nil && l.Conn == c
}

// admitted says whether c may use a protocol. It waits for c's handshake, which the
// other side may have finished first. Without one, c is closed within strayAge.
func (m *Manager) admitted(c network.Conn, id protocol.ID) (ok bool) {
	p, direct := c.RemotePeer(), transport.Direct(c.RemoteMultiaddr())
	switch {
	case direct && id == linkProtocol:
		return true
	case !direct && !transport.Punching(id):
		return false
	}
	_ = m.await(m.ctx, func() bool {
		if direct {
			ok = m.carriesLink(c) || transport.Observing(id) && m.links[p] != nil
		} else {
			ok = m.barredBy(p) == "" && find(m.handler.Members(), p) != nil
		}
		return ok || c.IsClosed()
	})
	return ok
}

// Handle sets the handler of the streams called name. nil removes it.
func (m *Manager) Handle(name string, handler func(peer.ID, network.Stream)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if handler == nil {
		delete(m.bulk, name)
	} else {
		m.bulk[name] = handler
	}
}

// Open starts a stream to a neighbor's handler. It shares the link's connection,
// and so ends with it.
func (m *Manager) Open(ctx context.Context, p peer.ID, name string) (network.Stream, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, fmt.Errorf("open a stream: %w", err)
	}
	m.mu.Lock()
	l := m.links[p]
	m.mu.Unlock()
	if l == nil {
		return nil, notNeighbor(p)
	}
	s, err := transport.Open(ctx, l.Conn, bulkProtocol)
	if err != nil {
		return nil, fmt.Errorf("open a stream to %s: %w", p, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = s.SetWriteDeadline(time.Now()) })
	_, err = s.Write(append([]byte{byte(len(name))}, name...))
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		go s.Reset() //nolint:errcheck // A reset waits its turn on a busy connection.
		return nil, fmt.Errorf("open a stream to %s: %w", p, err)
	}
	return m.cfg.Host.Metered(s), nil
}

func (m *Manager) acceptBulk(s network.Stream) {
	_ = s.SetReadDeadline(time.Now().Add(openTimeout))
	var buf [256]byte
	_, err := io.ReadFull(s, buf[:1])
	name := buf[1:][:buf[0]]
	if err == nil {
		_, err = io.ReadFull(s, name)
	}
	m.mu.Lock()
	handler := m.bulk[string(name)]
	m.mu.Unlock()
	if err != nil || handler == nil {
		m.cfg.Counters.Dropped.Add(1)
		_ = s.Reset()
		return
	}
	_ = s.SetReadDeadline(time.Time{})
	handler(s.Conn().RemotePeer(), m.cfg.Host.Metered(s))
}
