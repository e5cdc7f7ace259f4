package federation

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

func parsed(t *testing.T, text string) strategy.Strategy {
	t.Helper()
	s, err := strategy.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// together runs one round, in which every peer must be counted and get the same bytes.
func together(t *testing.T, peers []*testPeer, update func(i int, p *testPeer) (*weights.Model, int64)) []Result {
	t.Helper()
	results := make([]Result, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		m, samples := update(i, p)
		results[i], err = p.job.Average(nettest.Context(t), m, samples)
		return err
	})
	for i, r := range results {
		if !r.Included || r.Hash != results[0].Hash || r.Model.Hash() != r.Hash {
			t.Fatalf("peer %d: included %v, hash %s, model %s; peer 0 has %s", i, r.Included, r.Hash, r.Model.Hash(), results[0].Hash)
		}
	}
	return results
}

func near(t *testing.T, what string, got float32, want, within float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= within) {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func withStatistics(w *weights.Model, variance float32, batches int64) *weights.Model {
	w.Tensors["bn.running_var"] = weights.Of([]float32{variance})
	w.Tensors["bn.batches"] = weights.Of([]int64{batches})
	w.Tensors["mask"] = weights.Of([]float32{0, float32(math.Inf(-1))})
	return w
}

func checkStatistics(t *testing.T, m *weights.Model, variance float32, batches int64) {
	t.Helper()
	want := withStatistics(vector(), variance, batches)
	for _, name := range []string{"bn.running_var", "bn.batches", "mask"} {
		if !slices.Equal(m.Tensors[name].Data, want.Tensors[name].Data) {
			t.Fatalf("%s is %v, want %v", name, m.Tensors[name].Data, want.Tensors[name].Data)
		}
	}
}

func TestMomentumSkipsBuffersAndReachesLateJoinersAndRestarts(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	onDisk := func(i int, cfg *node.Config, _ *environment) { cfg.Dir = dirs[i] }
	cfg := Config{Name: "j", Strategy: parsed(t, "fedavgm:momentum=0.5")}
	start := withStatistics(filled(40_000, 0), 0.01, 0)
	// Every change is 1, so the momentum is 1, 1.5, 1.75 and so on.
	var want, momentum float64
	advance := func(peers []*testPeer) {
		r := together(t, peers, func(i int, p *testPeer) (*weights.Model, int64) {
			return withStatistics(filled(40_000, floats(p.job.Model())[0]+1), 0.005, int64(i)), 1
		})[0]
		momentum = momentum/2 + 1
		want += momentum
		near(t, "the last weight", floats(r.Model)[39_999], want, 0)
		checkStatistics(t, r.Model, 0.005, int64(len(peers)-1))
	}
	peers := network(t, 3, nettest.Line(3), onDisk)
	join(t, peers[:2], cfg, start)
	advance(peers[:2])
	advance(peers[:2])
	join(t, peers[2:], cfg, start)
	for _, p := range peers[:2] {
		nettest.Eventually(t, "the newcomer is known", func() bool { return p.job.Status().State == Scaling })
	}
	advance(peers)
	each(peers, func(_ int, p *testPeer) { _ = p.Close() })

	peers = network(t, 3, nettest.Line(3), onDisk)
	cfg.MinPeers = 3
	join(t, peers, cfg, start)
	advance(peers)
}

func TestTheMedianIsTakenOverEveryUpdateOnASparseNetwork(t *testing.T) {
	const n = 170_000 // so that each shard has two chunks
	for compress, within := range map[string]float64{"none": 0, "int8": 0.1} {
		t.Run(compress, func(t *testing.T) {
			all := network(t, 6, nettest.Line(6))
			peers := slices.Delete(slices.Clone(all), 2, 3) // that one only carries
			join(t, peers, Config{Name: "j", Peers: 5, Strategy: parsed(t, "median"), Compress: compress}, withStatistics(filled(n, 1), 1, 0))
			updates := make([][]float32, len(peers))
			r := together(t, peers, func(i int, _ *testPeer) (*weights.Model, int64) {
				updates[i] = noise(uint64(i), n)
				return withStatistics(vector(updates[i]...), []float32{0, 0, 0, 0, 8}[i], int64(i)), []int64{1, 1, 1, 1, 4}[i]
			})[0]
			for at, got := range floats(r.Model) {
				var column []float32
				for _, u := range updates {
					column = append(column, u[at])
				}
				slices.Sort(column)
				near(t, "a weight", got, float64(column[2]), within)
			}
			checkStatistics(t, r.Model, 4, 4)
		})
	}
}

func noise(seed uint64, n int) []float32 {
	rng := rand.New(rand.NewPCG(seed, 0))
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return values
}

func TestCompressionFeedsItsErrorBack(t *testing.T) {
	const n, rounds = 140_000, 10 // so that each shard has two chunks
	for compress, c := range map[string]struct{ share, step float64 }{"int8": {0.26, 4.0 / 127}, "bf16": {0.51, 4.0 / 256}} {
		t.Run(compress, func(t *testing.T) {
			peers := network(t, 4, nettest.Ring(4))
			join(t, peers, Config{Name: "j", Peers: 4, Compress: compress}, withStatistics(filled(n, 0), 1, 0))
			changes := [][]float32{noise(0, n), noise(1, n), noise(2, n), noise(3, n)}
			var results []Result
			for range rounds {
				results = together(t, peers, func(i int, p *testPeer) (*weights.Model, int64) {
					m := p.job.Model()
					for at, w := 0, floats(m); at < n; at++ {
						w[at] += changes[i][at]
					}
					return withStatistics(m, 1e-7, 7), int64(1 + i)
				})
			}
			// The same change is rounded the same way each time, so without feedback the
			// error would grow with the rounds.
			for at, got := range floats(results[0].Model) {
				var want float64
				for i, change := range changes {
					want += rounds * float64(change[at]) * float64(1+i) / 10
				}
				near(t, "a weight", got, want, 2*c.step)
			}
			checkStatistics(t, results[0].Model, 1e-7, 7)
			var sent int64
			for _, r := range results {
				sent += r.Sent
			}
			if share := float64(sent) / (6 * 4 * n); share > c.share || share < 0.25 {
				t.Fatalf("a round moved %.3f of the bytes of a plain one", share)
			}
			if costs := Costs(peers[0].Node, "j"); len(costs) != rounds || costs[rounds-1].Round != rounds || costs[rounds-1].Sent < results[0].Sent {
				t.Fatalf("the costs are %+v", costs)
			}
		})
	}
}

func TestARoundWithNoEarlierModelCompressesTheWeightsAndTakesNoStep(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	cfg := Config{Name: "j", Compress: "int8", Strategy: parsed(t, "fedadam")}
	must(t, peers, func(i int, p *testPeer) error {
		r, err := Average(nettest.Context(t), p.Node, cfg, nil, withStatistics(vector(float32(1+2*i), 2), 0.5, 1), 1)
		if err == nil && (math.Abs(float64(floats(r.Model)[0])-2) > 0.03 || !math.IsInf(float64(mustValues(r.Model, "mask")[1]), -1)) {
			t.Errorf("peer %d got %v", i, floats(r.Model))
		}
		return err
	})
}

func mustValues(m *weights.Model, name string) []float32 {
	values, _ := weights.Values[float32](m.Tensors[name])
	return values
}

// constant is a user's strategy that sets every weight.
type constant float64

func (constant) Name() string { return "constant" }
func (constant) Slots() int   { return 0 }
func (c constant) Step(_ int, model, _ []float64, _ [][]float64) {
	for i := range model {
		model[i] = float64(c)
	}
}

type nameOnly struct{}

func (nameOnly) Name() string { return "mine" }

type poisonous struct{ nameOnly }

func (poisonous) Combine([]float64) float64 { return math.NaN() }

func TestAUsersStrategyStaysFiniteOrIsTold(t *testing.T) {
	p := startPeer(t, 0, node.Config{})
	run := func(name string, s strategy.Strategy) (Result, error) {
		return Average(nettest.Context(t), p.Node, Config{Name: name, Peers: 1, Strategy: s}, vector(0), vector(1), 1)
	}
	if r, err := run("huge", constant(1e300)); err != nil || floats(r.Model)[0] != math.MaxFloat32 {
		t.Fatalf("got %+v, %v", r, err)
	}
	_, err := run("step", constant(math.NaN()))
	wantText(t, err, `strategy "constant" computed NaN`)
	_, err = run("combine", poisonous{})
	wantText(t, err, `strategy "mine" computed NaN`)
}

func TestAStrategyThatDiffersBetweenPeersIsNamedAndTheyStillAgree(t *testing.T) {
	peers := network(t, 2, nettest.Full(2), fast)
	hashes := make([]string, 2)
	must(t, peers, func(i int, p *testPeer) error {
		r, err := Average(nettest.Context(t), p.Node, Config{Name: "j", Strategy: constant(i)}, vector(0), vector(1), 1)
		hashes[i] = r.Hash
		return err
	})
	if peers[0].awaitLog(t, "must give the same bits"); hashes[0] != hashes[1] {
		t.Fatal(hashes)
	}
}

func TestModesThatCannotWorkOrDifferAreRefused(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	start := withStatistics(vector(0), 1, 0)
	join(t, peers[:1], Config{Name: "j", Peers: 1, Compress: "int8"}, start)
	nettest.Eventually(t, "the job is known", func() bool { return len(Jobs(peers[1].Node)) > 0 && len(Jobs(peers[1].Node)[0].Holders) > 0 })
	for text, cfg := range map[string]Config{
		"none, bf16 or int8":                   {Compress: "zip"},
		"only one of them":                     {Buffer: 2, Select: 2},
		"set buffer too":                       {MaxStaleness: new(1)},
		"signatures":                           {Strategy: nameOnly{}},
		"malformed pattern":                    {Buffers: []string{"["}},
		`"compress" is "none" here but "int8"`: {},
		`"strategy" is "median" here`:          {Compress: "int8", Strategy: parsed(t, "median")},
		`takes in tensor "w" here`:             {Compress: "int8", Buffers: []string{"w", "bn.*"}},
	} {
		cfg.Name = "j"
		_, err := Join(nettest.Context(t), peers[1].Node, cfg, start)
		wantText(t, err, text)
	}
}

type impostor struct{ constant }

func (impostor) Name() string { return "FedAdam" }

func TestARestartNeverPutsABuiltInStrategyInPlaceOfAUsers(t *testing.T) {
	dirs := inDirs([]string{t.TempDir()})
	p := startPeer(t, 0, node.Config{}, dirs)
	if _, err := Average(nettest.Context(t), p.Node, Config{Name: "j", Peers: 1, Strategy: impostor{}}, vector(0), vector(1), 1); err != nil {
		t.Fatal(err)
	}
	_ = p.Close()
	p = startPeer(t, 0, node.Config{}, dirs)
	if p.awaitLog(t, "is not built in"); Jobs(p.Node)[0].Trainer {
		t.Fatal("the peer trains with another strategy")
	}
}
