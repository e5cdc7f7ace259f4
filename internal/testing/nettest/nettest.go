// Package nettest starts real nodes on loopback for tests and benchmarks.
package nettest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/node"
)

// Timeout bounds every wait here. It is long, since a loaded machine is no fault.
const Timeout = 60 * time.Second

// Start runs a node until the test ends.
func Start(t testing.TB, cfg node.Config) *node.Node {
	t.Helper()
	return StartIn(t, context.Background(), cfg)
}

// StartIn is Start with the context that node.New gets.
func StartIn(t testing.TB, ctx context.Context, cfg node.Config) *node.Node {
	t.Helper()
	n, err := node.New(ctx, cfg)
	if err != nil {
		t.Fatalf("start a node: %v", err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Errorf("close a node: %v", err)
		}
	})
	return n
}

// Edge is a link between two nodes, by index. The first dials.
type Edge = [2]int

// Full links every pair of n nodes.
func Full(n int) []Edge {
	var edges []Edge
	for a := range n {
		for b := range a {
			edges = append(edges, Edge{a, b})
		}
	}
	return edges
}

// Line links each of n nodes to the one before.
func Line(n int) []Edge {
	var edges []Edge
	for a := 1; a < n; a++ {
		edges = append(edges, Edge{a, a - 1})
	}
	return edges
}

// Ring is a Line whose ends are linked.
func Ring(n int) []Edge {
	if n < 3 {
		return Line(n)
	}
	return append(Line(n), Edge{0, n - 1})
}

// Star links node 0 to each of the others.
func Star(n int) []Edge {
	var edges []Edge
	for a := 1; a < n; a++ {
		edges = append(edges, Edge{a, 0})
	}
	return edges
}

// Regular is a connected random graph in which each of n nodes has the same even
// degree, well below n. It is the union of rings in random order.
func Regular(n, degree int, seed uint64) []Edge {
	random := rand.New(rand.NewPCG(seed, 0))
	var edges []Edge
	taken := map[Edge]bool{}
	for range degree / 2 {
		order := random.Perm(n)
		edge := func(i int) Edge { return Edge{max(order[i], order[(i+1)%n]), min(order[i], order[(i+1)%n])} }
		for i := 0; i < n; i++ {
			if taken[edge(i)] {
				j := random.IntN(n)
				order[i], order[j] = order[j], order[i]
				i = -1
			}
		}
		for i := range n {
			taken[edge(i)] = true
			edges = append(edges, edge(i))
		}
	}
	return edges
}

// Network starts n static nodes with these links, and returns once each sees
// every member and link. A cfg.Dir is the parent of the nodes' folders.
func Network(t testing.TB, n int, edges []Edge, cfg node.Config) []*node.Node {
	t.Helper()
	cfg.Static = true
	nodes := make([]*node.Node, n)
	for i := range nodes {
		own := cfg
		if cfg.Dir != "" {
			own.Dir = fmt.Sprintf("%s/%d", cfg.Dir, i)
		}
		nodes[i] = Start(t, own)
	}
	for _, e := range edges {
		Connect(t, nodes[e[0]], nodes[e[1]])
	}
	Converge(t, nodes, len(edges))
	return nodes
}

// Connect makes from dial to.
func Connect(t testing.TB, from *node.Node, to Target) {
	t.Helper()
	if err := from.Connect(Context(t), to.Addrs()[0]); err != nil {
		t.Fatal(err)
	}
}

// Converge waits until each node sees as many members as there are nodes, and
// this many links among them.
func Converge(t testing.TB, nodes []*node.Node, links int) {
	t.Helper()
	Eventually(t, fmt.Sprintf("every node to see %d members and %d links", len(nodes), links), func() bool {
		for _, n := range nodes {
			members, ends := n.Members(), 0
			for _, m := range members {
				ends += len(m.Neighbors)
			}
			if len(members) != len(nodes) || ends != 2*links {
				return false
			}
		}
		return true
	})
}

// Context ends with the test, or after Timeout.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Eventually fails the test unless cond becomes true within Timeout.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
