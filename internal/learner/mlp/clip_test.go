package mlp

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
)

func clippedSum(n *Net, data examples, rows []int, clip float64) []float64 {
	c := n.Clipped()
	c.Take(data, rows, clip, func(float64, bool) {})
	return c.Sum
}

func TestAClippedGradientIsTheTrueOneShortened(t *testing.T) {
	n, _ := newNet(t, 20, 17, 3)
	data := draw(5, 20, sameSign)
	for row := range 5 {
		plain := n.newTrainer(1)
		plain.gradient(data, []int{row}, 1)
		var want []float64
		for _, g := range plain.gradients {
			for _, v := range slices.Concat(g.weight, g.bias) {
				want = append(want, float64(v))
			}
		}
		norm := floats.Norm(want, 2)
		for _, clip := range []float64{norm / 10, 2 * norm} {
			got := clippedSum(n, data, []int{row}, clip)
			if floats.Scale(max(clip, norm)/Unit, got); floats.Distance(got, want, 2) > 0.02*norm {
				t.Errorf("row %d with a clip of %v is off by %v of %v", row, clip, floats.Distance(got, want, 2), norm)
			}
		}
	}
}

func TestNoRowMovesASumByMoreThanTheClip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	wild := []float32{0, 1e-40, 1, -7, 3e4, 1e19, -math.MaxFloat32, float32(math.Inf(1)), float32(math.NaN())}
	for _, widths := range [][]int{{1, 2}, {19, 1}, {35, 18, 3}, {6, 33, 7, 1}} {
		n, _ := newNet(t, widths...)
		// Rows that are alike make the partial sums as large as they can be.
		data := draw(clipBatch+40, widths[0], func([]float32) float32 { return 0 })
		var others []int
		for row, x := range data.x {
			others, x[0] = append(others, row), 40+x[0]
		}
		without, longest := clippedSum(n, data, others, 0.01), 0.0
		for trial := range 24 {
			x, y := make([]float32, widths[0]), float32(1)
			for i := range x {
				if x[i] = float32(rng.NormFloat64()); rng.IntN(len(x)) < 2 {
					x[i] = wild[trial%len(wild)]
				}
			}
			if widths[len(widths)-1] == 1 {
				y = wild[rng.IntN(len(wild))]
			}
			data.x, data.y = append(data.x, x), append(data.y, y)
			row := data.Len() - 1
			moved := clippedSum(n, data, slices.Insert(slices.Clone(others), rng.IntN(len(others)), row), 0.01)
			floats.Sub(moved, without)
			if !slices.Equal(moved, clippedSum(n, data, []int{row}, 0.01)) {
				t.Fatalf("%v: the row %v, %v changes what the others add", widths, x, y)
			}
			if longest = max(longest, math.Sqrt(floats.Dot(moved, moved))); !(longest <= Unit) {
				t.Fatalf("%v: the row %v, %v moves the sum by %v", widths, x, y, longest)
			}
		}
		if longest < 0.98*Unit {
			t.Errorf("%v: no row came near the clip: %v", widths, longest)
		}
	}
}
