package node_test

import (
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// walled is a node that announces the address of a gate, which is shut at first.
// So it has only the links that a test makes, to its side door.
type walled struct {
	*node.Node
	door *node.Node // an earlier run, whose address is the one listened on
	gate *nettest.Proxy
	log  journal
}

func startWalled(t *testing.T, static bool) *walled {
	t.Helper()
	cfg := node.Config{Dir: t.TempDir(), Static: static}
	w := &walled{door: nettest.Start(t, cfg)}
	w.gate = nettest.NewProxy(t, w.door)
	w.gate.Cut()
	cfg.Announce, cfg.Logger = []string{w.gate.Addr().String()}, w.log.logger()
	must(t, w.door.Close())
	w.Node = nettest.Start(t, cfg)
	return w
}

func TestASplitNetworkMendsItself(t *testing.T) {
	t.Parallel()
	// Each joins two halves, and returns the members and the proxies that it adds.
	for name, bridge := range map[string]func(t *testing.T, a, b *walled) ([]*node.Node, []*nettest.Proxy){
		"the peer between dies": func(t *testing.T, a, b *walled) ([]*node.Node, []*nettest.Proxy) {
			between := startWalled(t, true).Node
			return []*node.Node{between}, []*nettest.Proxy{nettest.ConnectVia(t, between, a.door), nettest.ConnectVia(t, between, b.door)}
		},
		"the link between is cut": func(t *testing.T, a, b *walled) ([]*node.Node, []*nettest.Proxy) {
			return nil, []*nettest.Proxy{nettest.ConnectVia(t, a.Node, b.door)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var peers []*walled
			var nodes []*node.Node
			for i := range 4 {
				peers = append(peers, startWalled(t, false))
				nodes = append(nodes, peers[i].Node)
			}
			nettest.Connect(t, nodes[0], peers[1].door)
			nettest.Connect(t, nodes[3], peers[2].door)
			between, proxies := bridge(t, peers[1], peers[2])
			nettest.Converge(t, append(between, nodes...), 2+len(proxies))
			// The two ends have no link to the other half, and know it only by hearsay.
			for _, i := range []int{1, 0} {
				peers[0].log.await(t, "cannot reach", nodes[2+i].ID().String())
				peers[3].log.await(t, "cannot reach", nodes[i].ID().String())
			}

			for _, p := range proxies {
				p.Cut()
			}
			nettest.Converge(t, nodes[:2], 1)
			nettest.Converge(t, nodes[2:], 1)
			// What joined the halves stays dead. No one is told of the open gates.
			for _, p := range peers {
				p.gate.Restore()
			}
			nettest.Converge(t, nodes, 6)
			_, err := nodes[0].Call(nettest.Context(t), nodes[3].ID(), ping)
			must(t, err)
		})
	}
}
