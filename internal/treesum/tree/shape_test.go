package tree

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

const model = 64 << 20

// moved gives the models that go each way over the links for which counts holds.
func moved(trees []Tree, counts func(p, q int) bool) (models float64) {
	for _, t := range trees {
		for p, parent := range t.Parent {
			if parent >= 0 && (counts(p, parent) || counts(parent, p)) {
				models += float64(t.To-t.From) / model
			}
		}
	}
	return models
}

func surveyed(n int, rate func(p, q int) Rate) (*Shape, []Tree) {
	links, receives := adjacency(n, nettest.Full(n)), slices.Repeat([]bool{true}, n)
	s := Survey(links, receives, model, rate)
	return s, s.Build(links, receives, model)
}

// slowWhere has all links fast but those for which slow holds.
func slowWhere(rate Rate, slow func(p, q int) bool) func(p, q int) Rate {
	return func(p, q int) Rate {
		if slow(p, q) || slow(q, p) {
			return rate
		}
		return Rate{Busy: Fast, Mean: rate.Mean}
	}
}

func TestWhatCrossesTheSlowLinks(t *testing.T) {
	for _, c := range []struct {
		name string
		n    int
		slow func(p, q int) bool
		want float64
	}{
		{"a slow site", 5, func(p, _ int) bool { return p == 2 }, 1},
		{"two slow sites", 6, func(p, _ int) bool { return p == 0 || p == 3 }, 2},
		{"two clusters", 8, func(p, q int) bool { return p%2 != q%2 }, 1},
		{"three clusters", 9, func(p, q int) bool { return p%3 != q%3 }, 2},
		{"one bad link", 4, func(p, q int) bool { return p == 1 && q == 2 }, 0},
		{"a slow site among 40", 40, func(p, _ int) bool { return p == 7 }, 1},
	} {
		if _, trees := surveyed(c.n, slowWhere(Rate{Busy: 3e5, Mean: 1e5}, c.slow)); moved(trees, c.slow) != c.want {
			t.Errorf("with %s, %v models cross, want %v", c.name, moved(trees, c.slow), c.want)
		}
	}
}

func TestLinksThatAreAlikeKeepThePlainTrees(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		usual := []float64{1e5, 3e6, 20e6}[seed%3]
		s, _ := surveyed(3+int(seed%8), func(int, int) Rate { return Rate{Busy: usual * (0.75 + random.Float64()/2), Mean: usual / 2} })
		if s != nil {
			t.Fatalf("seed %d gives %+v", seed, s)
		}
	}
}

func TestASiteAtLessThanHalfTheRateOwnsNoShard(t *testing.T) {
	slow := func(p, _ int) bool { return p == 1 }
	s, trees := surveyed(6, func(p, q int) Rate {
		if slow(p, q) || slow(q, p) {
			return Rate{Busy: 1e6}
		}
		return Rate{Busy: 2.5e6}
	})
	if got := moved(trees, slow); s == nil || got != 1 || len(trees) != 5 {
		t.Errorf("it moves %v models in %d trees, by %+v", got, len(trees), s)
	}
}

func TestOneConnectionCrossesALineUnlessThatHasGainedNothing(t *testing.T) {
	across := func(p, q int) bool { return p/4 != q/4 }
	for alone, want := range map[float64]int{0: 1, 1e6: 1, 1.1e5: 4} {
		shared := slowWhere(Rate{Busy: 3e5, Mean: 1e5}, across)
		_, trees := surveyed(8, func(p, q int) Rate {
			if p == 0 && q == 4 && alone > 0 {
				return Rate{Busy: max(alone, 3e5), Mean: alone, Alone: alone}
			}
			return shared(p, q)
		})
		if len(trees) != want || moved(trees, across) != 1 {
			t.Errorf("after %v alone there are %d trees, want %d", alone, len(trees), want)
		}
	}
}

func TestTheWorstLinkBetweenTwoClustersIsNoBridge(t *testing.T) {
	shared, bad := slowWhere(Rate{Busy: 3e6, Mean: 1e5}, func(p, q int) bool { return p/4 != q/4 }), func(p, q int) bool { return p == 0 && q == 4 }
	_, trees := surveyed(8, func(p, q int) Rate {
		if bad(p, q) {
			return Rate{Busy: 1e5, Mean: 1e5}
		}
		return shared(p, q)
	})
	if got := moved(trees, bad); got != 0 {
		t.Errorf("%v models cross it", got)
	}
}

func TestAnyShapeGivesWholeTrees(t *testing.T) {
	shaped := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 1))
		n, size := 2+random.IntN(12), random.IntN(1<<20)
		edges := nettest.Line(n)
		for _, e := range nettest.Full(n) {
			if max(e[0], e[1])-min(e[0], e[1]) > 1 && random.IntN(2) == 0 {
				edges = append(edges, e)
			}
		}
		links, receives := adjacency(n, edges), make([]bool, n)
		for range n {
			receives[random.IntN(n)] = true
		}
		rate := func() float64 { return []float64{0, 1e3, 2e5, 1e6, Fast}[random.IntN(5)] }
		s := Survey(links, receives, size, func(int, int) Rate { return Rate{rate(), rate(), rate()} })
		if s == nil {
			continue
		}
		if shaped++; !s.Fits(receives) {
			t.Fatalf("seed %d: %+v does not fit %v", seed, s, receives)
		}
		end := 0
		for _, tree := range s.Build(links, receives, size) {
			if tree.From != end || tree.From%8 != 0 || tree.To < tree.From {
				t.Fatalf("seed %d: a shard runs from %d to %d, after %d", seed, tree.From, tree.To, end)
			}
			end = tree.To
			for p := range n {
				for steps := 0; (receives[p] || steps > 0) && tree.Parent[p] != Root; steps++ {
					if steps > n || !slices.Contains(links[p], tree.Parent[p]) {
						t.Fatalf("seed %d: the parents %v lead to no root", seed, tree.Parent)
					}
					p = tree.Parent[p]
				}
			}
			if root := slices.Index(tree.Parent, Root); !receives[root] {
				t.Fatalf("seed %d: a carrier owns a shard", seed)
			}
		}
		if end != size {
			t.Fatalf("seed %d: the shards end at %d of %d", seed, end, size)
		}
	}
	if shaped < 500 {
		t.Errorf("only %d cases had a shape", shaped)
	}
}

func TestAShapeFromAPeerIsChecked(t *testing.T) {
	for _, s := range []Shape{
		{}, {Shares: []int{0, 0}}, {Shares: []int{1, 1}}, {Shares: []int{MaxShare + 1, 0}}, {Shares: []int{1, -1}},
		{Shares: []int{1, 0}, Thin: [][2]int{{1, 0}}}, {Shares: []int{1, 0}, Thin: [][2]int{{0, 2}}}, {Shares: []int{1, 0}, Thin: [][2]int{{-1, 0}}},
	} {
		if s.Fits([]bool{true, false}) {
			t.Errorf("%+v passes", s)
		}
	}
}
