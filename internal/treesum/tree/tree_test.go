package tree

import (
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

func adjacency(n int, edges []nettest.Edge) [][]int {
	links := make([][]int, n)
	for _, e := range edges {
		links[e[0]], links[e[1]] = append(links[e[0]], e[1]), append(links[e[1]], e[0])
	}
	return links
}

func TestLoadInModelsSent(t *testing.T) {
	const size = 64 << 20
	for _, c := range []struct {
		name    string
		n       int
		edges   []nettest.Edge
		busiest float64
	}{
		{"mesh", 8, nettest.Full(8), 1.75}, {"ring", 8, nettest.Ring(8), 1.88}, {"star", 8, nettest.Star(8), 7},
		{"100 of degree 6", 100, nettest.Regular(100, 6, 1), 2.6}, {"1000 of degree 6", 1000, nettest.Regular(1000, 6, 1), 2.8},
	} {
		links := adjacency(c.n, c.edges)
		sent, total, end := make([]int, c.n), 0, 0
		for _, tree := range Build(links, slices.Repeat([]bool{true}, c.n), size) {
			if tree.From != end || tree.From%8 != 0 {
				t.Fatalf("%s: a shard starts at %d, after one that ends at %d", c.name, tree.From, end)
			}
			end = tree.To
			for p, parent := range tree.Parent {
				if parent == Root {
					continue
				}
				if !slices.Contains(links[p], parent) {
					t.Fatalf("%s: %d is no neighbor of %d", c.name, parent, p)
				}
				sent[p] += tree.To - tree.From
				sent[parent] += tree.To - tree.From
				total += 2 * (tree.To - tree.From)
			}
		}
		busiest := float64(slices.Max(sent)) / size
		t.Logf("%s: the busiest peer sends %.2f models", c.name, busiest)
		if end != size || total != 2*(c.n-1)*size || busiest > c.busiest {
			t.Errorf("%s: shards end at %d, all send %d bytes, and the busiest %.2f models", c.name, end, total, busiest)
		}
	}
}

func TestOnlyNeededPeersCarry(t *testing.T) {
	for _, tree := range Build(adjacency(5, nettest.Line(5)), []bool{false, true, false, true, false}, 1<<20) {
		if p := tree.Parent; p[0] != Unused || p[2] == Unused || p[4] != Unused {
			t.Fatalf("the parents are %v", p)
		}
	}
}
