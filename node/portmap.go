package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/p2p/net/nat"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/transport"
)

const (
	// mappingPoll is how often the router's grants, which libp2p renews, are read.
	mappingPoll = 5 * time.Second
	// routerPause is the time between two searches for a router.
	routerPause = time.Minute
)

// mapPorts keeps the listeners' ports forwarded until the node closes, and announces
// them ahead of the node's other addresses.
func (n *Node) mapPorts(listeners, others []multiaddr.Multiaddr) {
	router := n.findRouter()
	if router == nil {
		return
	}
	defer router.Close() // which gives the ports back
	listeners = slices.DeleteFunc(listeners, func(a multiaddr.Multiaddr) bool {
		return manet.IsIPLoopback(a) || a[0].Code() != multiaddr.P_IP4
	})
	var announced []multiaddr.Multiaddr
	for first := true; ; first = false {
		var granted []multiaddr.Multiaddr
		for _, l := range listeners {
			protocol, port := l[1].Protocol().Name, transport.Port(l)
			_ = router.AddMapping(n.ctx, protocol, port) // a refusal shows in the next line
			if outside, ok := router.GetMapping(protocol, port); ok {
				text := fmt.Sprintf("/ip4/%s/%s/%d", outside.Addr().Unmap(), protocol, outside.Port())
				if addr, err := multiaddr.NewMultiaddr(text); err == nil {
					granted = append(granted, append(addr, l[2:]...))
				}
			}
		}
		if first || !slices.EqualFunc(granted, announced, multiaddr.Multiaddr.Equal) {
			announced = granted
			addrs := slices.Concat(granted, others)
			n.setAddrs(addrs)
			n.router.SetAddrs(addrs)
			for _, addr := range n.Addrs()[:len(granted)] {
				n.log.Info().Stringer("addr", addr).Msg("the router forwards a port")
			}
			if len(granted) < len(listeners) && n.ctx.Err() == nil {
				n.log.Warn().Msg("the router has not granted every port; forward them by hand, and use `announce`")
			}
		}
		if !n.pause(mappingPoll) {
			return
		}
	}
}

// findRouter returns nil if the node closes first.
func (n *Node) findRouter() *nat.NAT {
	for first := true; ; first = false {
		ctx, cancel := context.WithTimeout(n.ctx, nat.DiscoveryTimeout)
		router, err := nat.DiscoverNAT(ctx)
		cancel()
		if err == nil {
			return router
		}
		if first && n.ctx.Err() == nil {
			n.log.Warn().Msg("no router answers UPnP or NAT-PMP, and the search goes on; switch one on there, or forward the port by hand and use `announce`")
		}
		if !n.pause(routerPause) {
			return nil
		}
	}
}

// pause reports whether the node is still running after d.
func (n *Node) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-n.ctx.Done():
		return false
	}
}
