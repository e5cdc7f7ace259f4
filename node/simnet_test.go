package node_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/node"
)

// simulate starts static nodes with these links, in virtual time.
func simulate(t *testing.T, peers int, edges []nettest.Edge, latency time.Duration) []*node.Node {
	network := &simnet.Simnet{LatencyFunc: simnet.StaticLatency(latency)}
	line := simnet.LinkSettings{BitsPerSecond: 100 * simlibp2p.OneMbps}
	t.Cleanup(func() { network.Close() })
	nodes := make([]*node.Node, peers)
	for i := range nodes {
		ctx := transport.WithOptions(t.Context(), libp2p.Transport(quic.NewTransport),
			simlibp2p.QUICSimnet(network, simnet.NodeBiDiLinkSettings{Uplink: line, Downlink: line}))
		listen := fmt.Sprintf("/ip4/%s/udp/4001/quic-v1", simnet.IntToPublicIPv4(i))
		nodes[i] = nettest.StartIn(t, ctx, node.Config{Listen: []string{listen}, Open: true, Static: true})
	}
	network.Start()
	for _, e := range edges {
		nettest.Connect(t, nodes[e[0]], nodes[e[1]])
	}
	return nodes
}

// In virtual time latencies are exact, so a timer on a message's path would show.
func TestOnASimulatedNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const peers, latency = 6, 50 * time.Millisecond
		nodes := simulate(t, peers, nettest.Line(peers), latency)
		nettest.Converge(t, nodes, peers-1)

		time.Sleep(time.Minute) // virtual
		events, before := record(nodes[2]), nodes[2].Stats().BytesSent
		time.Sleep(time.Minute)
		if perLink := (nodes[2].Stats().BytesSent - before) / 2 / 60; perLink == 0 || perLink > 32 || len(events.of(node.NeighborDown)) > 0 {
			t.Errorf("an idle link carries %d bytes a second, and saw %v", perLink, events.of(node.NeighborDown))
		}

		start := time.Now()
		_, err := nodes[0].Call(nettest.Context(t), nodes[peers-1].ID(), ping)
		must(t, err)
		if took, wire := time.Since(start), 2*(peers-1)*latency; took < wire || took > wire+10*time.Millisecond {
			t.Errorf("a call took %v, where the links take %v", took, wire)
		}
	})
}

func TestStateTakesOnlyTheLatencyOfItsLinks(t *testing.T) {
	cliques := nettest.Full(7)
	for _, e := range nettest.Full(7) {
		cliques = append(cliques, nettest.Edge{e[0] + 7, e[1] + 7})
	}
	for name, c := range map[string]struct {
		peers, hops int
		edges       []nettest.Edge
		latency     time.Duration
	}{
		"over the one link between two cliques": {14, 3, append(cliques, nettest.Edge{13, 6}), 5 * time.Millisecond},
		"after a handshake of over 5 s":         {2, 1, nettest.Line(2), 1200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// The last link comes once the cliques have their meshes.
				last := c.edges[len(c.edges)-1]
				nodes := simulate(t, c.peers, c.edges[:len(c.edges)-1], c.latency)
				time.Sleep(2 * time.Second) // virtual
				nettest.Connect(t, nodes[last[0]], nodes[last[1]])
				nettest.Converge(t, nodes, len(c.edges))
				time.Sleep(5*c.latency + 4*time.Second)

				far, start := nodes[c.peers/2], time.Now()
				must(t, nodes[0].SetState("k", []byte("v")))
				for changed := far.Changed(); ; changed = far.Changed() {
					if m, _ := member(far, nodes[0].ID()); m.State["k"] != nil {
						break
					}
					receive(t, "a change", changed)
				}
				if took, wire := time.Since(start), time.Duration(c.hops)*c.latency; took > wire+5*time.Millisecond {
					t.Errorf("it took %v, where the links take %v", took, wire)
				}
			})
		})
	}
}
