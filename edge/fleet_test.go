package edge

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const fleetWidth = 16

func fleetUpdate(i int) (m *weights.Model, samples int64, values []float64) {
	random := rand.New(rand.NewPCG(1, uint64(i)))
	singles, doubles := make([]float32, fleetWidth), make([]float64, fleetWidth)
	for at := range fleetWidth {
		// The first positions share a sign and a size, so that errors add up there.
		scale := math.Pow(10, float64(at-8))
		singles[at] = float32(scale * (1 + float64(at)*random.NormFloat64()/4))
		doubles[at] = scale * (1 + float64(at)*random.NormFloat64()/4)
		values = append(values, float64(singles[at]))
	}
	return &weights.Model{Tensors: map[string]weights.Tensor{
		"single": weights.Of(singles), "double": weights.Of(doubles), "steps": weights.Of([]int64{1<<53 + int64(i)}),
	}}, 1 + random.Int64N(1000), append(values, doubles...)
}

func TestTenThousandDevicesInTwoTiersGiveTheExactMean(t *testing.T) {
	const total = 10_000
	// Three gateways reach one another only through the fourth.
	nodes := nettest.Network(t, 4, nettest.Star(4), node.Config{})
	sizes := []int{1000, 2000, 3000, 4000}
	initial, _, _ := fleetUpdate(-1)
	var gateways []*running
	var devices []*sim
	for i, n := range nodes {
		g := start(t, n, Config{Job: federation.Config{Peers: 4, Rounds: 1}, MinDevices: total, Liveness: 10 * nettest.Timeout}, initial)
		gateways = append(gateways, g)
		for range sizes[i] {
			devices = append(devices, g.device(fmt.Sprint("device-", len(devices))))
		}
	}
	each := func(do func(i int, d *sim)) {
		var workers sync.WaitGroup
		for first := range 8 {
			workers.Go(func() {
				for i := first; i < total && !t.Failed(); i += 8 {
					do(i, devices[i])
				}
			})
		}
		workers.Wait()
	}

	each(func(_ int, d *sim) { d.ask(0) })
	for i, g := range gateways {
		nettest.Eventually(t, "every device is selected", func() bool { return g.Status().Training == sizes[i] })
	}
	// One device of each gateway fetches the task for all, which saves a third of the requests.
	tasks := map[*running]task{}
	for _, d := range devices {
		if _, ok := tasks[d.running]; !ok {
			tasks[d.running] = d.on(0).task
		}
		d.task = tasks[d.running]
	}
	each(func(i int, d *sim) {
		update, samples, _ := fleetUpdate(i)
		if a := d.put(samples, encode(update)); a.status != http.StatusOK || a.Repeated {
			t.Errorf("device %d: %d %s", i, a.status, a.body)
		}
		if i%10 == 9 {
			if a := d.put(samples, encode(update)); !a.Repeated {
				t.Errorf("device %d, repeating: %d %s", i, a.status, a.body)
			}
		}
	})

	// The reference is summed without rounding, so all of the error is the gateways'.
	sums, largest := make([]big.Float, 2*fleetWidth), make([]float64, 2*fleetWidth)
	var samples int64
	for i := range total {
		_, n, values := fleetUpdate(i)
		samples += n
		for at, v := range values {
			term := big.NewFloat(v).SetPrec(256)
			sums[at].Add(&sums[at], term.Mul(term, big.NewFloat(float64(n))))
			largest[at] = max(largest[at], math.Abs(v))
		}
	}
	result := gateways[0].last()
	for _, g := range gateways {
		if other := g.last(); other.Model.Hash() != result.Hash {
			t.Errorf("the gateways hold different models")
		}
	}
	updates := 0
	for _, base := range result.Bases {
		updates += base.Updates
	}
	if result.Samples != samples || updates != total || len(result.Contributors) != 4 {
		t.Errorf("the manifest has %d samples in %d updates from %d gateways, want %d, %d and 4", result.Samples, updates, len(result.Contributors), samples, total)
	}
	if steps := must(weights.Values[int64](result.Model.Tensors["steps"]))[0]; steps != 1<<53+total-1 {
		t.Errorf("the counter is %d, and not the maximum", steps)
	}
	singles, doubles := must(weights.Values[float32](result.Model.Tensors["single"])), must(weights.Values[float64](result.Model.Tensors["double"]))
	relative := func(at int, got float64) float64 {
		want, _ := new(big.Float).Quo(&sums[at], big.NewFloat(float64(samples))).Float64()
		return math.Abs(got-want) / largest[at]
	}
	var single, double float64
	for at := range fleetWidth {
		single, double = max(single, relative(at, float64(singles[at]))), max(double, relative(fleetWidth+at, doubles[at]))
	}
	t.Logf("the largest error is %.2g for F32 and %.2g for F64", single, double)
	if !(single <= 1e-6 && double <= 1e-14) {
		t.Error("the bounds are 1e-6 and 1e-14")
	}
}
