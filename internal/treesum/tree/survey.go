package tree

import (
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

// Survey returns the shape for a model of size bytes, or nil if Build's trees will do as
// well. rate gives what a link has carried in a second while it was busy, or 0 if that is
// not known. Links that share a line each have only their part of it.
func Survey(links [][]int, receives []bool, size int, rate func(p, q int) float64) *Shape {
	rates := map[[2]int]float64{}
	var known []float64
	for p, neighbors := range links {
		for _, q := range neighbors {
			if p < q {
				if rates[ends(p, q)] = min(rate(p, q), Fast); rates[ends(p, q)] > 0 {
					known = append(known, rates[ends(p, q)])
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
	group := newTerrain(links, s.Thin).cluster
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
	return s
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
			// The line between two bears the same either way, and a lone site should not also sum.
			return float64(count(receivers[g] == slices.Max(receivers)))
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
