package federation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

type numbers = map[string]weights.Tensor

func count(n int64) numbers { return numbers{"n": weights.Of([]int64{n})} }

func countOf(t Total) int64 {
	values, _ := weights.Values[int64](t.Values["n"])
	return values[0]
}

var bothKindsOfSum = [][]SumOption{nil, {EverySite()}}

// sumAll has each peer call one sum, and returns the total, which must be the same for all.
func sumAll(t *testing.T, peers []*testPeer, give func(i int) numbers, opts ...SumOption) Total {
	t.Helper()
	totals := make([]Total, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		totals[i], err = p.job.Sum(nettest.Context(t), give(i), opts...)
		return err
	})
	for i, total := range totals {
		if !total.Included || len(total.Contributors) != len(peers) || !reflect.DeepEqual(total, totals[0]) {
			t.Fatalf("peer %d has a total of %v, and peer 0 one of %v", i, total.Contributors, totals[0].Contributors)
		}
	}
	return totals[0]
}

// countAll is sumAll of 1, 10, 100 and so on.
func countAll(t *testing.T, peers []*testPeer, opts ...SumOption) {
	t.Helper()
	got := countOf(sumAll(t, peers, func(i int) numbers { return count(int64(math.Pow10(i))) }, opts...))
	if want := int64(math.Pow10(len(peers))) / 9; got != want {
		t.Fatalf("got %d, want %d", got, want)
	}
}

func failAll(t *testing.T, peers []*testPeer, want error, text string, call func(i int, j *Job) (Total, error)) {
	t.Helper()
	errs := make([]error, len(peers))
	each(peers, func(i int, p *testPeer) { _, errs[i] = call(i, p.job) })
	for _, err := range errs {
		if wantText(t, err, text); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}

// checkExactSums compares with math/big, before the first round and after the last. The last
// sum is of `wide` numbers, which need wide lanes.
func checkExactSums(t *testing.T, cfg Config, wide int, sites []*testPeer) {
	cfg.Name, cfg.Peers, cfg.Rounds = "j", len(sites), 1
	join(t, sites, cfg, vector(0))
	r := rand.New(rand.NewPCG(1, 2))
	check := func(size, spread int, opts []SumOption) {
		t.Helper()
		xs, ns := make([][]float64, len(sites)), make([][]int64, len(sites))
		wantX, wantN := make([]float64, size), make([]int64, size)
		for at := range size {
			exact := new(big.Float).SetPrec(2200)
			for i := range sites {
				x, n := math.Ldexp(r.NormFloat64(), r.IntN(2*spread)-spread), r.Int64()>>max(3, 62-spread)*int64(1-2*(i%2))
				xs[i], ns[i], wantN[at] = append(xs[i], x), append(ns[i], n), wantN[at]+n
				exact.Add(exact, big.NewFloat(x))
			}
			wantX[at], _ = exact.Float64()
		}
		total := sumAll(t, sites, func(i int) numbers {
			return numbers{
				"x": weights.Of(xs[i], 2, size/2), "n": weights.Of(ns[i]), "none": weights.Of([]float32{}),
				"small": weights.Of([]int8{-128}), "flag": weights.Of([]bool{i > 0}), "half": {DType: weights.BF16, Data: []byte{0, 0x3f}},
			}
		}, opts...)
		n := len(sites)
		for name, want := range (numbers{
			"x": weights.Of(wantX, 2, size/2), "n": weights.Of(wantN), "none": weights.Of([]float64{}), "small": weights.Of([]int64{-128 * int64(n)}),
			"flag": weights.Of([]int64{int64(n - 1)}), "half": {DType: weights.F64, Data: weights.Of([]float64{float64(n) / 2}).Data},
		}) {
			if got := total.Values[name]; got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) || !slices.Equal(got.Data, want.Data) {
				t.Fatalf("%q is not the exact sum of %d numbers within 2^%d", name, size, spread)
			}
		}
	}
	for _, opts := range bothKindsOfSum {
		check(100, 30, opts)
	}
	step(t, sites)
	check(10, 1000, bothKindsOfSum[1])
	check(wide, 1000, nil)
	if got := sites[0].job.Status().Round; got != 1 {
		t.Errorf("the job is at round %d", got)
	}
}

func TestSumsAreExactOnEveryTopology(t *testing.T) {
	t.Parallel()
	t.Run("line", func(t *testing.T) { checkExactSums(t, Config{}, 10, network(t, 3, nettest.Line(3))) })
	t.Run("hub", func(t *testing.T) { checkExactSums(t, Config{}, 10, network(t, 4, nettest.Star(4))[1:]) })
}

func TestASumThatSitesDisagreeOnFailsAtAllAndCounts(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Line(3))
	join(t, peers, Config{Name: "j", Peers: 3}, vector(0))
	for _, opts := range bothKindsOfSum {
		for text, odd := range map[string]numbers{
			`"m" is`:                {"m": weights.Of([]int64{1}), "n": weights.Of([]int64{1})},
			"integers of shape [2]": {"n": weights.Of([]int64{1, 2})},
			"floats of shape [1]":   {"n": weights.Of([]float64{1})},
		} {
			failAll(t, peers, ErrMismatch, text, func(i int, j *Job) (Total, error) {
				return j.Sum(nettest.Context(t), []numbers{count(1), count(1), odd}[i], opts...)
			})
		}
		failAll(t, peers, ErrBadUpdate, `the total of element 0 of "n" is beyond`, func(_ int, j *Job) (Total, error) {
			return j.Sum(nettest.Context(t), count(math.MaxInt64), opts...)
		})
	}
	failAll(t, peers, ErrMismatch, "requires every site on "+peers[1].ID().String(), func(i int, j *Job) (Total, error) {
		return j.Sum(nettest.Context(t), count(1), bothKindsOfSum[i%2]...)
	})
	// These reach no other site, and do not count.
	for text, bad := range map[string]numbers{
		"is NaN":             {"x": weights.Of([]float64{math.NaN()})},
		"1 to 4096 names":    nil,
		"give it as a float": {"n": weights.Of([]uint64{1 << 63})},
		`"n"`:                {"n": {DType: weights.I64, Shape: []int{2}}},
	} {
		failAll(t, peers[:1], ErrBadUpdate, text, func(_ int, j *Job) (Total, error) { return j.Sum(t.Context(), bad) })
	}
	countAll(t, peers)
}

func TestASumGoesOnWithoutASlowSiteWhichStillGetsTheTotal(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3), fast)
	join(t, peers, Config{Name: "j", Peers: 3, Wait: 50 * time.Millisecond}, vector(0))
	slow := peers[2]
	countAll(t, peers[:2])
	if total, err := slow.job.Sum(nettest.Context(t), count(100)); err != nil || total.Included || countOf(total) != 11 {
		t.Fatalf("the slow site got %+v and %v", total, err)
	}

	// A sum of every site waits however long it takes, and can be cut short and made again.
	ctx, cancel := context.WithCancel(t.Context())
	cut := background(func() (Total, error) { return peers[0].job.Sum(ctx, count(7), EverySite()) })
	peers[0].awaitStatus(t, Running, "sum 2 after round 0: it needs 3 sites, and has 1")
	if _, err := peers[0].job.Average(t.Context(), vector(0), 1); !errors.Is(err, ErrBusy) {
		t.Fatalf("Average during a sum gave %v", err)
	}
	cancel()
	_, err := cut()
	wantText(t, err, "context canceled, waiting for", slow.ID().String())
	countAll(t, peers, EverySite())
}

func TestASumWhoseTotalDidNotArriveIsNotCountedTwice(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Line(2))
	join(t, peers, Config{Name: "j"}, vector(0))
	must(t, peers, func(i int, p *testPeer) error {
		ctx, arrival := receipt.Ask(nettest.Context(t))
		if i == 0 {
			defer arrival.Confirm()
		}
		_, err := p.job.Sum(ctx, count(2))
		return err
	})
	if total, err := peers[1].job.Sum(nettest.Context(t), count(2)); err != nil || countOf(total) != 4 {
		t.Fatalf("the repeat got %+v and %v", total, err)
	}
	countAll(t, peers)
}

// spokes is sites with folders, behind a hub.
type spokes struct {
	t      *testing.T
	hub    *testPeer
	sites  []*testPeer
	cfg    Config
	tweaks []tweak
}

func newSpokes(t *testing.T, n int, cfg Config, tweaks ...tweak) *spokes {
	cfg.Name, cfg.Peers = "j", n
	s := &spokes{t: t, cfg: cfg, tweaks: append(tweaks, fast)}
	peers := network(t, n+1, nettest.Star(n+1), append(s.tweaks, func(_ int, c *node.Config, _ *environment) { c.Dir = t.TempDir() })...)
	s.hub, s.sites = peers[0], peers[1:]
	// The first leads the sums.
	slices.SortFunc(s.sites, func(a, b *testPeer) int { return slices.Compare([]byte(a.ID()), []byte(b.ID())) })
	join(t, s.sites, cfg, vector(0))
	return s
}

// restart crashes some sites, runs meanwhile if it is set, and has them join again.
func (s *spokes) restart(meanwhile func(), which ...int) {
	s.t.Helper()
	for _, i := range which {
		s.sites[i].job.Abandon()
		_ = s.sites[i].Close()
	}
	if meanwhile != nil {
		meanwhile()
	}
	var back []*testPeer
	for _, i := range which {
		s.sites[i] = startPeer(s.t, i, node.Config{Static: true, Dir: s.sites[i].Dir()}, s.tweaks...)
		nettest.Connect(s.t, s.sites[i].Node, s.hub.Node)
		back = append(back, s.sites[i])
	}
	converge(s.t, append([]*testPeer{s.hub}, s.sites...), len(s.sites))
	join(s.t, back, s.cfg, vector(0))
}

func checkRepeatsAfterARestart(t *testing.T, cfg Config) {
	s := newSpokes(t, 3, cfg)
	for _, opts := range bothKindsOfSum {
		countAll(t, s.sites, opts...)
	}
	for _, i := range []int{0, 2} {
		s.restart(nil, i)
		for _, opts := range bothKindsOfSum {
			failAll(t, s.sites[i:i+1], ErrMismatch, "was made with other numbers", func(_ int, j *Job) (Total, error) {
				return j.Sum(nettest.Context(t), count(5), opts...)
			})
			if total, err := s.sites[i].job.Sum(nettest.Context(t), count(int64(math.Pow10(i))), opts...); err != nil || !total.Included || countOf(total) != 111 {
				t.Fatalf("site %d repeated a sum, and got %+v and %v", i, total, err)
			}
		}
	}
	countAll(t, s.sites, EverySite())

	// A site that resumes makes a sum that the others made before the first round.
	step(t, s.sites)
	s.restart(nil, 1)
	var offers []func() (Result, error)
	for _, p := range []*testPeer{s.sites[0], s.sites[2]} {
		offers = append(offers, background(func() (Result, error) { return p.average(nettest.Context(t)) }))
	}
	for _, opts := range bothKindsOfSum {
		failAll(t, s.sites[1:2], ErrMissed, "went on without sum 1 after round 1", func(_ int, j *Job) (Total, error) {
			return j.Sum(nettest.Context(t), count(10), opts...)
		})
	}
	for _, wait := range append(offers, background(func() (Result, error) { return s.sites[1].average(nettest.Context(t)) })) {
		if r, err := wait(); err != nil || r.Round != 2 {
			t.Fatal(r.Round, err)
		}
	}
}

func TestASiteThatRestartsGetsItsTotalsAgainOrAnError(t *testing.T) {
	t.Parallel()
	checkRepeatsAfterARestart(t, Config{})
}

func TestSitesThatAllJoinAgainMakeTheirSumsAnew(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3), fast)
	cfg := Config{Name: "j", Peers: 3}
	join(t, peers, cfg, vector(0))
	sumAll(t, peers, func(int) numbers { return count(5) }, EverySite())
	must(t, peers, func(_ int, p *testPeer) error { return p.job.Leave() })
	if _, err := peers[0].job.Sum(t.Context(), count(1)); !errors.Is(err, ErrClosed) {
		t.Fatalf("after Leave a sum gave %v", err)
	}
	join(t, peers[:1], cfg, vector(0))
	ctx, cancel := context.WithCancel(t.Context())
	alone := background(func() (Total, error) { return peers[0].job.Sum(ctx, count(1)) })
	peers[0].awaitStatus(t, Waiting, "sum 1 after round 0: it needs 2 sites, and has 1")
	cancel()
	_, _ = alone()
	join(t, peers[1:], cfg, vector(0))
	countAll(t, peers, EverySite())

	// A goodbye to those who have seats lowers the quorum, as for a round.
	step(t, peers)
	must(t, peers[1:], func(_ int, p *testPeer) error { return p.job.Leave() })
	countAll(t, peers[:1])
}

func TestANewcomerGetsTheTotalAndEverySiteMeansAllThatAreListed(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3), fast)
	listed := map[string]peer.ID{}
	for i, p := range peers {
		listed[fmt.Sprint("site", i)] = p.ID()
	}
	for name, sites := range map[string]map[string]peer.ID{"open": nil, "listed": listed} {
		cfg := Config{Name: name, Peers: 2, Sites: sites}
		join(t, peers[:2], cfg, vector(0))
		join(t, peers[2:], cfg, vector(0))
		late := background(func() (Total, error) { return peers[2].job.Sum(nettest.Context(t), count(100)) })
		countAll(t, peers[:2])
		if total, err := late(); err != nil || total.Included || countOf(total) != 11 {
			t.Fatalf("the newcomer got %+v and %v", total, err)
		}
		if sites != nil {
			countAll(t, peers, EverySite())
			continue
		}
		failAll(t, peers[2:], ErrMissed, "would leave it out", func(_ int, j *Job) (Total, error) { return j.Sum(t.Context(), count(100), EverySite()) })
	}
}

func TestATrainerThatIsTooOldForSumsIsNamed(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Line(3), func(i int, _ *node.Config, env *environment) {
		if i == 1 {
			env.Level = round.Basic
		}
	})
	join(t, peers, Config{Name: "j", Peers: 3}, vector(0))
	for _, opts := range bothKindsOfSum {
		failAll(t, []*testPeer{peers[0], peers[2]}, ErrMismatch, "upgrade "+peers[1].ID().String(), func(_ int, j *Job) (Total, error) {
			return j.Sum(nettest.Context(t), count(1), opts...)
		})
	}
	step(t, peers)
}
