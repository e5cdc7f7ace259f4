package mlp

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
)

// The three products below are the forward pass and its two gradients. All
// matrices are dense and row-major, and c, which is m by n, is overwritten.

var sblas gonum.Implementation

// mulABt multiplies a (m by k) by the transpose of b (n by k).
func mulABt(c, a, b []float32, m, k, n int) {
	sblas.Sgemm(blas.NoTrans, blas.Trans, m, n, k, 1, a, k, b, k, 0, c, n)
}

// mulAB multiplies a (m by k) by b (k by n).
func mulAB(c, a, b []float32, m, k, n int) {
	sblas.Sgemm(blas.NoTrans, blas.NoTrans, m, n, k, 1, a, k, b, n, 0, c, n)
}

// mulAtB multiplies the transpose of a (k by m) by b (k by n).
func mulAtB(c, a, b []float32, m, k, n int) {
	sblas.Sgemm(blas.Trans, blas.NoTrans, m, n, k, 1, a, m, b, n, 0, c, n)
}
