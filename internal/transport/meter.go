package transport

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"
)

// meter counts bytes as they pass. libp2p's own counter lags by a second.
type meter struct {
	sent, received atomic.Uint64
	sockets        sync.Map // of *Socket, by ends

	mu    sync.Mutex
	quics map[*quic.Conn]struct{} // these count for themselves until they close
}

type ends struct{ local, remote string }

func endsOf(c network.ConnMultiaddrs) ends {
	return ends{string(c.LocalMultiaddr().Bytes()), string(c.RemoteMultiaddr().Bytes())}
}

// Bytes returns all that the host has sent and received, TLS records included.
func (m *meter) Bytes() (sent, received uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sent, received = m.sent.Load(), m.received.Load()
	for c := range m.quics {
		stats := c.ConnectionStats()
		sent, received = sent+stats.BytesSent, received+stats.BytesReceived
	}
	return sent, received
}

// watchQUIC counts c's bytes, if it is a QUIC connection.
func (m *meter) watchQUIC(_ network.Network, c network.Conn) {
	var conn *quic.Conn
	if Name(c.RemoteMultiaddr()) != "quic" || !c.As(&conn) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.quics[conn] = struct{}{}
	context.AfterFunc(conn.Context(), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.quics, conn)
		stats := conn.ConnectionStats()
		m.sent.Add(stats.BytesSent)
		m.received.Add(stats.BytesReceived)
	})
}

// Receiver returns a count of the bytes that have come in on c. On a simulated
// network it stays at 0.
func (m *meter) Receiver(c network.Conn) func() uint64 {
	if s := m.socket(c); s != nil {
		return s.received.Load
	}
	if conn := (*quic.Conn)(nil); m.quics != nil && c.As(&conn) {
		return func() uint64 { return conn.ConnectionStats().BytesReceived }
	}
	return func() uint64 { return 0 }
}

// Metered returns s with the method Link of a stream that package treesum can gauge.
func (m *meter) Metered(s network.Stream) network.Stream { return &meteredStream{Stream: s, meter: m} }

type meteredStream struct {
	network.Stream
	meter *meter
	// received is found at the first call of Link, whose calls do not overlap.
	received func() uint64
}

// Link counts packets only for QUIC, whose library has no sender that bears random loss.
func (s *meteredStream) Link() (received, packets, lost uint64) {
	if conn := (*quic.Conn)(nil); s.meter.quics != nil && s.Conn().As(&conn) {
		stats := conn.ConnectionStats()
		return stats.BytesReceived, stats.PacketsSent, stats.PacketsLost
	}
	if s.received == nil {
		s.received = s.meter.Receiver(s.Conn())
	}
	return s.received(), 0, 0
}

// socket returns the TCP connection under c, or nil if there is none.
func (m *meter) socket(c network.Conn) *Socket {
	s, _ := m.sockets.Load(endsOf(c))
	socket, _ := s.(*Socket)
	return socket
}

// Hangup closes c at once. A plain Close would first wait to finish a write,
// which a frozen peer never lets it do.
func (m *meter) Hangup(c network.Conn) {
	if c.IsClosed() {
		return
	}
	if s := m.socket(c); s != nil {
		s.Close()
	}
	c.Close()
}

func (m *meter) watch(c manet.Conn) *Socket {
	s := &Socket{Conn: c, calls: systemCalls(c), meter: m}
	m.sockets.Store(endsOf(c), s)
	return s
}

// Socket is a TCP connection that counts its bytes.
type Socket struct {
	manet.Conn
	calls    io.ReadWriter // to Conn
	meter    *meter
	received atomic.Uint64

	writing  sync.Mutex
	gathered []byte // if not nil, writes collect here: see gatheringConn
}

func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.calls.Read(p)
	s.received.Add(uint64(n))
	s.meter.received.Add(uint64(n))
	return n, err
}

func (s *Socket) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.gathered != nil {
		s.gathered = append(s.gathered, p...)
		return len(p), nil
	}
	return s.send(p)
}

func (s *Socket) send(p []byte) (int, error) {
	n, err := s.calls.Write(p)
	s.meter.sent.Add(uint64(n))
	return n, err
}

// Close closes the connection and forgets it.
func (s *Socket) Close() error {
	s.meter.sockets.CompareAndDelete(endsOf(s), s)
	return s.Conn.Close()
}

// meteredUpgrader slips a Socket under each connection before TLS starts.
type meteredUpgrader struct {
	transport.Upgrader
	meter *meter
}

func (u meteredUpgrader) Upgrade(ctx context.Context, t transport.Transport, c manet.Conn, dir network.Direction, p peer.ID, scope network.ConnManagementScope) (transport.CapableConn, error) {
	return u.Upgrader.Upgrade(ctx, t, u.meter.watch(c), dir, p, scope)
}

func (u meteredUpgrader) UpgradeGatedMaListener(t transport.Transport, l transport.GatedMaListener) transport.Listener {
	return u.Upgrader.UpgradeGatedMaListener(t, meteredListener{l, u.meter})
}

type meteredListener struct {
	transport.GatedMaListener
	meter *meter
}

func (l meteredListener) Accept() (manet.Conn, network.ConnManagementScope, error) {
	c, scope, err := l.GatedMaListener.Accept()
	if err != nil {
		return nil, nil, err
	}
	return l.meter.watch(c), scope, nil
}

// streamMeter counts on streams, for transports that have no Socket. The swarm
// calls only the methods below.
type streamMeter struct {
	metrics.Reporter
	meter *meter
}

func (s streamMeter) LogSentMessage(n int64) { s.meter.sent.Add(uint64(n)) }
func (s streamMeter) LogRecvMessage(n int64) { s.meter.received.Add(uint64(n)) }

func (streamMeter) LogSentMessageStream(int64, protocol.ID, peer.ID) {}
func (streamMeter) LogRecvMessageStream(int64, protocol.ID, peer.ID) {}
