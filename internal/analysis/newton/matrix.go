package newton

import "math"

// A Matrix is square, and a list of its rows.
type Matrix [][]float64

// NewMatrix returns n rows of n zeros.
func NewMatrix(n int) Matrix {
	m := make(Matrix, n)
	for i := range m {
		m[i] = make([]float64, n)
	}
	return m
}

// Packed is the length of a symmetric matrix's lower triangle, row after row.
func Packed(n int) int { return n * (n + 1) / 2 }

// Unpack returns the symmetric matrix of such a triangle.
func Unpack(n int, packed []float64) Matrix {
	m := NewMatrix(n)
	for i := range n {
		for j, v := range packed[Packed(i):Packed(i+1)] {
			m[i][j], m[j][i] = v, v
		}
	}
	return m
}

// Dot returns the inner product of a and the start of b. The conversion keeps a processor
// from fusing the product with the sum, so all get the same bits.
func Dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += float64(v * b[i])
	}
	return sum
}

// Times returns m times v.
func (m Matrix) Times(v []float64) []float64 {
	product := make([]float64, len(m))
	for i, row := range m {
		product[i] = Dot(row, v)
	}
	return product
}

// Without returns m less its first rows and columns.
func (m Matrix) Without(first int) (rest Matrix) {
	for _, row := range m[first:] {
		rest = append(rest, row[first:])
	}
	return rest
}

// A Factor is the lower triangle L of a matrix that is L times its transpose. It is not
// gonum's, since it must say which column fails, and be the same on every processor.
type Factor [][]float64

// Cholesky factors m, for as long as the earlier columns leave unexplained more than a
// share of each column's size in scale. So m is singular if the factor is shorter, and its
// length is the column at fault. least is the smallest share that was left.
func Cholesky(m, scale Matrix, share float64) (l Factor, least float64) {
	least = 1
	for i := range m {
		row := l.Forward(m[i])
		left := m[i][i] - Dot(row, row)
		if !(left > share*scale[i][i]) {
			break
		}
		l, least = append(l, append(row, math.Sqrt(left))), min(least, left/scale[i][i])
	}
	return l, least
}

// Forward returns the x for which L times x is the start of b.
func (l Factor) Forward(b []float64) []float64 {
	x := make([]float64, len(l), len(l)+1)
	for i, row := range l {
		x[i] = (b[i] - Dot(row[:i], x)) / row[i]
	}
	return x
}

// Backward is Forward for the transpose of L.
func (l Factor) Backward(b []float64) []float64 {
	x := append([]float64(nil), b[:len(l)]...)
	for i := len(l) - 1; i >= 0; i-- {
		x[i] /= l[i][i]
		for j, v := range l[i][:i] {
			x[j] -= float64(v * x[i])
		}
	}
	return x
}

// Solve returns the x for which the factored matrix times x is b.
func (l Factor) Solve(b []float64) []float64 { return l.Backward(l.Forward(b)) }
