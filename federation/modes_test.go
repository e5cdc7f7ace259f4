package federation

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/nettest"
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
	const n = 70_000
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
	const n, rounds = 100_000, 30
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

func (p *testPeer) add(t *testing.T, change float32, samples int64, opts ...Option) Result {
	t.Helper()
	r, err := p.job.Average(nettest.Context(t), vector(floats(p.job.Model())[0]+change), samples, opts...)
	if err != nil {
		t.Error(err)
	}
	return r
}

func (p *testPeer) awaitRound(t *testing.T, hash string) {
	t.Helper()
	nettest.Eventually(t, "the round is stored", func() bool { return Jobs(p.Node)[0].Hash == hash })
}

func TestAsynchronousRoundsDiscountAndDropStaleUpdates(t *testing.T) {
	peers := network(t, 4, nettest.Ring(4))
	join(t, peers, Config{Name: "j", Peers: 4, Buffer: 2, MaxStaleness: new(3)}, vector(0))
	var r Result
	pair := func(a, b *testPeer, change float32, samples int64) (second Result) {
		each([]*testPeer{a, b}, func(i int, p *testPeer) {
			if i == 0 {
				r = p.add(t, 1, 1)
			} else {
				second = p.add(t, change, samples)
			}
		})
		return second
	}
	for range 3 {
		pair(peers[0], peers[1], 1, 1)
	}
	slow := pair(peers[0], peers[2], 8, 3)
	near(t, "the model", floats(r.Model)[0], 3+(1*1+3*8/math.Sqrt(1+3))/4, 0)
	if !slow.Included || slow.Hash != r.Hash || !slices.Contains(r.Bases, Base{peers[2].ID(), 0, 3, 1}) || !slices.Contains(r.Bases, Base{peers[0].ID(), 3, 1, 1}) {
		t.Fatalf("the slow trainer got %+v", slow)
	}
	peers[3].awaitRound(t, r.Hash)
	if late := peers[3].add(t, 100, 1); late.Included || !late.Stale || late.Hash != r.Hash {
		t.Fatalf("an update of 4 rounds ago got %+v", late)
	}
	peers[3].awaitLog(t, "too stale")
	if over := peers[1].add(t, 1, 1, Until(4)); over.Included || over.Stale || over.Hash != r.Hash {
		t.Fatalf("an update for rounds up to 4 got %+v", over)
	}
}

func TestNoUpdateIsLostOrCountedTwiceWhenCallsAreCutShort(t *testing.T) {
	const updates = 25
	peers := network(t, 3, nettest.Full(3), fast)
	join(t, peers, Config{Name: "j", Peers: 3, Buffer: 1}, vector(0))
	must(t, peers, func(i int, p *testPeer) error {
		rng := rand.New(rand.NewPCG(uint64(i), 0))
		for samples := int64(1); samples <= updates; samples++ {
			for patience := time.Duration(rng.IntN(4000)) * time.Microsecond; ; patience = 2*patience + time.Millisecond {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				r, err := p.job.Average(ctx, vector(1), samples)
				if cancel(); err == nil && r.Included {
					break
				} else if !errors.Is(err, context.DeadlineExceeded) || patience > time.Minute {
					return errors.Join(err, errors.New("not included"))
				}
			}
		}
		return nil
	})
	var history []Manifest
	for _, p := range peers {
		if h, _ := History(nettest.Context(t), p.Node, "j"); len(h) > len(history) {
			history = h
		}
	}
	counted := map[weights.Contributor]int{}
	for _, m := range history {
		for _, c := range m.Contributors {
			if counted[c]++; counted[c] > 1 {
				t.Fatalf("%v is counted again in round %d", c, m.Round)
			}
		}
	}
	if len(counted) != 3*updates {
		t.Fatalf("%d updates were counted, want %d", len(counted), 3*updates)
	}
}

func TestSeveralUpdatesMakeOneContribution(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j", Buffer: 5}, vector(10))
	gateway, first := peers[0].job, peers[0].job.Model()
	followed := background(func() (Result, error) { return peers[1].job.Follow(nettest.Context(t)) })
	if _, err := gateway.AverageAll(nettest.Context(t), []Update{{Model: vector(12), Samples: 1, Count: 5}}); err != nil {
		t.Fatal(err)
	}
	if r, err := followed(); err != nil || r.Round != 1 || floats(r.Model)[0] != 12 {
		t.Fatalf("Follow gave %+v, %v", r, err)
	}
	updates := []Update{{Model: vector(14), Samples: 1, Count: 2}, {Model: vector(16), Samples: 3, Count: 3, Round: 1}}
	_, err := gateway.AverageAll(nettest.Context(t), updates)
	wantText(t, err, "round 0", "Base")
	wantText(t, gateway.Check(vector(float32(math.NaN()))), `"w"`, "NaN")
	updates[0].Base = first
	r, err := gateway.AverageAll(nettest.Context(t), updates)
	if err != nil || len(r.Bases) != 2 || r.Samples != 4 {
		t.Fatalf("got %+v, %v", r, err)
	}
	near(t, "the model", floats(r.Model)[0], 12+(1*4/math.Sqrt2+3*4)/4, 1e-6)
}

// trainInTurn trains until the job's last round, and lists the rounds that it trained for.
func (p *testPeer) trainInTurn(ctx context.Context, last int) (trained []int, err error) {
	for p.job.Round() < last {
		if train, err := p.job.Turn(ctx); err != nil {
			return nil, err
		} else if train {
			trained = append(trained, p.job.Round()+1)
			if _, err := p.average(ctx); err != nil {
				return nil, err
			}
		}
	}
	return trained, nil
}

func TestOnlySelectedTrainersTrain(t *testing.T) {
	const rounds = 30
	peers := network(t, 5, nettest.Ring(5))
	join(t, peers, Config{Name: "j", Peers: 5, Select: 2, Rounds: rounds}, vector(0))
	trained := make([][]int, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		trained[i], err = p.trainInTurn(nettest.Context(t), rounds)
		return err
	})
	history, _ := History(nettest.Context(t), peers[0].Node, "j")
	for i, p := range peers {
		var counted []int
		for _, m := range history[1:] {
			if len(m.Contributors) != 2 {
				t.Fatalf("round %d has the contributors %v", m.Round, m.Contributors)
			}
			if slices.ContainsFunc(m.Contributors, func(c weights.Contributor) bool { return c.ID == p.ID() }) {
				counted = append(counted, m.Round)
			}
		}
		if len(counted) == 0 || !slices.Equal(counted, trained[i]) || p.job.Manifest().Hash != history[rounds].Hash {
			t.Fatalf("peer %d trained for rounds %v and was counted in %v", i, trained[i], counted)
		}
	}
}

func TestASelectedTrainerThatIsGoneOrIdleIsReplaced(t *testing.T) {
	for _, fault := range []string{"gone", "idle"} {
		t.Run(fault, func(t *testing.T) {
			peers := network(t, 4, nettest.Full(4), fast)
			cfg := Config{Name: "j", Peers: 4, Select: 1, Rounds: 1}
			if fault == "idle" {
				cfg.Wait = quick.Stall
			}
			join(t, peers, cfg, vector(0))
			var selected []peer.ID
			nettest.Eventually(t, "all derive one selection", func() bool {
				selected = peers[0].job.Status().Selected
				return len(selected) == 1 && !slices.ContainsFunc(peers, func(p *testPeer) bool { return !slices.Equal(p.job.Status().Selected, selected) })
			})
			at := slices.IndexFunc(peers, func(p *testPeer) bool { return p.ID() == selected[0] })
			rest := slices.Delete(slices.Clone(peers), at, at+1)
			if fault == "gone" {
				for _, p := range rest {
					_ = peers[at].Disconnect(nettest.Context(t), p.ID())
				}
			}
			must(t, rest, func(_ int, p *testPeer) error {
				_, err := p.trainInTurn(nettest.Context(t), 1)
				return err
			})
			if c := rest[0].job.Manifest().Contributors; len(c) != 1 || c[0].ID == selected[0] {
				t.Fatalf("the contributors are %v", c)
			}
		})
	}
}

func TestSingleCallsFollowTheModelThatTheyLastGot(t *testing.T) {
	peers := network(t, 3, nettest.Full(3))
	call := func(cfg Config, p *testPeer, value float32) Result {
		r, err := Average(nettest.Context(t), p.Node, cfg, nil, vector(value), 1)
		if err != nil {
			t.Error(err)
		}
		return r
	}
	for range 5 {
		results := make([]Result, len(peers))
		each(peers, func(i int, p *testPeer) { results[i] = call(Config{Name: "one", Peers: 3, Select: 1}, p, float32(i)) })
		for i, r := range results {
			if r.Hash != results[0].Hash || r.Round != results[0].Round || r.Included != (floats(r.Model)[0] == float32(i)) {
				t.Fatalf("peer %d got %+v", i, r)
			}
		}
	}

	cfg := Config{Name: "two", Peers: 2, Buffer: 2}
	each(peers[:2], func(_ int, p *testPeer) { call(cfg, p, 1) })
	join(t, peers[2:], cfg, vector(0))
	each([]*testPeer{peers[0], peers[2]}, func(_ int, p *testPeer) {
		if p.job != nil {
			p.add(t, 4, 1)
		} else {
			call(cfg, p, 5)
		}
	})
	each(peers[:2], func(_ int, p *testPeer) {
		// The first peer adds 0 to round 2's 5, and the second 2 to round 1's 1.
		r := call(cfg, p, map[*testPeer]float32{peers[0]: 5, peers[1]: 3}[p])
		if got := floats(r.Model)[0]; math.Abs(float64(got)-(5+2/math.Sqrt2/2)) > 1e-6 {
			t.Errorf("got %v", got)
		}
	})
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
