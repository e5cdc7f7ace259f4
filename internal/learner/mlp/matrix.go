package mlp

import (
	"slices"
	"sync"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
)

// The three products below are the forward pass and its two gradients. All
// matrices are dense and row-major, and c, which is m by n, is overwritten. Where
// the processor has a kernel for tiles, gonum does only the columns that remain.

var sblas gonum.Implementation

// The size of a tile of c.
const tileRows, tileColumns = 4, 16

var transposed = sync.Pool{New: func() any { return new([]float32) }}

// mulABt multiplies a (m by k) by the transpose of b (n by k).
func mulABt(c, a, b []float32, m, k, n int) {
	done := 0
	if hasTiles && m >= tileColumns {
		// b is the weights, and a batch is the cheaper one to transpose.
		done = m - m%tileColumns
		buf := transposed.Get().(*[]float32)
		defer transposed.Put(buf)
		*buf = slices.Grow((*buf)[:0], done*(k+n))[:done*(k+n)]
		at, ct := (*buf)[:done*k], (*buf)[done*k:]
		transpose(at, a, done, k)
		tiles(ct, b, at, n, k, done, k, 1)
		transpose(c, ct, n, done)
	}
	if done < m {
		sblas.Sgemm(blas.NoTrans, blas.Trans, m-done, n, k, 1, a[done*k:], k, b, k, 0, c[done*n:], n)
	}
}

// mulAB multiplies a (m by k) by b (k by n).
func mulAB(c, a, b []float32, m, k, n int) {
	if done := tiles(c, a, b, m, k, n, k, 1); done < n {
		sblas.Sgemm(blas.NoTrans, blas.NoTrans, m, n-done, k, 1, a, k, b[done:], n, 0, c[done:], n)
	}
}

// mulAtB multiplies the transpose of a (k by m) by b (k by n).
func mulAtB(c, a, b []float32, m, k, n int) {
	if done := tiles(c, a, b, m, k, n, 1, m); done < n {
		sblas.Sgemm(blas.Trans, blas.NoTrans, m, n-done, k, 1, a, m, b[done:], n, 0, c[done:], n)
	}
}

// tiles computes the first columns of a times b, and says how many. Element (i, j)
// of a is at i*down + j*across.
func tiles(c, a, b []float32, m, k, n, down, across int) int {
	if !hasTiles || m == 0 || k == 0 || n < tileColumns {
		return 0
	}
	_, _, _ = c[m*n-1], a[m*k-1], b[k*n-1] // the kernel checks no bounds
	done := n - n%tileColumns
	for i := 0; i < m; {
		rows, cDown, aDown := tileRows, n, down
		if m-i < tileRows {
			rows, cDown, aDown = 1, 0, 0 // the same row four times
		}
		for j := 0; j < done; j += tileColumns {
			tile(&c[i*n+j], cDown, &a[i*down], aDown, across, &b[j], n, k)
		}
		i += rows
	}
	return done
}

func transpose(dst, src []float32, rows, columns int) {
	for i := range rows {
		for j, v := range src[i*columns : (i+1)*columns] {
			dst[j*rows+i] = v
		}
	}
}
