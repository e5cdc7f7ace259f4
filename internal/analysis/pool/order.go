package pool

import (
	"context"
	"errors"
	"math"
	"slices"
)

// Order statistics come from counts in ranges of values. Each trip cuts the ranges that
// are still of interest into 16, by the next four bits of a float, so 16 trips end at
// single values. Round numbers are found sooner, since each range's first value is also
// counted apart.
const (
	digitBits = 4
	parts     = 1 << digitBits
)

// keyOf orders floats as integers, and keeps their trailing zeros.
func keyOf(v float64) uint64 {
	if magnitude := math.Float64bits(math.Abs(v)); v < 0 {
		return 1<<63 - magnitude
	} else {
		return 1<<63 + magnitude
	}
}

func valueOf(key uint64) float64 {
	if key < 1<<63 {
		return -math.Float64frombits(1<<63 - key)
	}
	return math.Float64frombits(key - 1<<63)
}

// A span is the values of one column whose keys start alike.
type span struct {
	column int
	first  uint64
	below  int64    // how many of all sites' values are lower
	own    []uint64 // this site's keys in it, sorted
}

// search calls found for each distinct value that holds a wanted rank. Ranks count from 0,
// and wanted is asked about those from low up to, but not including, high. sized first
// gets the number of each column's values.
func search(ctx context.Context, sum Sum, columns [][]float64, sized func(column int, n int64),
	wanted func(column int, low, high int64) bool, found func(column int, v float64, low, high int64) error,
) error {
	spans := make([]span, len(columns))
	for c, values := range columns {
		keys := make([]uint64, 0, len(values))
		for _, v := range values {
			if !math.IsNaN(v) {
				keys = append(keys, keyOf(v))
			}
		}
		slices.Sort(keys)
		spans[c] = span{column: c, own: keys}
	}
	for shift := 64 - digitBits; len(spans) > 0; shift -= digitBits {
		// Part 0 of a span is its first value, and the others lack that.
		const width = parts + 1
		counts := make([]int64, len(spans)*width)
		for i, s := range spans {
			for _, key := range s.own {
				if key == s.first {
					counts[i*width]++
				} else {
					counts[i*width+1+int(key>>shift%parts)]++
				}
			}
		}
		totals := slices.Clone(counts)
		if err := sum(ctx, totals, nil); err != nil {
			return err
		}
		var next []span
		for i, s := range spans {
			if shift == 64-digitBits {
				var n int64
				for _, count := range totals[i*width:][:width] {
					n += count
				}
				sized(s.column, n)
			}
			low, own := s.below, s.own
			for part := range width {
				high, mine := low+totals[i*width+part], counts[i*width+part]
				first := s.first | uint64(max(part-1, 0))<<shift
				switch {
				case high == low || !wanted(s.column, low, high):
				case part == 0 || shift == 0:
					if err := found(s.column, valueOf(first), low, high); err != nil {
						return err
					}
				default:
					next = append(next, span{s.column, first, low, own[:mine]})
				}
				low, own = high, own[mine:]
			}
		}
		spans = next
	}
	return nil
}

// Quantiles returns each column's exact quantiles over all sites, as R and NumPy define
// them by default, and the number of its values. NaN is no value, and is also the
// quantile of none. All columns share up to 16 trips.
func Quantiles(ctx context.Context, sum Sum, columns [][]float64, shares []float64) (quantiles [][]float64, n []int64, err error) {
	n = make([]int64, len(columns))
	ranks, values := make([][]int64, len(columns)), make([]map[int64]float64, len(columns))
	place := func(c int, share float64) (low, high int64, weight float64) {
		at := float64(share * float64(n[c]-1))
		return int64(at), int64(math.Ceil(at)), at - math.Floor(at)
	}
	within := func(c int, low, high int64) []int64 {
		from, _ := slices.BinarySearch(ranks[c], low)
		to, _ := slices.BinarySearch(ranks[c], high)
		return ranks[c][from:to]
	}
	err = search(ctx, sum, columns, func(c int, size int64) {
		n[c], values[c] = size, map[int64]float64{}
		for _, share := range shares {
			low, high, _ := place(c, share)
			ranks[c] = append(ranks[c], low, high)
		}
		slices.Sort(ranks[c])
	}, func(c int, low, high int64) bool {
		return len(within(c, low, high)) > 0
	}, func(c int, v float64, low, high int64) error {
		for _, rank := range within(c, low, high) {
			values[c][rank] = v
		}
		return nil
	})
	quantiles = make([][]float64, len(columns))
	for c := range columns {
		for _, share := range shares {
			q := math.NaN()
			if low, high, weight := place(c, share); n[c] > 0 {
				q = values[c][low] + float64(weight*(values[c][high]-values[c][low]))
			}
			quantiles[c] = append(quantiles[c], q)
		}
	}
	return quantiles, n, err
}

// ErrTooMany is the error of Distinct past its limit.
var ErrTooMany = errors.New("too many distinct values")

// Distinct returns, in rising order, the values that any site has, if they are no more
// than limit. Every site learns them, and how often each occurs.
func Distinct(ctx context.Context, sum Sum, values []float64, limit int) (distinct []float64, err error) {
	bounded := func(ctx context.Context, counts []int64, _ []float64) error {
		if len(distinct)+len(counts)/(parts+1) > limit {
			return ErrTooMany
		}
		return sum(ctx, counts, nil)
	}
	err = search(ctx, bounded, [][]float64{values}, func(int, int64) {}, func(int, int64, int64) bool { return true },
		func(_ int, v float64, _, _ int64) error {
			if distinct = append(distinct, v); len(distinct) > limit {
				return ErrTooMany
			}
			return nil
		})
	slices.Sort(distinct)
	return distinct, err
}
