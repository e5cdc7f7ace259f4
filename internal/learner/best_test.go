package learner

import (
	"fmt"
	"math"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
)

func TestSitesPoolTheLastScore(t *testing.T) {
	t.Parallel()
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("secure ", secure), func(t *testing.T) {
			t.Parallel()
			cfg, paths := kinds, threeClinics(t)
			var runs []func() (*Summary, error)
			for i, tr := range trainers(t, 3) {
				runs = append(runs, tr.train(t, paths[i], cfg, federation.Config{Peers: 3, Rounds: 1, Secure: secure}, nil))
			}
			var right, rows float64
			var pooled []*Pooled
			for _, run := range runs {
				s, err := run()
				if err != nil {
					t.Fatal(err)
				}
				right, rows, pooled = right+*s.HeldOut.Accuracy*float64(s.HeldOut.Rows), rows+float64(s.HeldOut.Rows), append(pooled, s.AllSites)
			}
			for _, p := range pooled {
				if p == nil || math.Abs(*p.Accuracy-right/rows) > 1e-12 {
					t.Fatalf("got %+v, want %v", p, right/rows)
				}
			}
		})
	}
}

func TestSitesStopEarlyWithTheBestRound(t *testing.T) {
	t.Parallel()
	cfg, paths, sites := kinds, threeClinics(t), trainers(t, 3)
	cfg.Patience = 4
	var runs []func() (*Summary, error)
	for i, tr := range sites {
		runs = append(runs, tr.train(t, paths[i], cfg, federation.Config{Peers: 3, Rounds: 500}, nil))
	}
	for _, run := range runs {
		s, err := run()
		if err != nil {
			t.Fatal(err)
		}
		history, err := federation.History(t.Context(), sites[0].Node, "study")
		if err != nil || s.Best == 0 || s.Round != s.Best+5 || s.Model.Hash() != history[s.Best].Hash {
			t.Fatalf("round %d of %d is written: %v", s.Best, s.Round, err)
		}
		for _, m := range history[2:] {
			if v := m.Metrics["accuracy"]; v > *s.AllSites.Accuracy || v == *s.AllSites.Accuracy && m.Round <= s.Best {
				t.Errorf("round %d scored %v, and round %d is taken with %v", m.Round-1, v, s.Best, *s.AllSites.Accuracy)
			}
		}
	}
}
