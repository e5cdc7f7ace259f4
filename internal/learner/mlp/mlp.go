// Package mlp is a multilayer perceptron in float32, trained by stochastic
// gradient descent. It works in place on a [weights.Model] whose tensors are
// named and shaped like those of PyTorch's
//
//	nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear(b, c))
//
// A network with one output does regression, and any other classifies.
package mlp

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/p2pnode/p2pnode/weights"
)

// Examples are the rows that a network learns from or predicts.
type Examples interface {
	Len() int
	// Inputs writes all of row's inputs into x.
	Inputs(row int, x []float32)
	// Target returns the index of row's class, or the value to regress on.
	Target(row int) float32
}

// A Net is a view of a model's tensors as layers. It is not safe for
// concurrent use.
type Net struct {
	layers []layer
}

type layer struct {
	in, out int
	weight  []float32 // out rows of in
	bias    []float32
}

// tensorNames skips every other index, where PyTorch counts the activation.
func tensorNames(layer int) (weight, bias string) {
	return fmt.Sprintf("%d.weight", 2*layer), fmt.Sprintf("%d.bias", 2*layer)
}

// New returns random weights for layers of the given widths, from the inputs
// to the outputs.
func New(widths []int, seed uint64) *weights.Model {
	rng := rand.New(rand.NewPCG(seed, 0))
	m := &weights.Model{Tensors: map[string]weights.Tensor{}}
	for i := range len(widths) - 1 {
		in, out := widths[i], widths[i+1]
		bound := 1 / math.Sqrt(float64(in)) // as in PyTorch
		w := make([]float32, out*in)
		for j := range w {
			w[j] = float32((rng.Float64() - 0.5) * 2 * bound)
		}
		weight, bias := tensorNames(i)
		m.Tensors[weight] = weights.Of(w, out, in)
		m.Tensors[bias] = weights.Of(make([]float32, out))
	}
	return m
}

// Open returns the network in m, which must have that many inputs and outputs.
// Training it changes m.
func Open(m *weights.Model, inputs, outputs int) (*Net, error) {
	if len(m.Tensors) == 0 || len(m.Tensors)%2 != 0 {
		return nil, fmt.Errorf("the model has %d tensors, not a weight and a bias for each layer", len(m.Tensors))
	}
	n := &Net{}
	width := inputs
	for i := range len(m.Tensors) / 2 {
		weight, bias := tensorNames(i)
		w, b := m.Tensors[weight], m.Tensors[bias]
		if w.DType != weights.F32 || len(w.Shape) != 2 || w.Shape[0] < 1 || w.Shape[1] != width {
			return nil, fmt.Errorf("the model needs an F32 tensor %q of shape [n %d]", weight, width)
		}
		if b.DType != weights.F32 || len(b.Shape) != 1 || b.Shape[0] != w.Shape[0] {
			return nil, fmt.Errorf("the model needs an F32 tensor %q of shape [%d]", bias, w.Shape[0])
		}
		l := layer{in: width, out: w.Shape[0]}
		var err error
		if l.weight, err = weights.Values[float32](w); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", weight, err)
		}
		if l.bias, err = weights.Values[float32](b); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", bias, err)
		}
		n.layers, width = append(n.layers, l), l.out
	}
	if width != outputs {
		return nil, fmt.Errorf("the model has %d outputs, and the data needs %d", width, outputs)
	}
	return n, nil
}

// Predict returns, for each row, the index of the likeliest class or the
// regressed value.
func (n *Net) Predict(data Examples) []float32 {
	predictions := make([]float32, data.Len())
	n.each(data, func(row int, outputs []float32) {
		if predictions[row] = outputs[0]; len(outputs) > 1 {
			predictions[row] = float32(argmax(outputs))
		}
	})
	return predictions
}

// Probabilities returns, for one row after another, that of each class.
func (n *Net) Probabilities(data Examples) []float32 {
	all := make([]float32, 0, data.Len()*n.layers[len(n.layers)-1].out)
	n.each(data, func(_ int, logits []float32) {
		top, sum := logits[argmax(logits)], 0.0
		for _, v := range logits {
			sum += math.Exp(float64(v - top))
		}
		for _, v := range logits {
			all = append(all, float32(math.Exp(float64(v-top))/sum))
		}
	})
	return all
}

func (n *Net) each(data Examples, take func(row int, outputs []float32)) {
	const batch = 64
	values := n.newValues(batch)
	in, out := n.layers[0].in, n.layers[len(n.layers)-1].out
	for first := 0; first < data.Len(); first += batch {
		rows := min(batch, data.Len()-first)
		for i := range rows {
			data.Inputs(first+i, values[0][i*in:][:in])
		}
		outputs := n.forward(values, rows)
		for i := range rows {
			take(first+i, outputs[i*out:][:out])
		}
	}
}

// newValues makes room for a batch's inputs and for each layer's outputs.
func (n *Net) newValues(batch int) [][]float32 {
	values := [][]float32{make([]float32, batch*n.layers[0].in)}
	for _, l := range n.layers {
		values = append(values, make([]float32, batch*l.out))
	}
	return values
}

// forward fills values from its first element, and returns the last.
func (n *Net) forward(values [][]float32, rows int) []float32 {
	for i, l := range n.layers {
		mulABt(values[i+1][:rows*l.out], values[i], l.weight, rows, l.in, l.out)
		n.activate(i, values[i+1], rows)
	}
	return values[len(n.layers)]
}

// activate adds a layer's bias to its products, and rectifies them unless it is the last.
func (n *Net) activate(layer int, products []float32, rows int) {
	l, hidden := n.layers[layer], layer < len(n.layers)-1
	for row := range rows {
		y := products[row*l.out:][:l.out]
		for j, b := range l.bias {
			if y[j] += b; hidden {
				y[j] = max(y[j], 0)
			}
		}
	}
}

func argmax(v []float32) int {
	best := 0
	for i := range v {
		if v[i] > v[best] {
			best = i
		}
	}
	return best
}
