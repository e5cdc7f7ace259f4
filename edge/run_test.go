package edge

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func pair(t *testing.T) []*node.Node {
	t.Parallel()
	return nettest.Network(t, 2, nettest.Line(2), node.Config{})
}

// trainer joins the job as an ordinary trainer.
func trainer(t *testing.T, n *node.Node, cfg federation.Config) *federation.Job {
	t.Helper()
	cfg.Name = "fleet"
	job, err := federation.Join(nettest.Context(t), n, cfg, vector(0, 0))
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestARepeatedReportCountsOnceEvenAfterItsRound(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{Job: federation.Config{Rounds: 2}, MinDevices: 2})
	d := g.called(2)
	repeat := func() {
		t.Helper()
		if a := d[0].put(1000, encode(vector(99, 99))); a.status != http.StatusOK || !a.Repeated || a.Samples != 0 {
			t.Errorf("a repeat gave %d %s", a.status, a.body)
		}
	}
	d[0].on(0).report(10, 1, 2)
	repeat()
	d[1].on(0).report(30, 3, 4)
	g.await(1)
	repeat()
	wantVector(t, d[0].newest(), 2.5, 3.5)

	old := *d[0]
	d[0].on(1).report(1, 0, 0)
	old.put(10, encode(vector(1, 2))).want(t, http.StatusGone, "stale")
	d[1].on(1).report(1, 2, 4)
	wantVector(t, g.last().Model, 1, 2)
}

func TestDevicesGetTheLastModel(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{Job: federation.Config{Rounds: 1}, Liveness: time.Hour})
	d := g.device("only").on(0)
	d.report(1, 5, 6)
	g.last()
	drained := make(chan error, 1)
	go func() { drained <- g.Drain(nettest.Context(t)) }()
	if !d.ask(0) || !d.task.Finished || d.task.Round != 1 || len(drained) > 0 {
		t.Fatalf("the task is %+v, and Drain has returned %d times", d.task, len(drained))
	}
	d.put(1, encode(vector(0, 0))).want(t, http.StatusGone, "stale")
	wantVector(t, d.newest(), 5, 6)
	if err := <-drained; err != nil {
		t.Error(err)
	}
}

func TestASelectedDeviceThatGoesIsReplaced(t *testing.T) {
	for name, goes := range map[string]func(*sim){
		"in silence":     func(*sim) {},
		"with a goodbye": func(d *sim) { d.do("DELETE", "/v1/task", nil) },
		"with no data":   func(d *sim) { d.put(0, nil) },
		"with NaN":       func(d *sim) { d.put(1, encode(vector(float32(math.NaN()), 0))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := Config{Job: federation.Config{Rounds: 1}, Devices: 1, Liveness: time.Hour}
			if name == "in silence" {
				cfg.Liveness = 2 * time.Second
			}
			g := alone(t, cfg)
			first, spare := g.device("first").on(0), g.device("spare")
			spare.ask(0)
			goes(first)
			spare.on(0)
			first.put(1, encode(vector(9, 9))).want(t, http.StatusConflict, "not_selected")
			spare.report(1, 1, 2)
			wantVector(t, g.last().Model, 1, 2)
		})
	}
}

func TestARoundGoesOnWithoutASlowDeviceAfterTheWait(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{MinDevices: 2, Wait: 500 * time.Millisecond})
	d := g.called(2)
	slow := d[1].on(0)
	d[0].on(0).report(1, 1, 2)
	g.await(1)
	slow.put(1, encode(vector(9, 9))).want(t, http.StatusGone, "stale")
	wantVector(t, slow.newest(), 1, 2)
}

func TestAGatewayWithNoDevicesHoldsUpNoRound(t *testing.T) {
	nodes := pair(t)
	job := federation.Config{Rounds: 3}
	g := start(t, nodes[0], Config{Job: job, Devices: 5}, vector(0, 0))
	ordinary := trainer(t, nodes[1], job)
	for round := range 3 {
		must(ordinary.Average(nettest.Context(t), vector(float32(round), 7), 1))
	}
	wantVector(t, g.last().Model, 2, 7)
}

func TestDevicesAndOrdinaryTrainersAreAveragedTogether(t *testing.T) {
	nodes := pair(t)
	job := federation.Config{Rounds: 1}
	g := start(t, nodes[0], Config{Job: job, MinDevices: 3}, vector(0, 0))
	ordinary := trainer(t, nodes[1], job)
	d := g.called(3)
	d[0].on(0).report(1, 1, 0)
	d[1].on(0).report(1, 2, 0)
	d[2].on(0).do("DELETE", "/v1/task", nil)
	nettest.Eventually(t, "the gateway offers", func() bool { return g.Status().Reports == 0 })
	// The offer is out, so the device is told that its report could not count.
	d[2].put(1, encode(vector(9, 9))).want(t, http.StatusGone, "stale")
	wantVector(t, must(ordinary.Average(nettest.Context(t), vector(6, 8), 2)).Model, 3.75, 4)
	wantVector(t, g.last().Model, 3.75, 4)
}

func TestGatewaysShareTheDevicesOutByAvailability(t *testing.T) {
	nodes := pair(t)
	cfg := Config{Job: federation.Config{Rounds: 3}, Devices: 8, MinDevices: 40}
	big, small := start(t, nodes[0], cfg, vector(0, 0)), start(t, nodes[1], cfg, vector(0, 0))
	many, few := big.called(30), small.called(10)
	ever := map[*sim]bool{}
	for round := range 3 {
		for _, d := range slices.Concat(selected(t, many, round, 6), selected(t, few, round, 2)) {
			d.report(1, 1, 1)
			ever[d] = true
		}
	}
	big.last()
	for _, m := range must(federation.History(nettest.Context(t), nodes[0], "fleet"))[1:] {
		if m.Samples != 8 {
			t.Errorf("round %d has %d devices, want 8", m.Round, m.Samples)
		}
	}
	if len(ever) == 8 {
		t.Error("the same devices were selected every time")
	}
}

func TestALateGatewayNeedsNoModelButMustAgreeOnDevices(t *testing.T) {
	nodes := pair(t)
	first := start(t, nodes[0], Config{Job: federation.Config{Peers: 1}, Devices: 5}, vector(1, 2))
	nettest.Eventually(t, "the first gateway is known", func() bool {
		notes := notesOf(nodes[1].Members(), noteKey("fleet"), nodes[1].ID())
		return len(notes) == 1 && notes[0].Arrival > 0
	})
	_, err := start(t, nodes[1], Config{Devices: 6}, nil).end()
	if !errors.Is(err, federation.ErrMismatch) || !strings.Contains(err.Error(), "6 here but 5 on the gateway "+nodes[0].ID().String()) {
		t.Fatalf("got %v", err)
	}
	second := start(t, nodes[1], Config{Devices: 5}, nil)
	d := second.device("a").on(0)
	wantVector(t, d.newest(), 1, 2)
	d.report(1, 3, 4)
	first.await(1)
	wantVector(t, first.device("b").newest(), 3, 4)
}

func TestAnAsynchronousVersionIsCutAtTheBufferOverAllGateways(t *testing.T) {
	nodes := pair(t)
	cfg := Config{Job: federation.Config{Buffer: 3, Rounds: 2}, MinDevices: 6}
	left, right := start(t, nodes[0], cfg, vector(0, 0)), start(t, nodes[1], cfg, vector(0, 0))
	a, b := left.called(3), right.called(3)
	for _, d := range slices.Concat(a, b) {
		d.on(0)
	}
	a[0].report(1, 1, 0)
	a[1].report(1, 2, 0)
	b[0].report(2, 6, 8)
	left.await(1)
	right.await(1)
	wantVector(t, a[0].newest(), 3.75, 4)

	// Two reports are a version behind, and one is fresh.
	a[2].report(1, 2, 0)
	a[0].on(1).report(2, 4.75, 4)
	if s := left.Status(); s.Versions != 2 || s.Reports != 2 {
		t.Errorf("the gateway holds %+v, want 2 reports on 2 versions", s)
	}
	b[1].report(1, 0, 4)
	result := left.last()
	got := must(weights.Values[float32](result.Model.Tensors["w"]))
	for i, want := range []float64{3.75 + (2/math.Sqrt2+2*1)/4, 4 + (4/math.Sqrt2)/4} {
		if math.Abs(float64(got[i])-want) > 1e-6*want {
			t.Errorf("element %d is %v, want %v", i, got[i], want)
		}
	}
	if len(result.Bases) != 3 || result.Samples != 4 {
		t.Errorf("the manifest has %d samples from %+v", result.Samples, result.Bases)
	}
}

func TestAnAsynchronousJobWithFewerDevicesThanItsBufferGoesOn(t *testing.T) {
	nodes := pair(t)
	cfg := Config{Job: federation.Config{Buffer: 10, Rounds: 2}, MinDevices: 1}
	g := start(t, nodes[0], cfg, vector(0, 0))
	empty := start(t, nodes[1], cfg, vector(0, 0))
	d := g.device("only")
	d.on(0).report(1, 1, 1)
	d.on(1).report(1, 3, 3)
	wantVector(t, empty.last().Model, 3, 3)
}

func TestAReportOutlivesARoundThatWentOnWithoutItsGateway(t *testing.T) {
	t.Parallel()
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	job := federation.Config{Name: "fleet", Peers: 3, Buffer: 2, Rounds: 2}
	g := start(t, nodes[0], Config{Job: job, MinDevices: 3}, vector(0, 0))
	joined := make(chan *federation.Job)
	go func() { joined <- must(federation.Join(nettest.Context(t), nodes[2], job, vector(0, 0))) }()
	one, two := trainer(t, nodes[1], job), <-joined
	d := g.called(3)
	late := d[0].on(0)

	// Holding the ledger keeps the gateway from seeing the offers before they are summed.
	late.report(1, 4, 0)
	g.mu.Lock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		must(two.Average(nettest.Context(t), vector(0, 2), 1))
	}()
	first := must(one.Average(nettest.Context(t), vector(0, 2), 1))
	<-done
	g.mu.Unlock()
	wantVector(t, first.Model, 0, 2)

	result := must(one.Average(nettest.Context(t), vector(0, 2), 1))
	wantVector(t, result.Model, float32(4/math.Sqrt2/2), 2)
	if !g.last().Included {
		t.Error("the gateway was not included")
	}
}

func TestVersionsAreDroppedWhenStaleUnusedOrTooMany(t *testing.T) {
	one := 1
	for name, cfg := range map[string]Config{
		"stale":    {Job: federation.Config{Buffer: 1, MaxStaleness: &one}, MinDevices: 2},
		"too many": {Job: federation.Config{Buffer: 1}, MinDevices: 2, Versions: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := alone(t, cfg)
			d := g.called(2)
			fast, slow := d[0], d[1].on(0)
			fast.on(0).report(1, 1, 1)
			fast.on(1)
			other := g.device("other").on(1)
			slow.do("GET", "/v1/model?version="+slow.task.Version, nil).want(t, http.StatusOK, "")
			fast.report(1, 2, 2)
			fast.on(2)
			slow.do("GET", "/v1/model?version="+slow.task.Version, nil).want(t, http.StatusGone, "stale")
			slow.put(1, encode(vector(9, 9))).want(t, http.StatusGone, "stale")
			if slow.on(2); g.Status().Versions != 2 {
				t.Errorf("the gateway holds %+v, and two versions are in use", g.Status())
			}
			other.do("DELETE", "/v1/task", nil)
			nettest.Eventually(t, "only the newest version is kept", func() bool { return g.Status().Versions == 1 })
		})
	}
}

func TestARestartedGatewayKeepsItsCredentialsAndTakesNoOldReport(t *testing.T) {
	t.Parallel()
	dir, cfg := t.TempDir(), Config{Job: federation.Config{Peers: 1, Buffer: 2, Rounds: 1}, MinDevices: 2}
	n := nettest.Start(t, node.Config{Dir: dir})
	g := start(t, n, cfg, vector(0, 0))
	d := g.called(2)
	d[0].on(0).report(1, 8, 8)
	old := *d[0]
	if err := errors.Join(g.Close(), n.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := g.end(); !errors.Is(err, federation.ErrClosed) {
		t.Errorf("Run ended with %v", err)
	}

	g = start(t, nettest.Start(t, node.Config{Dir: dir}), cfg, nil)
	g.await(0)
	for _, d := range d {
		d.running = g
		d.ask(0)
	}
	old.running = g
	old.put(1, encode(vector(8, 8))).want(t, http.StatusGone, "stale")
	nettest.Eventually(t, "the device is selected again", func() bool { return d[0].ask(1) || d[0].task != old.task })
	d[0].report(1, 1, 2)
	d[1].ask(0)
	d[1].report(1, 3, 4)
	wantVector(t, g.last().Model, 2, 3)
}

func TestATimeOutSaysWhichDevicesAreMissing(t *testing.T) {
	for minimum, want := range map[int]string{0: "devices: none is available", 3: "devices: 0 of 3 have called"} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			_, err := alone(t, Config{Job: federation.Config{Timeout: 2 * time.Second}, MinDevices: minimum}).end()
			if !errors.Is(err, federation.ErrTimeout) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
