package testnet

import (
	"fmt"
	"math/rand/v2"
)

// dials returns, for each peer, the peers that it dials. Those all come before
// it, so their addresses are known by the time it starts.
func dials(topology string, peers int, seed uint64) ([][]int, error) {
	rng := rand.New(rand.NewPCG(seed, topologyStream))
	earlier, ok := map[string]func(i int) []int{
		"full": func(i int) []int { return rng.Perm(i) },
		"line": func(i int) []int { return []int{i - 1} },
		"star": func(int) []int { return []int{0} },
		"ring": func(i int) []int {
			if i == peers-1 && i > 1 {
				return []int{0, i - 1}
			}
			return []int{i - 1}
		},
		"random": func(i int) []int { return rng.Perm(i)[:min(i, 2)] },
	}[topology]
	if !ok {
		return nil, fmt.Errorf("`topology` is full, ring, line, star or random, not %q", topology)
	}
	all := make([][]int, peers)
	for i := 1; i < peers; i++ {
		all[i] = earlier(i)
	}
	return all, nil
}
