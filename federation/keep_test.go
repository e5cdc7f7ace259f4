package federation

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

// The model of round r is r, and round 2's scores best.
func stopEarly(t *testing.T, i int, p *testPeer) error {
	ctx, best, kept := nettest.Context(t), 100.0, 0
	for p.job.Status().State != Finished {
		r, err := p.job.Average(ctx, vector(float32(p.job.Round()+1)), 1)
		if err != nil {
			return err
		}
		loss := float64((r.Round - 2) * (r.Round - 2))
		score, err := p.job.Evaluate(ctx, map[string]float64{"loss": loss + float64(i)}, int64(1+i))
		switch {
		case err != nil:
		case score["loss"] != (6*loss+8)/6:
			err = fmt.Errorf("round %d scores %v", r.Round, score)
		case score["loss"] < best && i > 0: // the first site leaves it to the others
			best, kept, err = score["loss"], r.Round, p.job.KeepOnly(ctx, r.Round)
		case r.Round-max(kept, 2) > 3:
			err = p.job.Finish(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestSitesStopEarlyAndLoadTheBestRoundAfterARestart(t *testing.T) {
	t.Parallel()
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("secure ", secure), func(t *testing.T) {
			t.Parallel()
			dirs, ctx := []string{t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()}, nettest.Context(t)
			cfg := Config{Name: "j", Peers: 3, Rounds: 100, Secure: secure}
			peers := network(t, 4, nettest.Star(4), inDirs(dirs))
			join(t, peers[1:], cfg, vector(0))
			must(t, peers[1:], func(i int, p *testPeer) error { return stopEarly(t, i, p) })
			each(peers, func(_ int, p *testPeer) { _ = p.Close() })

			peers = network(t, 4, nettest.Star(4), inDirs(dirs))
			join(t, peers[1:], cfg, vector(0))
			for i, p := range peers[1:] {
				if s := p.job.Status(); s.State != Finished || s.Round != 6 || s.LastRound != 6 || !slices.Equal(s.Kept, []int{2}[:min(i, 1)]) {
					t.Errorf("site %d has %+v", i, s)
				}
				nettest.Eventually(t, "all hold the job", func() bool { return len(p.job.Status().Holders) == 3 })
				if m, err := p.job.Load(ctx, 2); err != nil || floats(m)[0] != 2 {
					t.Fatalf("site %d loads %v, %v", i, m, err)
				}
				_, err := p.job.Average(ctx, vector(0), 1)
				wantText(t, err, ErrFinished.Error(), "a trainer has ended")
			}
			for _, at := range []int{1, 7, -1} {
				if _, err := peers[2].job.Load(ctx, at); !errors.Is(err, ErrNotKept) {
					t.Errorf("round %d: %v", at, err)
				}
			}

			peers[0].awaitStatus(t, Finished, "")
			for i, p := range peers {
				history, err := History(ctx, p.Node, "j")
				if hidden := secure && i == 0; err != nil || (history[2].Evaluation["loss"] == 8.0/6) == hidden {
					t.Errorf("peer %d has the history %+v, %v", i, history, err)
				}
			}
			if _, _, err := ModelAt(ctx, peers[0].Node, "j", 2); errors.Is(err, ErrPrivate) != secure || !secure && err != nil {
				t.Errorf("the hub asks for a kept round: %v", err)
			}
		})
	}
}

func TestOneSiteEndsTheJobForThoseThatWaitOrAreAway(t *testing.T) {
	t.Parallel()
	peers, ctx, cfg := network(t, 4, nettest.Star(4), fast), nettest.Context(t), Config{Name: "j", Peers: 3}
	join(t, peers[1:], cfg, vector(0))
	wantText(t, peers[1].job.Finish(ctx), "no round")
	step(t, peers[1:])
	peers[3].job.Abandon()
	step(t, peers[1:3])
	waiting := background(func() (Result, error) { return peers[2].average(ctx) })
	peers[1].awaitStatus(t, Running, "1 of 2 trainers have offered")
	if err := peers[1].job.Finish(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := waiting(); !errors.Is(err, ErrFinished) {
		t.Fatalf("the site that waits: %v", err)
	}
	must(t, peers[1:3], func(_ int, p *testPeer) error { return p.Close() })
	join(t, peers[3:], cfg, vector(0))
	if s := peers[3].job.Status(); s.State != Finished || peers[3].job.Round() != 2 {
		t.Errorf("the site that was away has %+v", s)
	}
}

func TestADamagedListOfKeptRoundsLosesNone(t *testing.T) {
	t.Parallel()
	dirs, ctx, cfg := []string{t.TempDir()}, nettest.Context(t), Config{Name: "j", Peers: 1}
	peers := network(t, 1, nil, inDirs(dirs))
	train := func(rounds int) {
		join(t, peers, cfg, vector(0))
		for range rounds {
			r, err := peers[0].job.Average(ctx, vector(float32(peers[0].job.Round()+1)), 1)
			if err == nil && r.Round <= 2 {
				err = peers[0].job.Keep(ctx, r.Round)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		_ = peers[0].Close()
	}
	train(6)
	notes, _ := filepath.Glob(filepath.Join(dirs[0], "jobs", "*", "notes"))
	if err := os.WriteFile(notes[0], []byte("spoiled"), 0o600); err != nil {
		t.Fatal(err)
	}
	peers = network(t, 1, nil, inDirs(dirs))
	peers[0].awaitLog(t, "the list of kept rounds is damaged")
	train(4)
	peers = network(t, 1, nil, inDirs(dirs))
	for at, kept := range map[int]bool{1: true, 2: true, 3: false} {
		if m, _, err := ModelAt(ctx, peers[0].Node, "j", at); (err == nil && floats(m)[0] == float32(at)) != kept {
			t.Errorf("round %d: %v", at, err)
		}
	}
}

func TestWhatAnEvaluationRefuses(t *testing.T) {
	t.Parallel()
	peers, ctx := network(t, 1, nil), nettest.Context(t)
	join(t, peers, Config{Name: "j", Peers: 1}, vector(0))
	job := peers[0].job
	for want, try := range map[string]func() (map[string]float64, error){
		"at least one score": func() (map[string]float64, error) { return job.Evaluate(ctx, nil, 1) },
		"not negative":       func() (map[string]float64, error) { return job.Evaluate(ctx, map[string]float64{"a": 1}, -1) },
		"too large":          func() (map[string]float64, error) { return job.Evaluate(ctx, map[string]float64{"a": 1e308}, 9) },
		ErrNoSamples.Error(): func() (map[string]float64, error) { return job.Evaluate(ctx, map[string]float64{"samples": 1}, 0) },
	} {
		_, err := try()
		wantText(t, err, want)
	}
}
