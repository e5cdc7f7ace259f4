package transport

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
)

// TCP has so long before WebSocket, and then QUIC, is tried beside it.
const webDelay, quicDelay = time.Second, 2 * time.Second

// quicTransport is libp2p's QUIC on sockets of our own, which is its only way to
// set the flow control of accepted connections. This type picks the socket, and
// [quicSocket] does the rest.
type quicTransport struct {
	key       crypto.PrivKey
	resetKey  quic.StatelessResetKey
	tokenKey  quic.TokenGeneratorKey
	resources network.ResourceManager
	guard     holeGuard

	mu      sync.Mutex
	sockets []*quicSocket // one for each listener, and one of each IP version to dial from
	closed  bool
}

func (h *Host) newQUIC(key crypto.PrivKey, resetKey quic.StatelessResetKey, tokenKey quic.TokenGeneratorKey, resources network.ResourceManager) *quicTransport {
	return &quicTransport{key: key, resetKey: resetKey, tokenKey: tokenKey, resources: resources, guard: holeGuard{h.Traversal}}
}

func (t *quicTransport) Protocols() []int { return []int{multiaddr.P_QUIC_V1} }
func (t *quicTransport) Proxy() bool      { return false }

func (t *quicTransport) CanDial(addr multiaddr.Multiaddr) bool {
	return Name(addr) == "quic" && (addr[0].Code() == multiaddr.P_IP4 || addr[0].Code() == multiaddr.P_IP6)
}

func (t *quicTransport) Listen(addr multiaddr.Multiaddr) (transport.Listener, error) {
	local, _, err := quicreuse.FromQuicMultiaddr(addr)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A socket that has dialed may have a port at a NAT already, so it goes first.
	s := t.find(func(s *quicSocket) bool { return !s.listening && local.Port == 0 && s.addr.IP.Equal(local.IP) })
	if s == nil {
		if s, err = t.open(local); err != nil {
			return nil, err
		}
	}
	s.listening = true
	return s.listen()
}

func (t *quicTransport) Dial(ctx context.Context, addr multiaddr.Multiaddr, p peer.ID) (transport.CapableConn, error) {
	remote, _, err := quicreuse.FromQuicMultiaddr(addr)
	if err != nil {
		return nil, err
	}
	s, err := t.socketFor(remote)
	if err != nil {
		return nil, err
	}
	return s.libp2p.Dial(ctx, addr, p)
}

// socketFor prefers a socket that listens, since a hole is punched from the port at
// which the other peer will come in.
func (t *quicTransport) socketFor(remote *net.UDPAddr) (*quicSocket, error) {
	source, wildcard := sourceFor(remote), wildcardLike(remote.IP)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, suits := range []func(*quicSocket) bool{
		func(s *quicSocket) bool { return s.addr.IP.Equal(source) },
		func(s *quicSocket) bool { return s.addr.IP.Equal(wildcard) && s.listening },
		func(s *quicSocket) bool { return s.addr.IP.Equal(wildcard) },
	} {
		if s := t.find(suits); s != nil {
			return s, nil
		}
	}
	return t.open(&net.UDPAddr{IP: wildcard})
}

// sourceFor asks the system for the address from which it reaches remote, if any.
// Connecting a UDP socket sends nothing.
func sourceFor(remote *net.UDPAddr) net.IP {
	c, err := net.DialUDP("udp", nil, remote)
	if err != nil {
		return nil
	}
	defer c.Close()
	return c.LocalAddr().(*net.UDPAddr).IP
}

func wildcardLike(ip net.IP) net.IP {
	if ip.To4() != nil {
		return net.IPv4zero
	}
	return net.IPv6zero
}

// find needs t.mu.
func (t *quicTransport) find(suits func(*quicSocket) bool) *quicSocket {
	if i := slices.IndexFunc(t.sockets, suits); i >= 0 {
		return t.sockets[i]
	}
	return nil
}

// open needs t.mu.
func (t *quicTransport) open(local *net.UDPAddr) (*quicSocket, error) {
	if t.closed {
		return nil, net.ErrClosed
	}
	s, err := t.newSocket(local)
	if err == nil {
		t.sockets = append(t.sockets, s)
	}
	return s, err
}

// Close is called by the swarm, once it has closed its connections.
func (t *quicTransport) Close() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.sockets {
		err = errors.Join(err, s.close())
	}
	t.sockets, t.closed = nil, true
	return err
}

// preferTCP ranks a peer's addresses. TCP moves weights more than twice as fast as QUIC.
func preferTCP(addrs []multiaddr.Multiaddr) []network.AddrDelay {
	delays := map[string]time.Duration{"websocket": webDelay, "quic": quicDelay}
	later := func(a multiaddr.Multiaddr) bool { return delays[Name(a)] > 0 }
	ranked := swarm.DefaultDialRanker(slices.DeleteFunc(slices.Clone(addrs), later))
	for _, a := range addrs {
		if later(a) {
			ranked = append(ranked, network.AddrDelay{Addr: a, Delay: delays[Name(a)]})
		}
	}
	return ranked
}
