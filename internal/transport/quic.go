package transport

import (
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
)

// quicDelay is how long TCP has before QUIC is tried beside it.
const quicDelay = 2 * time.Second

func (h *Host) newQUIC(key crypto.PrivKey, sockets *quicreuse.ConnManager, resources network.ResourceManager) (transport.Transport, error) {
	tune(sockets.ClientConfig())
	// libp2p has no option for the accepting side. A test fails if this stops working.
	if server := reflect.ValueOf(sockets).Elem().FieldByName("serverConfig"); server.IsValid() && server.Type() == reflect.TypeFor[*quic.Config]() {
		tune((*quic.Config)(server.UnsafePointer()))
	}
	return libp2pquic.NewTransport(key, sockets, nil, holeGuard{h.Traversal}, resources)
}

// tune gives QUIC the flow control that yamux has. By default a connection's streams
// share one window, and a few that nobody reads yet stop all the others.
func tune(c *quic.Config) {
	c.MaxIncomingStreams = maxPeerStreams
	c.InitialStreamReceiveWindow, c.MaxStreamReceiveWindow = 256<<10, streamWindow
	c.InitialConnectionReceiveWindow, c.MaxConnectionReceiveWindow = maxPeerStreams*streamWindow, maxPeerStreams*streamWindow
	c.MaxIncomingUniStreams, c.EnableDatagrams = -1, false
}

// preferTCP ranks a peer's addresses. TCP moves weights more than twice as fast.
func preferTCP(addrs []multiaddr.Multiaddr) []network.AddrDelay {
	isQUIC := func(a multiaddr.Multiaddr) bool { return Name(a) == "quic" }
	ranked := swarm.DefaultDialRanker(slices.DeleteFunc(slices.Clone(addrs), isQUIC))
	for _, a := range addrs {
		if isQUIC(a) {
			ranked = append(ranked, network.AddrDelay{Addr: a, Delay: quicDelay})
		}
	}
	return ranked
}
