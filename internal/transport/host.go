// Package transport builds the libp2p host that a node runs on: TCP, QUIC and
// WebSocket, their limits, a count of their bytes, and the ways through a NAT or a proxy.
// It leaves admission and liveness to package neighbors.
package transport

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/x/rate"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
)

const (
	// streamWindow bounds what one stream can leave unread in memory.
	streamWindow = 4 << 20
	// firstWindow is where it starts over TCP. Yamux widens a window only if it empties
	// within a few round trips, so on a fast link it stays, and must hold several frames.
	// streamWindow must be it times a power of two: yamux loses credit with each widening, and
	// one by less than double can leave both ends waiting.
	firstWindow = 1 << 20
	// farWindow takes its place from a round trip of far on. Each round has new streams, and
	// would spend several trips on widening them.
	farWindow, far = 2 << 20, 20 * time.Millisecond

	maxConns        = 4096
	maxConnsPerPeer = 8
	maxConnsPerIP   = 256 // a whole site may sit behind one NAT address
	maxStreams      = 1 << 16
	maxPeerStreams  = 1024
	maxPeerMemory   = 512 << 20 // of windows over TCP, which count from 256 KiB and stop growing at half of this
	maxUnnamedConns = 512       // before TLS has said whose they are
	dialTimeout     = 15 * time.Second
	connectTimeout  = 5 * time.Second // as libp2p has for TCP

	userAgent = "p2pnode"
)

// Host is a libp2p host with a count of its bytes.
type Host struct {
	host.Host
	meter
	Traversal *Traversal // nil on a simulated network

	certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error) // see UseCertificate
}

type optionsKey struct{}

// WithOptions makes New use opts in place of TCP. Tests and benchmarks put nodes
// on a simulated network this way. Bytes are then counted on streams.
func WithOptions(ctx context.Context, opts ...libp2p.Option) context.Context {
	return context.WithValue(ctx, optionsKey{}, opts)
}

// New returns a host that does not listen yet.
func New(ctx context.Context, key crypto.PrivKey) (*Host, error) {
	resources, err := newResourceManager()
	if err != nil {
		return nil, err
	}
	h := new(Host)
	opts := []libp2p.Option{
		libp2p.Identity(key),
		libp2p.NoListenAddrs,
		libp2p.DisableRelay(), // Traversal adds it, where it is wanted
		// Addresses travel in announcements, which only members get.
		libp2p.AddrsFactory(func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return nil }),
		libp2p.DisableMetrics(),
		libp2p.DisableIdentifyAddressDiscovery(),
		libp2p.Ping(false),
		libp2p.UserAgent(userAgent),
		libp2p.ResourceManager(resources),
		// Package neighbors closes whatever is not a link, and nothing else may.
		libp2p.ConnectionManager(connmgr.NullConnMgr{}),
		libp2p.SwarmOpts(swarm.WithDialTimeout(dialTimeout), swarm.WithDialTimeoutLocal(dialTimeout), swarm.WithDialRanker(preferTCP)),
		libp2p.UDPBlackHoleSuccessCounter(nil),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
	}
	if custom, ok := ctx.Value(optionsKey{}).([]libp2p.Option); ok {
		opts = append(append(opts, custom...), libp2p.BandwidthReporter(streamMeter{meter: &h.meter}))
	} else {
		h.Traversal, h.quics = &Traversal{host: h}, map[*quic.Conn]struct{}{}
		opts = append(opts,
			libp2p.Security(libp2ptls.ID, func(protocol.ID) (*security, error) { return newSecurity(key) }),
			libp2p.Muxer(yamux.ID, muxer{&h.meter}),
			libp2p.Transport(h.newTCP),
			libp2p.Transport(h.newQUIC),
			libp2p.Transport(h.newWebSocket),
		)
	}
	if h.Host, err = libp2p.New(opts...); err != nil {
		resources.Close()
		return nil, err
	}
	if h.quics != nil {
		h.Network().Notify(&network.NotifyBundle{ConnectedF: h.watchQUIC})
	}
	return h, nil
}

// Close stops the host without waiting for any peer.
func (h *Host) Close() error {
	h.sockets.Range(func(_, s any) bool {
		s.(*Socket).Close()
		return true
	})
	h.Traversal.close()
	return h.Host.Close()
}

func (h *Host) newTCP(u transport.Upgrader, resources network.ResourceManager) (*tcp.TcpTransport, error) {
	u = quietUpgrader{u}
	h.Traversal.upgrader = u
	// With port reuse, two peers could share one port and never know.
	return tcp.NewTCPTransport(meteredUpgrader{u, &h.meter}, resources, nil, tcp.DisableReuseport())
}

// quietUpgrader keeps libp2p from logging an error for a listener that is closed
// before it first waits for a connection.
type quietUpgrader struct{ transport.Upgrader }

func (u quietUpgrader) UpgradeGatedMaListener(t transport.Transport, l transport.GatedMaListener) transport.Listener {
	return &quietListener{Listener: u.Upgrader.UpgradeGatedMaListener(t, l)}
}

type quietListener struct {
	transport.Listener
	closed atomic.Bool
}

func (l *quietListener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

func (l *quietListener) Accept() (transport.CapableConn, error) {
	c, err := l.Listener.Accept()
	if err != nil && l.closed.Load() {
		err = transport.ErrListenerClosed
	}
	return c, err
}

func newYamux(window uint32) network.Multiplexer {
	y := *yamux.DefaultTransport
	y.InitialStreamWindowSize, y.MaxStreamWindowSize = window, streamWindow
	y.MaxMessageSize = maxFrame
	y.AcceptBacklog = maxPeerStreams
	// Yamux would take a slow link for a dead one. Heartbeats judge that.
	y.EnableKeepAlive = false
	y.ConnectionWriteTimeout = time.Hour
	return &y
}

// newResourceManager sets fixed limits. The defaults scale with the machine's
// memory, and would refuse a round's streams on a small one.
func newResourceManager() (network.ResourceManager, error) {
	limit := func(conns, streams int) rcmgr.ResourceLimits {
		return rcmgr.ResourceLimits{Conns: rcmgr.LimitVal(conns), Streams: rcmgr.LimitVal(streams)}
	}
	peer := limit(maxConnsPerPeer, maxPeerStreams)
	peer.Memory = maxPeerMemory
	limits := rcmgr.PartialLimitConfig{
		System:      limit(maxConns, maxStreams),
		Transient:   limit(maxUnnamedConns, maxStreams),
		PeerDefault: peer,
	}.Build(rcmgr.InfiniteLimits)
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithConnRateLimiters(&rate.Limiter{}),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxConnsPerIP}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: maxConnsPerIP}}))
}
