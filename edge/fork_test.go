package edge

import (
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestRunSaysThatRoundsWereLostOnTheWay(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Static: true})
	job := federation.Config{Name: "fleet", Peers: 2, MinPeers: 1, Buffer: 1, Rounds: 4}
	g := start(t, nodes[0], Config{Job: job, MinDevices: 1}, vector(0, 0))
	other := trainer(t, nodes[1], job)
	g.await(0)
	if err := nodes[0].Disconnect(nettest.Context(t), nodes[1].ID()); err != nil {
		t.Fatal(err)
	}
	g.called(1)[0].on(0).report(1, 9, 9)
	g.await(1)
	for range 3 {
		must(other.Average(nettest.Context(t), vector(1, 1), 1))
	}
	nettest.Connect(t, nodes[0], nodes[1])
	g.await(3)
	must(other.Average(nettest.Context(t), vector(2, 2), 1))
	last := g.last()
	if wantVector(t, last.Model, 2, 2); !last.Forked {
		t.Error("the gateway lost round 1, and its result does not say so")
	}
}
