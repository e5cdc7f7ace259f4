package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	identifypb "github.com/libp2p/go-libp2p/p2p/protocol/identify/pb"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// A circuit carries the few words that two peers need to punch a hole, and
	// never a link.
	circuitBytes = 64 << 10
	circuitTime  = time.Minute
	maxCircuits  = 64 // at once, for one peer
	// A reservation ends with its link. Its own end is far off, since libp2p would
	// compare that with another machine's clock.
	reservationTime = 100 * 365 * 24 * time.Hour
	// punchTimeout covers libp2p's three attempts.
	punchTimeout = 20 * time.Second
)

// Traversal gets through NATs and firewalls, with libp2p's circuit relay and its
// hole punching over QUIC. It is idle until asked, and leaves it to its caller to
// keep outsiders from its protocols.
type Traversal struct {
	host     *Host
	upgrader transport.Upgrader
	holes    sync.Map // the addresses of sockets that were opened only for punching

	mu      sync.Mutex
	relay   *relay.Relay
	puncher *holepunch.Service
}

// Punching reports whether a protocol is one that a circuit is for.
func Punching(id protocol.ID) bool { return id == holepunch.Protocol || id == identify.ID }

// Observing reports whether a protocol is the one that Observe speaks.
func Observing(id protocol.ID) bool { return id == identify.ID }

// Relay lets the peers that are connected to this one make circuits to each other.
func (t *Traversal) Relay() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.relay, err = relay.New(t.host.Host, relay.WithResources(relay.Resources{
		Limit:          &relay.RelayLimit{Duration: circuitTime, Data: circuitBytes},
		ReservationTTL: reservationTime, MaxCircuits: maxCircuits, BufferSize: 2048,
		MaxReservations: maxConns, MaxReservationsPerIP: maxConns, MaxReservationsPerASN: maxConns,
	}))
	return err
}

// Start readies the host to punch holes, unless it is ready. outside returns the
// addresses that its QUIC sockets have beyond any NAT.
func (t *Traversal) Start(outside func() []multiaddr.Multiaddr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.puncher != nil {
		return nil
	}
	s := t.host.Network().(*swarm.Swarm)
	for _, text := range []string{"/ip4/0.0.0.0/udp/0/quic-v1", "/ip6/::/udp/0/quic-v1"} {
		wild := multiaddr.StringCast(text)
		if t.socket(wild) == nil && s.AddListenAddr(wild) == nil { // either version may be missing
			t.holes.Store(t.socket(wild).String(), true)
		}
	}
	if len(t.inside()) == 0 {
		return errors.New("no UDP socket can be opened")
	}
	err := client.AddTransport(t.host.Host, t.upgrader)
	if err == nil {
		ids := t.host.Host.(interface{ IDService() identify.IDService }).IDService()
		t.puncher, err = holepunch.NewService(t.host.Host, ids,
			func() []multiaddr.Multiaddr { return multiaddr.Unique(append(t.inside(), outside()...)) },
			holepunch.WithAddrFilter(punchFilter{}))
	}
	return err
}

func (t *Traversal) close() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.puncher != nil {
		t.puncher.Close()
	}
	if t.relay != nil {
		t.relay.Close()
	}
}

// socket returns where a QUIC socket that reaches other machines listens, of the same
// IP version as addr, or nil.
func (t *Traversal) socket(addr multiaddr.Multiaddr) multiaddr.Multiaddr {
	for _, own := range t.host.Network().ListenAddresses() {
		if punchable(own) && own[0].Code() == addr[0].Code() {
			return own
		}
	}
	return nil
}

// inside returns the addresses of the QUIC sockets on this machine's own networks.
func (t *Traversal) inside() []multiaddr.Multiaddr {
	addrs, _ := t.host.Network().InterfaceListenAddresses()
	return multiaddr.FilterAddrs(addrs, punchable)
}

func punchable(a multiaddr.Multiaddr) bool {
	return Name(a) == "quic" && !manet.IsIPLoopback(a) && !manet.IsIP6LinkLocal(a)
}

type punchFilter struct{}

func (punchFilter) FilterLocal(_ peer.ID, addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return multiaddr.FilterAddrs(addrs, punchable)
}

func (f punchFilter) FilterRemote(p peer.ID, addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return f.FilterLocal(p, addrs)
}

// Observe asks the peer on c, which has these addresses, where this host's QUIC
// packets seem to come from. If that peer has no QUIC, the port is a guess, which
// is right for a NAT that keeps ports where it can.
func (t *Traversal) Observe(ctx context.Context, c network.Conn, theirs []multiaddr.Multiaddr) (seen multiaddr.Multiaddr, err error) {
	ask := func(s io.ReadWriter) (err error) {
		answer := new(identifypb.Identify)
		if err = wire.Read(s, answer, 8<<10); err == nil {
			seen, err = multiaddr.NewMultiaddrBytes(answer.ObservedAddr)
		}
		return err
	}
	far := c.RemoteMultiaddr()
	if i := slices.IndexFunc(theirs, punchable); i >= 0 && Name(far) == "tcp" {
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
		if t.host.Visit(ctx, peer.AddrInfo{ID: c.RemotePeer(), Addrs: []multiaddr.Multiaddr{WithHost(theirs[i], far)}}, identify.ID, ask) == nil {
			return seen, nil
		}
	}
	s, err := Open(ctx, c, identify.ID)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })()
	if err := ask(s); err != nil || Name(seen) != "tcp" {
		return seen, err
	}
	if own := t.socket(seen); own != nil {
		return WithHost(own, seen), nil
	}
	return nil, errors.New("no UDP socket has that IP version")
}

// Reserve asks a connected peer to relay for this one. Call Start first.
func (t *Traversal) Reserve(ctx context.Context, at peer.ID) error {
	_, err := client.Reserve(network.WithNoDial(ctx, "linked"), t.host.Host, peer.AddrInfo{ID: at})
	return err
}

// Punch makes a direct connection to p with the help of a relay, and hands it to use.
// Both ends keep their circuit until use returns. Call Start first.
func (t *Traversal) Punch(ctx context.Context, p, via peer.ID, use func(network.Conn) error) error {
	nw := t.host.Network().(*swarm.Swarm)
	direct := make(chan network.Conn, 1)
	watch := &network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		if c.RemotePeer() == p && Direct(c.RemoteMultiaddr()) {
			select {
			case direct <- c:
			default:
			}
		}
	}}
	nw.Notify(watch)
	defer nw.StopNotify(watch)

	timed, cancel := context.WithTimeout(ctx, punchTimeout)
	defer cancel()
	nw.Backoff().Clear(p)
	nw.Peerstore().ClearAddrs(p)
	nw.Peerstore().AddAddr(p, multiaddr.StringCast("/p2p/"+via.String()+"/p2p-circuit"), peerstore.TempAddrTTL)
	circuit, err := nw.DialPeer(timed, p)
	if failed, ok := errors.AsType[*swarm.DialError](err); ok && len(failed.DialErrors) > 0 {
		err = failed.DialErrors[0].Cause
	}
	if err != nil {
		return fmt.Errorf("no circuit through %s: %s", via, wire.Text(err.Error()))
	}
	if Direct(circuit.RemoteMultiaddr()) {
		return use(circuit)
	}
	defer circuit.Close()
	select {
	case c := <-direct:
		return use(c)
	case <-timed.Done():
		return errors.New("no hole could be punched (a NAT changes ports, or a firewall blocks UDP)")
	}
}

// HasCircuit reports whether a hole is being punched to p.
func (h *Host) HasCircuit(p peer.ID) bool {
	return slices.ContainsFunc(h.Network().ConnsToPeer(p), func(c network.Conn) bool { return Name(c.RemoteMultiaddr()) == "relay" })
}

// holeGuard turns away whoever reaches a socket that was opened only for punching,
// unless a hole is being punched to that very peer.
type holeGuard struct{ *Traversal }

func (g holeGuard) InterceptSecured(dir network.Direction, p peer.ID, c network.ConnMultiaddrs) bool {
	_, hole := g.holes.Load(c.LocalMultiaddr().String())
	return dir != network.DirInbound || !hole || g.host.HasCircuit(p)
}

func (holeGuard) InterceptPeerDial(peer.ID) bool                      { return true }
func (holeGuard) InterceptAddrDial(peer.ID, multiaddr.Multiaddr) bool { return true }
func (holeGuard) InterceptAccept(network.ConnMultiaddrs) bool         { return true }
func (holeGuard) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) {
	return true, 0
}
