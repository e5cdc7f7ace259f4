// Package pool is all that an analysis knows of the other sites: a function that adds
// numbers over them, and the order statistics that follow from it.
package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// A Sum replaces counts and sums with their totals over all sites, which are the same to
// the bit everywhere. Either may be empty. Each site must make the same calls, with
// the same lengths, so all that decides on a call must come from the study or from totals.
//
// A call is one trip over the network. A count takes 8 bytes of it while it is under 2⁵¹,
// and a float takes 32.
type Sum func(ctx context.Context, counts []int64, sums []float64) error

// Local returns a Sum for each of some sites that run in one process, each on a
// goroutine of its own.
func Local(sites int) []Sum {
	type meeting struct {
		counts  [][]int64
		sums    [][]float64
		arrived int
		done    chan struct{}
		err     error
	}
	var (
		mu   sync.Mutex
		open *meeting
	)
	all := make([]Sum, sites)
	for site := range all {
		all[site] = func(ctx context.Context, counts []int64, sums []float64) error {
			mu.Lock()
			if open == nil {
				open = &meeting{counts: make([][]int64, sites), sums: make([][]float64, sites), done: make(chan struct{})}
			}
			m := open
			m.counts[site], m.sums[site] = slices.Clone(counts), slices.Clone(sums)
			if m.arrived++; m.arrived == sites {
				open, m.err = nil, errors.Join(addToFirst(m.counts), addToFirst(m.sums))
				close(m.done)
			}
			mu.Unlock()
			select {
			case <-m.done:
				copy(counts, m.counts[0])
				copy(sums, m.sums[0])
				return m.err
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return all
}

func addToFirst[T int64 | float64](parts [][]T) error {
	for _, part := range parts[1:] {
		if len(part) != len(parts[0]) {
			return fmt.Errorf("one site sums %d numbers, and another %d", len(parts[0]), len(part))
		}
		for i, v := range part {
			parts[0][i] += v
		}
	}
	return nil
}
