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

// In virtual time latencies are exact, so a timer on a message's path would show.
func TestOnASimulatedNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const peers, latency = 6, 50 * time.Millisecond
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
		for _, e := range nettest.Line(peers) {
			nettest.Connect(t, nodes[e[0]], nodes[e[1]])
		}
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
