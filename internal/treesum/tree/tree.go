// Package tree lays one spanning tree for each shard of a model over the graph
// of neighbors. Every peer derives the same trees from a plan, so the result
// here is part of the wire protocol.
package tree

import "slices"

// Limits on the number of shards: more than a few dozen level the load no
// further, and a small model costs more in streams than it gains.
const (
	MaxShards = 32
	minShard  = 8 << 10
)

// Marks in Tree.Parent.
const (
	Root   = -1
	Unused = -2
)

// Tree is a shortest-path tree whose root owns a shard.
type Tree struct {
	// From and To bound the shard within the model's data, in bytes.
	From, To int
	// Parent gives each peer's parent, Root or Unused.
	Parent []int
}

// Build returns the trees for a model of size bytes. links lists each peer's
// neighbors, both ways. Every receiver that is connected to a root is in its
// tree; other peers are there only where they lie between receivers.
func Build(links [][]int, receives []bool, size int) []Tree {
	var receivers []int
	for p, r := range receives {
		if r {
			receivers = append(receivers, p)
		}
	}
	shards := min(len(receivers), MaxShards, max(1, size/minShard))
	// A cut at a multiple of 8 never splits an element, since wide kinds come first.
	cut := func(s int) int {
		if s == shards {
			return size
		}
		return size / shards * s &^ 7
	}
	load := make([]int, len(links))
	trees := make([]Tree, shards)
	for s := range trees {
		root := receivers[s*len(receivers)/shards]
		trees[s] = Tree{From: cut(s), To: cut(s + 1), Parent: grow(links, receives, root, load)}
	}
	return trees
}

// grow builds one tree from the leaves inward, so that a peer that only carries
// is known to be needed before it picks a parent. load counts the shards that
// each peer sends.
func grow(links [][]int, receives []bool, root int, load []int) []int {
	order, depth := search(links, root)
	parent := slices.Repeat([]int{Unused}, len(links))
	parent[root] = Root
	needed := slices.Clone(receives)
	for i := len(order) - 1; i > 0; i-- {
		p := order[i]
		if !needed[p] {
			continue
		}
		best := -1
		for _, q := range links[p] {
			if depth[q] != depth[p]-1 {
				continue
			}
			// Drawing in one more peer adds traffic, so it comes last.
			if best < 0 || needed[q] && !needed[best] || needed[q] == needed[best] && load[q] < load[best] {
				best = q
			}
		}
		parent[p], needed[best] = best, true
		load[p]++
		load[best]++
	}
	return parent
}

// search lists the peers that root reaches, nearest first, with their distances.
func search(links [][]int, root int) (order, depth []int) {
	order, depth = []int{root}, slices.Repeat([]int{-1}, len(links))
	depth[root] = 0
	for i := 0; i < len(order); i++ {
		for _, q := range links[order[i]] {
			if depth[q] < 0 {
				depth[q] = depth[order[i]] + 1
				order = append(order, q)
			}
		}
	}
	return order, depth
}

// Connected reports whether links join all of its peers, of which there is at least one.
func Connected(links [][]int) bool {
	order, _ := search(links, 0)
	return len(order) == len(links)
}
