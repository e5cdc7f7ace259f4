package mlp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/weights"
)

type examples struct {
	x [][]float32
	y []float32
}

func (e examples) Len() int                    { return len(e.y) }
func (e examples) Inputs(row int, x []float32) { copy(x, e.x[row]) }
func (e examples) Target(row int) float32      { return e.y[row] }

func draw(rows, inputs int, target func(x []float32) float32) examples {
	rng := rand.New(rand.NewPCG(7, uint64(rows)))
	var e examples
	for range rows {
		x := make([]float32, inputs)
		for i := range x {
			x[i] = float32(rng.NormFloat64())
		}
		e.x, e.y = append(e.x, x), append(e.y, target(x))
	}
	return e
}

func sameSign(x []float32) float32 {
	if x[0]*x[1] > 0 {
		return 1
	}
	return 0
}

func newNet(t testing.TB, widths ...int) (*Net, *weights.Model) {
	t.Helper()
	m := New(widths, 1)
	n, err := Open(m, widths[0], widths[len(widths)-1])
	if err != nil {
		t.Fatal(err)
	}
	return n, m
}

func train(t testing.TB, n *Net, data examples, epochs int) {
	t.Helper()
	if _, err := n.Train(t.Context(), data, SGD{Rate: 0.05, Epochs: epochs, Batch: 32}, rand.New(rand.NewPCG(1, 2))); err != nil {
		t.Fatal(err)
	}
}

func squaredDistance(a, b *Net) (sum float64) {
	for i, l := range a.layers {
		other := slices.Concat(b.layers[i].weight, b.layers[i].bias)
		for j, v := range slices.Concat(l.weight, l.bias) {
			sum += math.Pow(float64(v-other[j]), 2)
		}
	}
	return sum
}

func TestTheProximalTermKeepsTheWeightsNearTheirStart(t *testing.T) {
	start, _ := newNet(t, 2, 8, 2)
	farthest := math.Inf(1)
	for _, prox := range []float64{0, 0.1, 1} {
		n, _ := newNet(t, 2, 8, 2)
		if _, err := n.Train(t.Context(), draw(200, 2, sameSign), SGD{Rate: 0.1, Epochs: 20, Batch: 32, Prox: prox}, rand.New(rand.NewPCG(1, 2))); err != nil {
			t.Fatal(err)
		}
		moved := squaredDistance(n, start)
		if moved == 0 || moved > farthest/2 {
			t.Errorf("with mu %v the weights moved by %v, and with a smaller one by %v", prox, moved, farthest)
		}
		farthest = moved
	}
}

func TestTheGradientIsTheSlopeOfTheLoss(t *testing.T) {
	for _, c := range []struct {
		outputs int
		prox    float64
	}{{1, 0}, {3, 0}, {3, 0.7}} {
		n, _ := newNet(t, 4, 6, 5, c.outputs)
		start, _ := newNet(t, 4, 6, 5, c.outputs)
		exact, probe := n.newTrainer(3), n.newTrainer(3)
		exact.anchor(c.prox)
		for _, l := range n.layers {
			for j := range l.bias {
				l.bias[j] = 0.1 // with none, a row can sit right on a ReLU's kink
			}
			sblas.Sscal(len(l.weight), 1.25, l.weight, 1)
		}
		data, rows := draw(3, 4, sameSign), []int{0, 1, 2}
		loss := func() float64 { return probe.gradient(data, rows, 1) + 3*c.prox/2*squaredDistance(n, start) }
		exact.gradient(data, rows, 1)
		for i, l := range n.layers {
			for _, p := range [][2][]float32{{l.weight, exact.gradients[i].weight}, {l.bias, exact.gradients[i].bias}} {
				for j, was := range p[0] {
					const h = 1e-3
					p[0][j] = was + h
					above := loss()
					p[0][j] = was - h
					below := loss()
					p[0][j] = was
					if slope := (above - below) / (2 * h); math.Abs(slope-float64(p[1][j])) > 5e-3 {
						t.Errorf("%+v, layer %d, value %d: the gradient is %v and the slope %v", c, i, j, p[1][j], slope)
					}
				}
			}
		}
	}
}

func TestItLearnsWhatNoLineCan(t *testing.T) {
	for outputs, target := range map[int]func([]float32) float32{
		2: sameSign,
		1: func(x []float32) float32 { return max(x[0], -x[0]) - x[1] },
	} {
		n, _ := newNet(t, 2, 32, outputs)
		train(t, n, draw(500, 2, target), 40)
		test := draw(300, 2, target)
		var miss float64
		for i, p := range n.Predict(test) {
			miss += math.Abs(float64(p-test.y[i])) / 300
		}
		if miss > 0.1 {
			t.Errorf("with %d outputs the mean error is %.3f", outputs, miss)
		}
	}
}

func TestASeedGivesOneModelWithPyTorchNames(t *testing.T) {
	data := draw(100, 3, sameSign)
	a, first := newNet(t, 3, 8, 2)
	b, second := newNet(t, 3, 8, 2)
	start := first.Hash()
	train(t, a, data, 2)
	train(t, b, data, 2)
	if first.Hash() != second.Hash() || first.Hash() == start || New([]int{3, 8, 2}, 2).Hash() == start {
		t.Error("the weights must follow from the seed and the training, and change with each")
	}
	shapes := map[string][]int{}
	for name, tensor := range first.Tensors {
		shapes[name] = tensor.Shape
	}
	if got := fmt.Sprint(shapes); got != "map[0.bias:[8] 0.weight:[8 3] 2.bias:[2] 2.weight:[2 8]]" {
		t.Errorf("the tensors are %s", got)
	}
}

func TestOpenNamesWhatDoesNotFit(t *testing.T) {
	m := New([]int{3, 8, 2}, 1)
	if _, err := Open(m, 4, 2); err == nil || !strings.Contains(err.Error(), `"0.weight" of shape [n 4]`) {
		t.Errorf("other inputs: %v", err)
	}
	if _, err := Open(m, 3, 5); err == nil || !strings.Contains(err.Error(), "needs 5") {
		t.Errorf("other outputs: %v", err)
	}
}

func TestTrainingStopsWhenCanceledOrDiverged(t *testing.T) {
	n, _ := newNet(t, 2, 4, 1)
	data, rng := draw(50, 2, sameSign), rand.New(rand.NewPCG(1, 1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := n.Train(ctx, data, SGD{Rate: 0.1, Epochs: 1, Batch: 8}, rng); !errors.Is(err, context.Canceled) {
		t.Errorf("canceled: %v", err)
	}
	if _, err := n.Train(t.Context(), data, SGD{Rate: 1e30, Epochs: 5, Batch: 8}, rng); !errors.Is(err, ErrDiverged) {
		t.Errorf("a rate of 1e30: %v", err)
	}
}

func BenchmarkTrain(b *testing.B) {
	n, _ := newNet(b, 784, 128, 10)
	data := draw(3200, 784, sameSign)
	for b.Loop() {
		train(b, n, data, 1)
	}
	b.ReportMetric(float64(b.N*data.Len())/b.Elapsed().Seconds(), "rows/s")
}
