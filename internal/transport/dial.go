package transport

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/multiformats/go-multistream"

	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// DialError is a failed dial, with a reason for each address.
type DialError struct{ failures []swarm.TransportError }

func (e *DialError) Error() string {
	if len(e.failures) == 0 {
		return "it has no address that can be dialed from here"
	}
	reasons := make([]string, len(e.failures))
	for i, f := range e.failures {
		reasons[i] = fmt.Sprintf("%s: %s", f.Address, reason(f.Cause))
		if errors.Is(f.Cause, errno.ConnRefused) && manet.IsIPLoopback(f.Address) {
			reasons[i] += ". " + loopbackAdvice
		}
	}
	slices.Sort(reasons)
	return strings.Join(reasons, "; ")
}

func (e *DialError) Unwrap() []error {
	causes := make([]error, len(e.failures))
	for i, f := range e.failures {
		causes[i] = f.Cause
	}
	return causes
}

// Placeholder stands for whoever answers at an address that came without an ID. It
// is the hash of no key, so the dial fails, and its error says who is there.
func Placeholder(addr multiaddr.Multiaddr) peer.ID {
	sum := sha256.Sum256(addr.Bytes())
	return peer.ID("\x12\x20" + string(sum[:]))
}

// Found returns the peer that answered in place of the one dialed, if any did.
func (e *DialError) Found() (peer.ID, bool) {
	other, ok := errors.AsType[sec.ErrPeerIDMismatch](e)
	return other.Actual, ok
}

const loopbackAdvice = "Such an address works on one machine only: if the peer is on another, start it with `listen` /ip4/0.0.0.0/tcp/4001, " +
	"and use the address that it prints then"

// lookupBesideProxy is how long names may take where a proxy offers a way without them.
// A site behind one often has no name server that answers.
const lookupBesideProxy = time.Second

var errNoHost = errors.New("that stands for every interface; name the machine's own address")

func reason(err error) string {
	if other, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return fmt.Sprintf("the peer there is %s; use the address that it prints", other.Actual)
	}
	if proxy, ok := errors.AsType[*ProxyError](err); ok {
		return proxy.Error()
	}
	if web, ok := errors.AsType[*WebError](err); ok {
		return web.Error()
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot look the name up: " + wire.Text(dns.Err)
	}
	timeout, ok := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, swarm.ErrDialToSelf):
		return "this peer itself listens there"
	case errors.Is(err, swarm.ErrNoTransport):
		return "only TCP, QUIC and WebSocket addresses can be dialed"
	case errors.Is(err, errno.ConnRefused):
		return "connection refused (no peer listens there)"
	case strings.Contains(err.Error(), "negotiate security protocol"):
		return "the port is open, but no peer answers on it"
	case ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		return "no answer (the peer is down, or a firewall or NAT is in the way)"
	}
	for next := err; next != nil; next = errors.Unwrap(next) {
		err = next
	}
	return wire.Text(err.Error())
}

// resolve looks names up. libp2p would do so too, but keeps its failures to itself.
// Those of WebSocket stay names.
func resolve(ctx context.Context, addrs []multiaddr.Multiaddr) (found []multiaddr.Multiaddr, failed *DialError) {
	if slices.ContainsFunc(addrs, func(a multiaddr.Multiaddr) bool { proxy, _ := Proxy(a); return proxy != nil }) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookupBesideProxy)
		defer cancel()
	}
	each, errs := make([][]multiaddr.Multiaddr, len(addrs)), make([]error, len(addrs))
	var lookups sync.WaitGroup
	for i, addr := range addrs {
		switch {
		case !Direct(addr):
			errs[i] = swarm.ErrNoTransport
		case manet.IsIPUnspecified(addr):
			errs[i] = errNoHost
		case Name(addr) == "websocket" || !madns.Matches(addr):
			each[i] = addrs[i : i+1]
		default:
			lookups.Go(func() {
				if each[i], errs[i] = madns.Resolve(ctx, addr); errs[i] == nil && len(each[i]) == 0 {
					errs[i] = &net.DNSError{Err: "it has no address of that IP version"}
				}
			})
		}
	}
	lookups.Wait()
	failed = new(DialError)
	for i, err := range errs {
		if err != nil {
			failed.failures = append(failed.failures, swarm.TransportError{Address: addrs[i], Cause: err})
		}
	}
	return slices.Concat(each...), failed
}

// Dial returns a direct connection to p, by the given addresses and no others.
func (h *Host) Dial(ctx context.Context, p peer.AddrInfo) (network.Conn, error) {
	addrs, failed := resolve(ctx, p.Addrs)
	if len(addrs) == 0 {
		return nil, failed
	}
	h.Peerstore().ClearAddrs(p.ID)
	h.Peerstore().AddAddrs(p.ID, addrs, peerstore.TempAddrTTL)
	h.Network().(*swarm.Swarm).Backoff().Clear(p.ID) // the caller has a shorter one
	// With network.WithForceDirectDial, libp2p can panic if the host closes meanwhile.
	conn, err := h.Network().DialPeer(ctx, p.ID)
	if err == nil && !Direct(conn.RemoteMultiaddr()) {
		return nil, errors.New("a hole is being punched to it; try again in a moment")
	}
	if each, ok := errors.AsType[*swarm.DialError](err); ok {
		failed.failures = append(failed.failures, each.DialErrors...)
		return nil, failed
	}
	return conn, err
}

// Visit runs talk on a stream of a connection of its own, which the rest of the host
// never sees. So p may be a neighbor already, or have this host's identity.
func (h *Host) Visit(ctx context.Context, p peer.AddrInfo, id protocol.ID, talk func(io.ReadWriter) error) error {
	addrs, failed := resolve(ctx, p.Addrs)
	for _, addr := range addrs {
		err := h.visit(ctx, addr, p.ID, id, talk)
		if err == nil {
			return nil
		}
		failed.failures = append(failed.failures, swarm.TransportError{Address: addr, Cause: err})
	}
	return failed
}

func (h *Host) visit(ctx context.Context, addr multiaddr.Multiaddr, p peer.ID, id protocol.ID, talk func(io.ReadWriter) error) error {
	t := h.Network().(*swarm.Swarm).TransportForDialing(addr)
	if t == nil {
		return swarm.ErrNoTransport
	}
	conn, err := t.Dial(ctx, addr, p)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	s, err := conn.OpenStream(ctx)
	if err != nil {
		return err
	}
	return talk(multistream.NewMSSelect(s, id))
}
