package tree

import (
	"cmp"
	"slices"
)

// MaxShare bounds a peer's entry in Shape.Shares.
const MaxShare = 1000

// Shape fits a plan's trees to links of unequal speed.
type Shape struct {
	// Thin lists links by their ends, the lower first. The other links join the peers into
	// clusters, and a tree enters each cluster over one thin link.
	Thin [][2]int `cbor:"1,keyasint,omitempty"`
	// Worst lists those of them that a tree takes only where no other will do.
	Worst [][2]int `cbor:"3,keyasint,omitempty"`
	// Shares says, for each peer, how large its shard is beside the others'.
	Shares []int `cbor:"2,keyasint"`
}

// Fits reports whether s is one for these peers.
func (s *Shape) Fits(receives []bool) bool {
	if len(s.Shares) != len(receives) || slices.Max(s.Shares) == 0 {
		return false
	}
	for p, share := range s.Shares {
		if share < 0 || share > MaxShare || share > 0 && !receives[p] {
			return false
		}
	}
	return !slices.ContainsFunc(s.Thin, func(l [2]int) bool { return l[0] < 0 || l[0] >= l[1] || l[1] >= len(receives) })
}

// Build is the package's Build for a shape that fits, or for nil.
func (s *Shape) Build(links [][]int, receives []bool, size int) []Tree {
	if s == nil {
		return Build(links, receives, size)
	}
	var owners []int
	for p, share := range s.Shares {
		if share > 0 {
			owners = append(owners, p)
		}
	}
	roots, total := make([]int, min(len(owners), MaxShards, max(1, size/minShard))), 0
	for i := range roots {
		roots[i] = owners[i*len(owners)/len(roots)]
		total += s.Shares[roots[i]]
	}
	t, load := newTerrain(links, s.Thin), make([]int, len(links))
	worst := map[[2]int]bool{}
	for _, l := range s.Worst {
		worst[l] = true
	}
	trees := make([]Tree, len(roots))
	from, before := 0, 0
	for i, root := range roots {
		before += s.Shares[root]
		to := size * before / total &^ 7
		if i == len(roots)-1 {
			to = size
		}
		trees[i], from = Tree{From: from, To: to, Parent: grow(t.bridged(root, receives, worst), receives, root, load)}, to
	}
	return trees
}

// terrain is a graph, parted into clusters by its thin links.
type terrain struct {
	wide, thin [][]int
	// cluster gives each peer the lowest in its own, and members gives that one all of them.
	cluster []int
	members [][]int
	// bridges counts the trees that have each thin link, and entries those that enter at each peer.
	bridges map[[2]int]int
	entries []int
}

func ends(p, q int) [2]int { return [2]int{min(p, q), max(p, q)} }

func newTerrain(links [][]int, thin [][2]int) *terrain {
	n := len(links)
	t := &terrain{
		wide: make([][]int, n), thin: make([][]int, n), cluster: slices.Repeat([]int{-1}, n), members: make([][]int, n),
		bridges: make(map[[2]int]int, len(thin)), entries: make([]int, n),
	}
	for _, l := range thin {
		t.bridges[l] = 0
	}
	for p, neighbors := range links {
		for _, q := range neighbors {
			if _, isThin := t.bridges[ends(p, q)]; isThin {
				t.thin[p] = append(t.thin[p], q)
			} else {
				t.wide[p] = append(t.wide[p], q)
			}
		}
	}
	for p := range links {
		if t.cluster[p] < 0 {
			t.members[p], _ = search(t.wide, p)
			for _, q := range t.members[p] {
				t.cluster[q] = p
			}
		}
	}
	return t
}

// bridged returns the wide links, and a thin one into each cluster but the root's.
func (t *terrain) bridged(root int, receives []bool, worst map[[2]int]bool) [][]int {
	links := slices.Clone(t.wide)
	reached := map[int]bool{t.cluster[root]: true}
	// Each cluster is left twice: over its better links, and once those lead no further, over any.
	gates, first, second := []int{root}, 0, 0
	for second < len(gates) {
		gate, desperate := 0, first == len(gates)
		if desperate {
			gate, second = gates[second], second+1
		} else {
			gate, first = gates[first], first+1
		}
		// The best bridge draws in no further peer, adds no hop, and is used least.
		cost := func(l [2]int) []int {
			return []int{count(!receives[l[0]] && l[0] != gate) + count(!receives[l[1]]), count(l[0] != gate), t.bridges[ends(l[0], l[1])], t.entries[l[1]]}
		}
		var best [][2]int
		place := map[int]int{}
		for _, p := range t.members[t.cluster[gate]] {
			for _, q := range t.thin[p] {
				switch at, seen := place[t.cluster[q]]; {
				case reached[t.cluster[q]], worst[ends(p, q)] && !desperate:
				case !seen:
					place[t.cluster[q]], best = len(best), append(best, [2]int{p, q})
				case slices.Compare(cost([2]int{p, q}), cost(best[at])) < 0:
					best[at] = [2]int{p, q}
				}
			}
		}
		slices.SortStableFunc(best, func(a, b [2]int) int { return cmp.Compare(count(!receives[a[1]]), count(!receives[b[1]])) })
		for _, l := range best {
			p, q := l[0], l[1]
			links[p], links[q] = append(slices.Clip(links[p]), q), append(slices.Clip(links[q]), p)
			reached[t.cluster[q]], gates = true, append(gates, q)
			t.bridges[ends(p, q)]++
			t.entries[q]++
		}
	}
	return links
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
