package mlp

import (
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/blas"
)

// Small integers keep every sum exact, in whatever order it is taken.
func integers(rng *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rng.IntN(19) - 9)
	}
	return values
}

func TestProductsOfEveryShapeMatchTheirDefinition(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 0))
	for range 200 {
		m, k, n := 1+rng.IntN(40), 1+rng.IntN(9), 1+rng.IntN(40)
		a, b, want := integers(rng, m*k), integers(rng, k*n), make([]float32, m*n+1)
		for i := range m * n {
			for j := range k {
				want[i] += a[i/n*k+j] * b[j*n+i%n]
			}
		}
		at, bt := make([]float32, m*k), make([]float32, k*n)
		transpose(at, a, m, k)
		transpose(bt, b, k, n)
		for name, multiply := range map[string]func(c []float32){
			"AB":  func(c []float32) { mulAB(c, a, b, m, k, n) },
			"AtB": func(c []float32) { mulAtB(c, at, b, m, k, n) },
			"ABt": func(c []float32) { mulABt(c, a, bt, m, k, n) },
		} {
			got := append(integers(rng, m*n), 0)
			if multiply(got[:m*n]); !slices.Equal(got, want) {
				t.Fatalf("%s of %d by %d by %d is %v, want %v", name, m, k, n, got, want)
			}
		}
	}
}

// BenchmarkFirstLayer takes a batch of images forward, and the weights' gradient.
func BenchmarkFirstLayer(b *testing.B) {
	const batch, in, out = 32, 784, 128
	rng := rand.New(rand.NewPCG(3, 0))
	x, w, y, grad := integers(rng, batch*in), integers(rng, out*in), make([]float32, batch*out), make([]float32, out*in)
	b.Run("gonum", func(b *testing.B) {
		for b.Loop() {
			sblas.Sgemm(blas.NoTrans, blas.Trans, batch, out, in, 1, x, in, w, in, 0, y, out)
			sblas.Sgemm(blas.Trans, blas.NoTrans, out, in, batch, 1, y, out, x, in, 0, grad, in)
		}
	})
	b.Run("tiles", func(b *testing.B) {
		for b.Loop() {
			mulABt(y, x, w, batch, in, out)
			mulAtB(grad, y, x, out, batch, in)
		}
	})
}
