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

// gatheringMuxer sends the TLS records of each frame in one system call. Those
// calls are the largest cost of moving weights, ahead of the encryption.
type gatheringMuxer struct {
	network.Multiplexer
	meter *meter
}

func (g gatheringMuxer) NewConn(secured net.Conn, server bool, scope network.PeerScope) (network.MuxedConn, error) {
	local, err1 := manet.FromNetAddr(secured.LocalAddr())
	remote, err2 := manet.FromNetAddr(secured.RemoteAddr())
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	if s, ok := g.meter.sockets.Load(ends{string(local.Bytes()), string(remote.Bytes())}); ok {
		secured = gatheringConn{secured, s.(*Socket)}
	}
	return g.Multiplexer.NewConn(secured, server, scope)
}

// gatheringConn is written to by the muxer's one sending goroutine.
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
