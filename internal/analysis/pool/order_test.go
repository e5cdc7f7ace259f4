package pool

import (
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func TestOrderStatisticsAreThoseOfThePooledValues(t *testing.T) {
	value := rapid.OneOf(rapid.Float64Range(-1e100, 1e100), rapid.SampledFrom([]float64{math.NaN(), 0, math.Copysign(0, -1), -3, 2.5, 7}))
	shares := []float64{0, 0.25, 0.5, 0.9, 1}
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(rapid.SliceOfN(value, 0, 12), 1, 4).Draw(t, "sites")
		all := slices.DeleteFunc(slices.Concat(parts...), math.IsNaN)
		slices.Sort(all)
		distinct := slices.Compact(slices.Clone(all))
		var wg sync.WaitGroup
		for i, sum := range Local(len(parts)) {
			wg.Go(func() {
				q, n, err := Quantiles(t.Context(), sum, [][]float64{nil, parts[i]}, shares)
				if err != nil || n[0] != 0 || !math.IsNaN(q[0][0]) || n[1] != int64(len(all)) {
					t.Errorf("got %v of %v values, and %v", q, n, err)
				}
				for j, share := range shares {
					if at := share * float64(len(all)-1); len(all) > 0 {
						low, high := all[int(at)], all[int(math.Ceil(at))]
						if want := low + float64((at-math.Floor(at))*(high-low)); q[1][j] != want {
							t.Errorf("quantile %v is %v, want %v", share, q[1][j], want)
						}
					}
				}
				if got, err := Distinct(t.Context(), sum, parts[i], max(len(distinct), 1)); err != nil || !slices.Equal(got, distinct) {
					t.Errorf("distinct values are %v (%v), want %v", got, err, distinct)
				}
				if _, err := Distinct(t.Context(), sum, parts[i], len(distinct)-1); !errors.Is(err, ErrTooMany) {
					t.Errorf("past the limit: %v", err)
				}
			})
		}
		wg.Wait()
	})
}
