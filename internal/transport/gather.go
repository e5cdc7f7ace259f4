package transport

import (
	"cmp"
	"net"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/libp2p/go-libp2p/core/network"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// tlsRecord is the most that TLS puts in one record, and so in one write.
	tlsRecord = 16 << 10
	// maxFrame leaves room for the records' overhead in a pooled buffer.
	maxFrame, frameBuffer = 127 << 10, 128 << 10
)

// muxer is yamux, tuned to the socket under it. A relayed connection has none.
type muxer struct{ meter *meter }

func (m muxer) NewConn(secured net.Conn, server bool, scope network.PeerScope) (network.MuxedConn, error) {
	socket := m.socketOf(secured)
	if socket == nil {
		return newYamux(firstWindow).NewConn(secured, server, scope)
	}
	gathering := gatheringConn{secured, socket}
	if manet.IsIPLoopback(socket.RemoteMultiaddr()) {
		return newYamux(firstWindow).NewConn(gathering, server, scope)
	}
	limitUnsent(socket.Conn)
	counted := &backlog{Conn: gathering}
	window := uint32(firstWindow)
	if s, ok := secured.(*securedConn); ok && s.handshake >= far {
		window = farWindow
	}
	conn, err := newYamux(window).NewConn(counted, server, scope)
	if err != nil {
		return nil, err
	}
	return patientConn{conn, counted}, nil
}

func (m muxer) socketOf(secured net.Conn) *Socket {
	if web, ok := secured.RemoteAddr().(socketAddr); ok {
		return web.socket
	}
	local, err1 := manet.FromNetAddr(secured.LocalAddr())
	remote, err2 := manet.FromNetAddr(secured.RemoteAddr())
	if cmp.Or(err1, err2) != nil {
		return nil
	}
	s, _ := m.meter.sockets.Load(ends{string(local.Bytes()), string(remote.Bytes())})
	socket, _ := s.(*Socket)
	return socket
}

// gatheringConn sends the TLS records of each frame in one system call. Those calls are the
// largest cost of moving weights, ahead of the encryption. Only the muxer's one sending
// goroutine writes to it.
type gatheringConn struct {
	net.Conn
	socket *Socket
}

func (c gatheringConn) Write(frame []byte) (int, error) {
	if len(frame) <= tlsRecord {
		return c.Conn.Write(frame)
	}
	s := c.socket
	buf := pool.Get(frameBuffer)
	defer pool.Put(buf)
	s.writing.Lock()
	s.gathered = buf[:0]
	s.writing.Unlock()

	n, err := c.Conn.Write(frame)

	s.writing.Lock()
	defer s.writing.Unlock()
	records := s.gathered
	s.gathered = nil
	if err == nil {
		_, err = s.send(records)
	}
	return n, err
}
