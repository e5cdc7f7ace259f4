package federation

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		childMain()
	}
	goleak.VerifyTestMain(m)
}

// quick keeps the tests of time-outs short. The others use the default timing.
var quick = round.Timing{Beat: 200 * time.Millisecond, Stall: 2 * time.Second}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

type testPeer struct {
	*node.Node
	log *logBuffer
	job *Job
}

type environment = service.Environment

type tweak func(i int, cfg *node.Config, env *environment)

func fast(_ int, _ *node.Config, env *environment) { env.Timing = quick }

func startPeer(t *testing.T, i int, cfg node.Config, tweaks ...tweak) *testPeer {
	t.Helper()
	p := &testPeer{log: &logBuffer{}}
	logger := zerolog.New(p.log).Level(zerolog.InfoLevel).With().Timestamp().Logger()
	cfg.Logger = &logger
	env := service.Default(nil)
	env.Open = func(ctx context.Context, to peer.ID, name string) (node.Stream, error) {
		return p.OpenStream(ctx, to, name)
	}
	for _, change := range tweaks {
		change(i, &cfg, &env)
	}
	p.Node = nettest.Start(t, cfg)
	if _, err := service.Attach(p.Node, env); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("peer %d, %s: %+v\n%s", i, p.ID(), Jobs(p.Node), p.log)
		}
	})
	return p
}

// network starts static peers, and returns once all see that all serve federation.
func network(t *testing.T, n int, edges []nettest.Edge, tweaks ...tweak) []*testPeer {
	t.Helper()
	peers := make([]*testPeer, n)
	for i := range peers {
		peers[i] = startPeer(t, i, node.Config{Static: true}, tweaks...)
	}
	for _, e := range edges {
		nettest.Connect(t, peers[e[0]].Node, peers[e[1]].Node)
	}
	if len(edges) > 0 {
		converge(t, peers, len(edges))
	}
	// Closed one by one, each would wait for the others to catch up.
	t.Cleanup(func() { each(peers, func(_ int, p *testPeer) { _ = p.Close() }) })
	return peers
}

func converge(t *testing.T, peers []*testPeer, links int) {
	t.Helper()
	nodes := make([]*node.Node, len(peers))
	for i, p := range peers {
		nodes[i] = p.Node
	}
	nettest.Converge(t, nodes, links)
	for _, p := range peers {
		nettest.Eventually(t, "all serve federation", func() bool {
			return !slices.ContainsFunc(p.Members(), func(m node.Member) bool { return !slices.Contains(m.Commands, service.JobCommand) })
		})
	}
}

func each(peers []*testPeer, do func(int, *testPeer)) {
	var wg sync.WaitGroup
	for i, p := range peers {
		wg.Go(func() { do(i, p) })
	}
	wg.Wait()
}

func must(t *testing.T, peers []*testPeer, do func(int, *testPeer) error) {
	t.Helper()
	each(peers, func(i int, p *testPeer) {
		if err := do(i, p); err != nil {
			t.Errorf("peer %d: %v", i, err)
		}
	})
	if t.Failed() {
		t.FailNow()
	}
}

func join(t *testing.T, peers []*testPeer, cfg Config, initial *weights.Model) {
	t.Helper()
	must(t, peers, func(_ int, p *testPeer) (err error) {
		p.job, err = Join(nettest.Context(t), p.Node, cfg, initial)
		return err
	})
}

func model(tensors map[string]weights.Tensor) *weights.Model { return &weights.Model{Tensors: tensors} }

func vector(values ...float32) *weights.Model {
	return model(map[string]weights.Tensor{"w": weights.Of(values)})
}

func filled(n int, v float32) *weights.Model { return vector(slices.Repeat([]float32{v}, n)...) }

func floats(m *weights.Model) []float32 {
	values, _ := weights.Values[float32](m.Tensors["w"])
	return values
}

// mark is a peer's update, and its sample count, wherever the values do not matter
// but must be recomputed from a manifest.
func mark(id peer.ID) int64 { return 1 + int64(id[len(id)-1]) }

func (p *testPeer) average(ctx context.Context) (Result, error) {
	r, err := p.job.Average(ctx, filled(len(floats(p.job.Model())), float32(mark(p.ID()))), mark(p.ID()))
	if err == nil {
		err = exact(r)
	}
	return r, err
}

// exact checks a result of marks against its own manifest.
func exact(r Result) error {
	var sum, samples float64
	for _, c := range r.Contributors {
		sum, samples = sum+float64(mark(c.ID)*c.Samples), samples+float64(c.Samples)
	}
	for i, v := range floats(r.Model) {
		if d := float64(v) - sum/samples; !(d < 256e-6 && d > -256e-6) {
			return fmt.Errorf("round %d: element %d is %v, want %v", r.Round, i, v, sum/samples)
		}
	}
	if got := r.Model.Hash(); got != r.Hash {
		return fmt.Errorf("round %d: the model's hash is %s and its manifest says %s", r.Round, got, r.Hash)
	}
	return nil
}

// step runs one round of marks, in which all these peers must be counted.
func step(t *testing.T, peers []*testPeer) Result {
	t.Helper()
	results := make([]Result, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		results[i], err = p.average(nettest.Context(t))
		return err
	})
	for i, r := range results {
		if !r.Included || r.Hash != results[0].Hash || r.Round != results[0].Round {
			t.Fatalf("peer %d: included %v in round %d with hash %s; peer 0 has round %d with %s", i, r.Included, r.Round, r.Hash, results[0].Round, results[0].Hash)
		}
	}
	return results[0]
}

func (p *testPeer) awaitStatus(t *testing.T, state State, waiting string) {
	t.Helper()
	nettest.Eventually(t, fmt.Sprintf("state %s, waiting for %q", state, waiting), func() bool {
		return slices.ContainsFunc(Jobs(p.Node), func(s Status) bool { return s.State == state && strings.Contains(s.Waiting, waiting) })
	})
}

func (p *testPeer) awaitLog(t *testing.T, text string) {
	t.Helper()
	nettest.Eventually(t, "a log line with "+text, func() bool { return strings.Contains(p.log.String(), text) })
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// background runs do, and returns a function that waits for it.
func background[T any](do func() (T, error)) func() (T, error) {
	once := sync.OnceValues(do)
	go once() //nolint:errcheck // the caller gets the result
	return once
}
