package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"
)

// maxUnverified is how many connections a second may start on one socket without
// first proving their address, which costs a round trip.
const maxUnverified = 1000

// quicSocket is a UDP socket, lent to a libp2p transport that has no other.
type quicSocket struct {
	addr      *net.UDPAddr
	listening bool // guarded by the transport's mu

	conn    *net.UDPConn
	quic    *quic.Transport
	manager *quicreuse.ConnManager
	libp2p  transport.Transport
}

func (t *quicTransport) newSocket(local *net.UDPAddr) (s *quicSocket, err error) {
	family := "udp6"
	if local.IP.To4() != nil {
		family = "udp4"
	}
	manager, err := quicreuse.NewConnManager(t.resetKey, t.tokenKey)
	if err != nil {
		return nil, err
	}
	conn, err := net.ListenUDP(family, local)
	if err != nil {
		return nil, errors.Join(err, manager.Close())
	}
	unverified := rate.NewLimiter(maxUnverified, maxUnverified)
	s = &quicSocket{addr: conn.LocalAddr().(*net.UDPAddr), conn: conn, manager: manager, quic: &quic.Transport{
		Conn: conn, StatelessResetKey: &t.resetKey, TokenGeneratorKey: &t.tokenKey, ConnContext: t.count,
		VerifySourceAddress: func(from net.Addr) bool { return !unverified.Allow() || t.resources.VerifySourceAddress(from) },
	}}
	if _, err = manager.LendTransport(family, tunedQUIC{s.quic}, lentConn{conn, s.lentAddr()}); err == nil {
		// The manager drops a socket that nobody holds, so this hold is never let go.
		_, err = manager.TransportForDial(family, s.addr)
	}
	if err == nil {
		s.libp2p, err = libp2pquic.NewTransport(t.key, manager, nil, t.guard, t.resources, libp2pquic.WithTLSIdentityOption(AnyClock()))
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// count holds a connection to the limits from its first packet, before TLS.
func (t *quicTransport) count(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	from, err := quicreuse.ToQuicMultiaddr(client.RemoteAddr, quic.Version1)
	if err != nil {
		return ctx, err
	}
	scope, err := t.resources.OpenConnection(network.DirInbound, false, from)
	if err != nil {
		return ctx, err
	}
	context.AfterFunc(ctx, scope.Done)
	return network.WithConnManagementScope(ctx, scope), nil
}

// lentAddr is the socket's address as its manager knows it. A manager borrows only
// sockets that serve every destination, and for this one's manager it does.
func (s *quicSocket) lentAddr() *net.UDPAddr {
	return &net.UDPAddr{IP: wildcardLike(s.addr.IP), Port: s.addr.Port}
}

type lentConn struct {
	net.PacketConn
	addr net.Addr
}

func (c lentConn) LocalAddr() net.Addr { return c.addr }

func (s *quicSocket) listen() (transport.Listener, error) {
	lent, err1 := quicreuse.ToQuicMultiaddr(s.lentAddr(), quic.Version1)
	bound, err2 := quicreuse.ToQuicMultiaddr(s.addr, quic.Version1)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	l, err := s.libp2p.Listen(lent)
	if err != nil {
		return nil, err
	}
	return &quicListener{l, bound}, nil
}

// quicListener gives the address that its socket is bound to.
type quicListener struct {
	transport.Listener
	bound multiaddr.Multiaddr
}

func (l *quicListener) Multiaddr() multiaddr.Multiaddr { return l.bound }

func (s *quicSocket) close() error {
	return errors.Join(s.manager.Close(), s.quic.Close(), s.conn.Close())
}

// tunedQUIC gives QUIC the flow control that yamux has. By default a connection's
// streams share one window, and a few that nobody reads yet stop all the others.
type tunedQUIC struct{ *quic.Transport }

func (t tunedQUIC) Listen(secure *tls.Config, c *quic.Config) (quicreuse.QUICListener, error) {
	return t.Transport.Listen(secure, tune(c))
}

func (t tunedQUIC) Dial(ctx context.Context, addr net.Addr, secure *tls.Config, c *quic.Config) (*quic.Conn, error) {
	return t.Transport.Dial(ctx, addr, secure, tune(c))
}

func tune(c *quic.Config) *quic.Config {
	c = c.Clone()
	c.MaxIncomingStreams = maxPeerStreams
	c.InitialStreamReceiveWindow, c.MaxStreamReceiveWindow = 256<<10, streamWindow
	c.InitialConnectionReceiveWindow, c.MaxConnectionReceiveWindow = maxPeerStreams*streamWindow, maxPeerStreams*streamWindow
	c.MaxIncomingUniStreams, c.EnableDatagrams = -1, false
	c.MaxIdleTimeout = 24 * time.Hour // heartbeats judge a link, and package neighbors closes the rest
	return c
}
