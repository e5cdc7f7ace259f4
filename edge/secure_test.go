package edge

import (
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestAGatewayIsOneTrainerOfASecureJob(t *testing.T) {
	t.Parallel()
	nodes := nettest.Network(t, 4, nettest.Line(4), node.Config{})
	cfg := Config{Job: federation.Config{Secure: true, Rounds: 2}}
	var gateways []*running
	for _, n := range nodes[:3] {
		gateways = append(gateways, start(t, n, cfg, vector(0, 0)))
	}
	gateways[0].await(0)

	// The third gateway has no device until the round waits for a third update.
	devices := []*sim{gateways[0].device("a"), gateways[1].device("b"), gateways[2].device("c")}
	devices[0].on(0).report(1, 4, 0)
	devices[1].on(0).report(1, 0, 8)
	nettest.Eventually(t, "all three have offered", func() bool { return len(federation.Jobs(nodes[0])[0].Offered) == 3 })
	devices[2].on(0).report(2, 2, 2)
	gateways[0].await(1)
	wantVector(t, devices[0].newest(), 2, 3)

	// One that comes late needs no model of its own.
	late := start(t, nodes[3], cfg, nil)
	late.await(1)
	wantVector(t, late.device("d").newest(), 2, 3)
	for _, d := range devices {
		d.on(1).report(1, 5, 5)
	}
	wantVector(t, late.last().Model, 5, 5)
}
