package tree

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// Only a proposer runs what is in this file, so none of it is part of the wire protocol.

const (
	// Fast is the rate, in bytes a second, from which links are not told apart.
	Fast = 32e6
	// gap is by how much rates must differ for that to be more than the noise of
	// connections that share a line.
	gap = 3
	// alike is the same for sums of rates.
	alike = 1.5
)

// Rate is what a link has carried in a second, or 0 where that is not known. Links that
// share a line each have only their part of it.
type Rate struct {
	// Busy counts only the time in which bytes came, and Mean all of its last sum.
	Busy, Mean float64
	// Alone is Mean for a sum in which it was in every tree.
	Alone float64
}

// Survey returns the shape for a model of size bytes, or nil if Build's trees will do as well.
func Survey(links [][]int, receives []bool, size int, rate func(p, q int) Rate) *Shape {
	seen, rates := map[[2]int]Rate{}, map[[2]int]float64{}
	var known []float64
	for p, neighbors := range links {
		for _, q := range neighbors {
			if l := ends(p, q); p < q {
				seen[l] = rate(p, q)
				if rates[l] = seen[l].Busy; rates[l] > 0 {
					known = append(known, rates[l])
				}
			}
		}
	}
	if slices.Sort(known); len(known) == 0 || gap*known[0] > Fast {
		return nil
	}

	s, narrow := new(Shape), bottleneck(links, receives, rates, known)
	clustered := gap*narrow <= known[len(known)-1]
	for p, neighbors := range links {
		for _, q := range neighbors {
			if r := rates[ends(p, q)]; p < q && (clustered && r < gap*narrow || r > 0 && gap*r <= narrow) {
				s.Thin = append(s.Thin, ends(p, q))
			}
		}
	}
	if clustered {
		s.Worst = worst(s.Thin, rates)
	}
	t := newTerrain(links, s.Thin)
	group := slices.Clone(t.cluster)
	if !clustered {
		for p := range group {
			group[p] = p
		}
	}
	s.Shares = share(links, receives, group, rates, narrow)

	plain, shaped := Build(links, receives, size), s.Build(links, receives, size)
	if before, after := duration(plain, rates), duration(shaped, rates); after > before*1.01 || s.Thin == nil && after*alike > before {
		return nil
	}
	for _, members := range t.members {
		if clustered && members != nil {
			s.concentrate(t, members, seen)
		}
	}
	return s
}

// worst returns the thin links that are far slower than most. The best is no measure, as it
// may have had to itself a line that the others shared.
func worst(thin [][2]int, rates map[[2]int]float64) [][2]int {
	known := slices.DeleteFunc(slices.Clone(thin), func(l [2]int) bool { return rates[l] == 0 })
	if len(known) == 0 {
		return nil
	}
	slices.SortStableFunc(known, func(a, b [2]int) int { return cmp.Compare(rates[a], rates[b]) })
	usual := rates[known[len(known)/2]]
	return slices.DeleteFunc(known, func(l [2]int) bool { return gap*rates[l] > usual })
}

// concentrate gives a cluster's shards to as few of its members as its own links allow.
// Connections that share a thin line get in each other's way, and end one after another,
// while a single one fills it. But where a link has gained nothing by being alone, it is
// not the line that is slow, and the shards stay apart.
func (s *Shape) concentrate(t *terrain, members []int, seen map[[2]int]Rate) {
	var owners []int
	var others []float64
	tried, best := 0.0, map[int]float64{}
	for _, p := range slices.Sorted(slices.Values(members)) {
		if s.Shares[p] > 0 {
			owners = append(owners, p)
		}
		for _, q := range t.thin[p] {
			if r := seen[ends(p, q)]; t.cluster[q] != t.cluster[p] && r.Mean > 0 {
				if best[t.cluster[q]], tried = max(best[t.cluster[q]], r.Mean, r.Alone), max(tried, r.Alone); r.Alone == 0 {
					others = append(others, r.Mean)
				}
			}
		}
	}
	if slices.Sort(others); len(owners) < 2 || tried > 0 && len(others) > 0 && tried < alike*others[len(others)/2] {
		return
	}
	line, within := 0.0, Fast
	for _, q := range t.wide[owners[0]] {
		within = min(within, seen[ends(owners[0], q)].Busy)
	}
	for _, r := range slices.Sorted(maps.Values(best)) {
		line += r
	}
	// An owner's part for the others of its cluster should take half as long as the line does.
	keep := min(len(owners), max(1, int(math.Ceil(2*float64(len(owners))*line/within))))
	share := min(s.Shares[owners[0]]*len(owners)/keep, MaxShare)
	for i, p := range owners {
		s.Shares[p] = share * count(i < keep)
	}
}

// bottleneck is the highest of the sorted known rates at which the receivers stay joined,
// less those that no known link reaches.
func bottleneck(links [][]int, receives []bool, rates map[[2]int]float64, known []float64) float64 {
	parts := func(least float64) int {
		var thin [][2]int
		for l, r := range rates {
			if r < least {
				thin = append(thin, l)
			}
		}
		clusters := map[int]bool{}
		for p, c := range newTerrain(links, thin).cluster {
			if receives[p] {
				clusters[c] = true
			}
		}
		return len(clusters)
	}
	fewest := parts(known[0])
	tooHigh, _ := slices.BinarySearchFunc(known, fewest, func(r float64, fewest int) int { return 2*count(parts(r) > fewest) - 1 })
	return known[tooHigh-1]
}

// share gives each group of receivers the shards that its links to the other groups can
// bear. Of K groups, one with the share s moves 1 + s(K-2) models each way.
func share(links [][]int, receives []bool, group []int, rates map[[2]int]float64, usual float64) []int {
	capacity, receivers := make([]float64, len(links)), make([]int, len(links))
	for p, neighbors := range links {
		receivers[group[p]] += count(receives[p])
		for _, q := range neighbors {
			switch r := rates[ends(p, q)]; {
			case group[p] == group[q]:
			case r > 0:
				capacity[group[p]] += r
			case receives[p] && receives[q]:
				capacity[group[p]] += usual
			}
		}
	}
	var groups []int
	var best float64
	for g, n := range receivers {
		if n > 0 {
			groups, best = append(groups, g), max(best, capacity[g])
		}
	}
	// part is a group's share if the round takes the time in which the best moves so many models.
	part := func(g int, models float64) float64 {
		switch {
		case len(groups) <= 2:
			// The line between two bears the same either way, so the larger sums.
			return float64(count(g == slices.Index(receivers, slices.Max(receivers))))
		case capacity[g]*alike >= best:
			return (models - 1) / float64(len(groups)-2)
		}
		return max(0, models*capacity[g]/best-1) / float64(len(groups)-2)
	}
	low, high := 1.0, float64(len(groups))
	for range 40 {
		total, middle := 0.0, (low+high)/2
		for _, g := range groups {
			total += part(g, middle)
		}
		if total < 1 {
			low = middle
		} else {
			high = middle
		}
	}
	shares, largest := make([]float64, len(links)), 0.0
	for p, g := range group {
		if receives[p] {
			shares[p] = part(g, high) / float64(receivers[g])
			largest = max(largest, shares[p])
		}
	}
	// A sliver is not worth its streams.
	const steps = 20
	whole := make([]int, len(links))
	for p, s := range shares {
		whole[p] = int(math.Round(steps * s / largest))
	}
	return whole
}

// duration is how long the slowest of the known links takes for its part of the trees.
func duration(trees []Tree, rates map[[2]int]float64) (longest float64) {
	carried := map[[2]int]int{}
	for _, t := range trees {
		for p, parent := range t.Parent {
			if parent >= 0 {
				carried[ends(p, parent)] += t.To - t.From
			}
		}
	}
	for l, size := range carried {
		if rates[l] > 0 {
			longest = max(longest, float64(size)/rates[l])
		}
	}
	return longest
}
