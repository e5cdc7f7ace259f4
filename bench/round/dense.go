//go:build unix

package main

import (
	"context"
	"math"

	"github.com/p2pnode/p2pnode/weights"
)

// denseValue is a worker's update in a dense run: as good as random between -1 and 1,
// and the same in workers/work.py.
func denseValue(rank, i int) float32 {
	x := uint32(i)*2654435761 + uint32(rank+1)*2246822519
	x = (x ^ x>>15) * 2654435761
	return float32(int32(x)) / (1 << 31)
}

// deviation is the largest error of a dense run's result against the float64 mean.
func deviation(values []float32, peers int) (worst float64) {
	for i, v := range values {
		sum := 0.0
		for rank := range peers {
			sum += float64(1+rank) * float64(denseValue(rank, i))
		}
		worst = max(worst, math.Abs(float64(v)-sum/float64(peers*(peers+1)/2)))
	}
	return worst
}

func (t *trainer) averageDense(ctx context.Context, model *weights.Model, values []float32) (line, error) {
	for i := range values {
		values[i] = denseValue(t.Rank, i)
	}
	r, err := t.job.Average(ctx, model, int64(1+t.Rank))
	if err != nil || t.Rank > 0 {
		return line{Hash: r.Hash}, err
	}
	values, err = weights.Values[float32](r.Model.Tensors["w"])
	return line{Hash: r.Hash, Deviation: new(deviation(values, t.Peers))}, err
}
