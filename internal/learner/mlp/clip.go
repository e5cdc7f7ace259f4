package mlp

import (
	"math"
	"slices"
)

const (
	// Unit is the norm, in a [Clipped] sum, of a gradient that is as long as the clip.
	Unit = 1 << 20
	// inputUnit is the norm to which a layer's inputs are scaled before they are rounded.
	inputUnit = 1 << 10
	// exact bounds the integers that a float32 holds without a gap.
	exact     = 1 << 24
	clipBatch = 256
)

// Clipped adds up gradients of single rows, each clipped over all layers together.
//
// A row must move the sum by at most Unit, and no float error of the other rows may depend
// on it. So its gradient is made of integers, from the row alone, and all sums are exact.
// For a dense layer that gradient is the product of the inputs and the outputs' gradient,
// so both are rounded, and its norm is the product of theirs.
type Clipped struct {
	// Sum has each layer's weights and then its biases.
	Sum []float64

	net            *Net
	flipped        [][]float32 // each layer's weights, transposed
	values, deltas [][]float32
	ones           [][]float32 // by layer and row, the input of the bias
	product        []float32
	scales         []float64
}

// Clipped makes room for sums of the network's gradients.
func (n *Net) Clipped() *Clipped {
	c := &Clipped{Sum: make([]float64, n.Size()), net: n, values: n.newValues(clipBatch), deltas: n.newValues(clipBatch), scales: make([]float64, len(n.layers))}
	for _, l := range n.layers {
		c.flipped, c.ones = append(c.flipped, make([]float32, len(l.weight))), append(c.ones, make([]float32, clipBatch))
		if len(l.weight) > len(c.product) {
			c.product = make([]float32, len(l.weight))
		}
	}
	return c
}

// Size counts the weights and biases.
func (n *Net) Size() (size int) {
	for _, l := range n.layers {
		size += len(l.weight) + len(l.bias)
	}
	return size
}

// Move adds a multiple of a vector that is laid out like [Clipped.Sum].
func (n *Net) Move(by float64, direction []float64) {
	for _, l := range n.layers {
		for _, tensor := range [][]float32{l.weight, l.bias} {
			for i, v := range direction[:len(tensor)] {
				tensor[i] += float32(by * v)
			}
			direction = direction[len(tensor):]
		}
	}
}

// Take sets Sum to that of some rows, at the network's present weights. It tells seen of each
// row's loss, and whether its class was predicted. A row with no finite gradient adds nothing.
func (c *Clipped) Take(data Examples, rows []int, clip float64, seen func(loss float64, right bool)) {
	clear(c.Sum)
	layers := c.net.layers
	for i, l := range layers {
		transpose(c.flipped[i], l.weight, l.out, l.in)
	}
	in, out := layers[0].in, layers[len(layers)-1].out
	for batch := range slices.Chunk(rows, clipBatch) {
		for i, row := range batch {
			data.Inputs(row, c.values[0][i*in:][:in])
		}
		outputs := c.forward(len(batch))
		for i, row := range batch {
			y, target := outputs[i*out:][:out], data.Target(row)
			seen(lossOf(y, target, c.deltas[len(layers)][i*out:][:out]), out > 1 && argmax(y) == int(target))
		}
		for i := len(layers) - 1; i > 0; i-- {
			c.net.propagate(i, c.values, c.deltas, len(batch))
		}
		for i := range batch {
			c.round(i, clip)
		}
		sum := c.Sum
		for i, l := range layers {
			c.add(i, len(batch), sum)
			sum = sum[len(l.weight)+l.out:]
		}
	}
}

// forward differs from the network's in that a row's place in the batch changes no bit.
func (c *Clipped) forward(rows int) []float32 {
	for i, l := range c.net.layers {
		mulAB(c.values[i+1], c.values[i], c.flipped[i], rows, l.in, l.out)
		c.net.activate(i, c.values[i+1], rows)
	}
	return c.values[len(c.net.layers)]
}

func (c *Clipped) factors(layer, row int) (inputs, delta []float32) {
	l := c.net.layers[layer]
	return c.values[layer][row*l.in:][:l.in], c.deltas[layer+1][row*l.out:][:l.out]
}

// round turns a row's factors into integers whose products have a norm of at most Unit.
func (c *Clipped) round(row int, clip float64) {
	var square float64
	for i := range c.net.layers {
		inputs, delta := c.factors(i, row)
		scale := inputUnit / math.Sqrt(squares(inputs)+1)
		for j, v := range inputs {
			inputs[j] = float32(math.RoundToEven(float64(v) * scale))
		}
		one := math.RoundToEven(scale)
		c.scales[i], c.ones[i][row] = scale, float32(one)
		square += (squares(inputs) + one*one) * squares(delta) / (scale * scale)
	}
	// Rounding towards zero lengthens nothing, and the margin covers the errors of float64.
	shrink := Unit * (1 - 1e-9) / max(clip, math.Sqrt(square))
	for i, scale := range c.scales {
		inputs, delta := c.factors(i, row)
		for j, v := range delta {
			delta[j] = float32(math.Trunc(float64(v) * shrink / scale))
		}
		if !(square < math.Inf(1)) {
			clear(inputs)
			clear(delta)
			c.ones[i][row] = 0
		}
	}
}

// add adds a layer's products to sum, as many rows at a time as float32 keeps exact.
func (c *Clipped) add(layer, rows int, sum []float64) {
	l := c.net.layers[layer]
	first, room := 0, float64(exact)
	flush := func(end int) {
		mulAtB(c.product, c.deltas[layer+1][first*l.out:], c.values[layer][first*l.in:], l.out, end-first, l.in)
		for j, v := range c.product[:len(l.weight)] {
			sum[j] += float64(v)
		}
		first, room = end, exact
	}
	for row := range rows {
		inputs, delta := c.factors(layer, row)
		most := largest(inputs) * largest(delta)
		if most > room {
			flush(row)
		}
		room -= most
		for j, v := range delta {
			sum[len(l.weight)+j] += float64(v) * float64(c.ones[layer][row])
		}
	}
	flush(rows)
}

func squares(x []float32) (sum float64) {
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return sum
}

func largest(x []float32) float64 {
	var most uint32
	for _, v := range x {
		most = max(most, math.Float32bits(v)&^(1<<31))
	}
	return float64(math.Float32frombits(most))
}
