package federation

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	noisySize = 8 << 10
	noisyClip = 0.5
)

func private(steps, colluders int) Config {
	return Config{Epsilon: 2, SamplingRate: 1, Steps: steps, Colluders: colluders}
}

func (p *testPeer) noisySum(ctx context.Context) (Total, error) {
	return p.job.NoisySum(ctx, numbers{"g": weights.Of(slices.Repeat([]float32{100}, noisySize))}, noisyClip)
}

// wantNoise holds a total to so many contributors, and to the variance σ²n/(n - c).
func wantNoise(t *testing.T, p *testPeer, total Total, n int) {
	t.Helper()
	spent := p.job.Status().Privacy
	values, _ := weights.Values[float64](total.Values["g"])
	mean, variance := stat.MeanVariance(values, nil)
	want := spent.Noise * noisyClip * spent.Noise * noisyClip * float64(n) / float64(n-spent.Colluders)
	// These are 5 standard errors.
	if len(total.Contributors) != n || math.Abs(variance/want-1) > 0.08 || math.Abs(mean-100*float64(n)) > 5*math.Sqrt(want/noisySize) {
		t.Fatalf("%d contributors gave the mean %v and the variance %v; want %d and %v", len(total.Contributors), mean, variance, n, want)
	}
	t.Logf("%d contributors: the variance is %.3f of the design's", n, variance/want)
}

func noisyAll(t *testing.T, peers []*testPeer) Total {
	t.Helper()
	totals := make([]Total, len(peers))
	must(t, peers, func(i int, p *testPeer) (err error) {
		totals[i], err = p.noisySum(nettest.Context(t))
		return err
	})
	for _, total := range totals {
		if !reflect.DeepEqual(total.Values, totals[0].Values) {
			t.Fatal("the sites have different totals")
		}
	}
	return totals[0]
}

func TestTheNoiseIsWholeAlsoInASumThatLosesASite(t *testing.T) {
	t.Parallel()
	// The last site dies once it has given its part to the first plan, which then has all four.
	var tap sumTap
	dying, dead := make(chan struct{}, 1), make(chan struct{})
	var victim *node.Node
	hold := func(_ int, _ *node.Config, env *environment) {
		inner := env.Tap
		env.Tap = func(out sums.Envelope) {
			if inner(out); out.Message.Key.Count == 1 && out.Message.Report != nil && out.Message.Report.Part != nil && out.Message.Report.Caller.Peer == victim.ID() {
				out.Message.Report.Part = nil // it is lost on the way
				select {
				case dying <- struct{}{}:
				default:
				}
			}
		}
	}
	s := newSpokes(t, 4, private(5, 2), tap.install, hold)
	victim = s.sites[3].Node
	wantNoise(t, s.sites[0], noisyAll(t, s.sites), 4)
	tap.take(t, 4)

	lost := background(func() (Total, error) { return s.sites[3].noisySum(nettest.Context(t)) })
	go func() {
		defer close(dead)
		<-dying
		s.sites[3].job.Abandon()
	}()
	total := noisyAll(t, s.sites[:3])
	<-dead
	if _, err := lost(); err == nil {
		t.Fatal("the site has not died")
	}
	wantNoise(t, s.sites[0], total, 3)
	if parts := tap.parts.Load(); parts < 5 {
		t.Fatalf("%d parts were sent, so there was one attempt", parts)
	}

	t.Log("the site comes back, and repeats both sums at no cost")
	s.restart(nil, 3)
	var again Total
	for range 2 {
		again = noisyAll(t, s.sites[3:])
	}
	if spent := s.sites[3].job.Status().Privacy; !reflect.DeepEqual(again.Values, total.Values) || again.Included || *spent != *s.sites[0].job.Status().Privacy || spent.Steps != 2 {
		t.Fatalf("it has spent %+v", spent)
	}
}

func TestAPrivateJobTakesNothingButNoisySums(t *testing.T) {
	t.Parallel()
	cfg := private(2, 1)
	cfg.Study = []byte("budget: 3")
	s := newSpokes(t, 3, cfg)
	ctx, first := nettest.Context(t), s.sites[0]
	refused := func(want error, text string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if wantText(t, err, text); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
	}
	refused(ErrInvalid, "make a noisy sum")(first.job.Sum(ctx, count(1)))
	refused(ErrInvalid, "make a noisy sum")(first.job.Evaluate(ctx, map[string]float64{"loss": 1}, 1))
	refused(ErrBadUpdate, "no noisy sum has been made")(first.job.Average(ctx, vector(1), 7))
	refused(ErrInvalid, "cannot run during a round")(first.job.Submit(ctx, vector(1), 7))
	refused(ErrBadUpdate, "has the number NaN")(first.job.NoisySum(ctx, numbers{"g": weights.Of([]float64{math.NaN()})}, 1))
	refused(ErrBadUpdate, "the clip is 0")(first.job.NoisySum(ctx, count(1), 0))
	refused(ErrInvalid, "adds no noise")(Average(ctx, first.Node, cfg, nil, vector(1), 7))
	for text, other := range map[string]Config{
		"gives `sampling-rate` and `steps` too": {Epsilon: 1},
		"a majority of 3 sites":                 private(2, 2),
		"certain against only one":              {Peers: 33, Epsilon: 1, SamplingRate: 1, Steps: 1, Colluders: 2},
		"sets a privacy budget":                 {Study: cfg.Study},
	} {
		other.Name = "other"
		refused(ErrInvalid, text)(Join(ctx, first.Node, other, vector(0)))
	}
	normed := private(2, 1)
	normed.Name = "other"
	refused(ErrInvalid, `the buffer "norm.running_mean"`)(Join(ctx, first.Node, normed, &weights.Model{Tensors: numbers{"norm.running_mean": weights.Of([]float32{0})}}))
	if spent := first.job.Status().Privacy; spent.Steps != 0 || spent.Epsilon != 0 || spent.TotalEpsilon != 0 {
		t.Fatalf("refusals have spent %+v", spent)
	}

	noisyAll(t, s.sites)
	refused(ErrBadUpdate, "takes no metrics")(first.job.Average(ctx, vector(1), 7, Metrics(map[string]float64{"loss": 1})))
	must(t, s.sites, func(i int, p *testPeer) error {
		_, err := p.job.Average(ctx, vector(1), int64(500*i))
		return err
	})
	if m := first.job.Manifest(); m.Samples != 3 {
		t.Fatalf("the manifest has the counts %v", m.Contributors)
	}
	refused(ErrBadUpdate, "no noisy sum has been made")(first.job.Average(ctx, vector(1), 7))
	noisyAll(t, s.sites)
	refused(ErrSpent, "has taken its 2 steps")(first.noisySum(ctx))
	if spent := first.job.Status().Privacy; spent.Epsilon > 2 || spent.Epsilon < 1.98 || spent.TotalEpsilon != 2 {
		t.Fatalf("it has spent %+v", spent)
	}

	t.Log("forgetting the job gives nothing back")
	must(t, s.sites, func(_ int, p *testPeer) error { return errors.Join(p.job.Leave(), Forget(p.Node, "j")) })
	nettest.Eventually(t, "the job is gone", func() bool {
		return !slices.ContainsFunc(s.sites, func(p *testPeer) bool {
			return slices.ContainsFunc(Jobs(p.Node), func(s Status) bool { return len(s.Holders) > 0 })
		})
	})
	failAll(t, s.sites, ErrSpent, "the study's budget is 3, earlier jobs at this site have used 2", func(i int, _ *Job) (Total, error) {
		_, err := Join(ctx, s.sites[i].Node, s.cfg, vector(0))
		return Total{}, err
	})

	t.Log("a site that cannot write its ledger gives nothing")
	s.cfg.Name, s.cfg.Epsilon = "smaller", 1
	join(t, s.sites, s.cfg, vector(0))
	ledger := filepath.Join(first.Dir(), "privacy.json")
	if err := errors.Join(os.Remove(ledger), os.Mkdir(ledger, 0o700)); err != nil {
		t.Fatal(err)
	}
	_, err := first.noisySum(ctx)
	wantText(t, err, "privacy.json")
}

func TestANoisySumWaitsWhileTheColludersWouldBeAMajority(t *testing.T) {
	t.Parallel()
	s := newSpokes(t, 4, private(5, 2))
	noisyAll(t, s.sites)
	if err := s.sites[3].job.Leave(); err != nil {
		t.Fatal(err)
	}
	rest := s.sites[:3]
	for step(t, rest); len(rest[0].job.Manifest().Roster) > 3; step(t, rest) {
		noisyAll(t, rest)
	}
	ended := make(chan error, 4)
	call := func(p *testPeer) {
		_, err := p.noisySum(nettest.Context(t))
		ended <- err
	}
	for _, p := range rest {
		go call(p)
	}
	rest[1].awaitLog(t, "it needs 4 sites for its masks and its noise, as 2 may collude, and 3 are here")

	join(t, s.sites[3:], s.cfg, vector(0))
	go call(s.sites[3])
	for range 4 {
		if err := <-ended; !errors.Is(err, ErrMissed) {
			t.Fatalf("got %v", err)
		}
	}
	step(t, s.sites)
	wantNoise(t, s.sites[0], noisyAll(t, s.sites), 4)
}
