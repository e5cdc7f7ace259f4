package mlp

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
)

// maxGradient is the longest gradient that a step follows in full. Clipping
// lets one learning rate serve tables with outliers too.
const maxGradient = 5

// ErrDiverged means that the loss is no longer a number.
var ErrDiverged = errors.New("training diverged; use a smaller `lr`")

// SGD are the settings of stochastic gradient descent.
type SGD struct {
	Rate   float64
	Epochs int
	Batch  int
	// Prox is FedProx's mu. Each row's loss gains Prox/2 times the squared
	// distance from the weights that Train began with.
	Prox float64
}

// Train passes over the data, in an order drawn from rng, and returns the mean
// loss: the cross-entropy, or half the squared error, without the proximal term.
func (n *Net) Train(ctx context.Context, data Examples, sgd SGD, rng *rand.Rand) (float64, error) {
	if data.Len() == 0 {
		return 0, nil
	}
	batch := min(sgd.Batch, data.Len())
	t := n.newTrainer(batch)
	t.anchor(sgd.Prox)
	var loss float64
	all, rows := make([]int32, data.Len()), make([]int, 0, batch) // half the memory of rng.Perm
	for range sgd.Epochs {
		order := all
		for i := range order {
			order[i] = int32(i)
		}
		rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for len(order) > 0 {
			if err := ctx.Err(); err != nil {
				return 0, err
			}
			rows = rows[:0]
			for _, row := range order[:min(batch, len(order))] {
				rows = append(rows, int(row))
			}
			order = order[len(rows):]
			// A short last batch takes a short step, so every row counts alike.
			loss += t.gradient(data, rows, 1/float32(batch))
			if math.IsNaN(loss) || math.IsInf(loss, 0) {
				return 0, ErrDiverged
			}
			t.step(sgd.Rate)
		}
	}
	return loss / float64(sgd.Epochs*data.Len()), nil
}

// A trainer holds the buffers that the batches of one Train share.
type trainer struct {
	*Net
	values, deltas [][]float32
	gradients      []layer
	prox           float32
	start          []layer // nil without a proximal term
}

func (n *Net) newTrainer(batch int) *trainer {
	t := &trainer{Net: n, values: n.newValues(batch), deltas: n.newValues(batch)}
	for _, l := range n.layers {
		t.gradients = append(t.gradients, layer{weight: make([]float32, len(l.weight)), bias: make([]float32, l.out)})
	}
	return t
}

// anchor has later gradients pull towards the present weights.
func (t *trainer) anchor(prox float64) {
	if t.prox = float32(prox); prox == 0 {
		return
	}
	for _, l := range t.layers {
		t.start = append(t.start, layer{weight: slices.Clone(l.weight), bias: slices.Clone(l.bias)})
	}
}

// gradient returns the summed loss of the rows. It leaves the gradient of that
// loss and of their proximal terms, times scale, in t.gradients.
func (t *trainer) gradient(data Examples, rows []int, scale float32) (loss float64) {
	last := len(t.layers)
	in, out := t.layers[0].in, t.layers[last-1].out
	for i, row := range rows {
		data.Inputs(row, t.values[0][i*in:][:in])
	}
	outputs := t.forward(t.values, len(rows))
	for i, row := range rows {
		loss += lossOf(outputs[i*out:][:out], data.Target(row), t.deltas[last][i*out:][:out])
	}
	sblas.Sscal(len(rows)*out, scale, t.deltas[last], 1)

	for i := last - 1; i >= 0; i-- {
		l, g, delta := t.layers[i], t.gradients[i], t.deltas[i+1]
		mulAtB(g.weight, delta, t.values[i], l.out, len(rows), l.in)
		clear(g.bias)
		for row := range rows {
			sblas.Saxpy(l.out, 1, delta[row*l.out:], 1, g.bias, 1)
		}
		if i > 0 {
			t.propagate(i, t.values, t.deltas, len(rows))
		}
	}
	strength := t.prox * scale * float32(len(rows))
	for i, start := range t.start {
		addDifference(t.gradients[i].weight, strength, t.layers[i].weight, start.weight)
		addDifference(t.gradients[i].bias, strength, t.layers[i].bias, start.bias)
	}
	return loss
}

// propagate takes the gradient from a layer's outputs to those of the layer before it.
func (n *Net) propagate(layer int, values, deltas [][]float32, rows int) {
	l := n.layers[layer]
	mulAB(deltas[layer], deltas[layer+1], l.weight, rows, l.out, l.in)
	for j, v := range values[layer][:rows*l.in] {
		if v == 0 {
			deltas[layer][j] = 0
		}
	}
}

func addDifference(sum []float32, scale float32, a, b []float32) {
	for i := range sum {
		sum[i] += scale * (a[i] - b[i])
	}
}

func (t *trainer) step(rate float64) {
	var squares float64
	for _, g := range t.gradients {
		squares += float64(sblas.Sdot(len(g.weight), g.weight, 1, g.weight, 1) + sblas.Sdot(len(g.bias), g.bias, 1, g.bias, 1))
	}
	if norm := math.Sqrt(squares); norm > maxGradient {
		rate *= maxGradient / norm
	}
	for i, g := range t.gradients {
		sblas.Saxpy(len(g.weight), float32(-rate), g.weight, 1, t.layers[i].weight, 1)
		sblas.Saxpy(len(g.bias), float32(-rate), g.bias, 1, t.layers[i].bias, 1)
	}
}

// lossOf returns one row's loss and writes its gradient into delta.
func lossOf(outputs []float32, target float32, delta []float32) float64 {
	if len(outputs) == 1 {
		delta[0] = outputs[0] - target
		return float64(delta[0]) * float64(delta[0]) / 2
	}
	// Below this a probability is nothing, and its products would be denormal
	// numbers, which are many times slower to compute with.
	const negligible = -30
	top := outputs[argmax(outputs)]
	var sum float32
	for j, v := range outputs {
		delta[j] = 0
		if v-top > negligible {
			delta[j] = float32(math.Exp(float64(v - top)))
		}
		sum += delta[j]
	}
	for j := range delta {
		delta[j] /= sum
	}
	class := int(target)
	delta[class]--
	return math.Log(float64(sum)) - float64(outputs[class]-top)
}
