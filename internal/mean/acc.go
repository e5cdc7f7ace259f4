package mean

import (
	"cmp"
	"math"
	"slices"

	"github.com/x448/float16"
)

// Acc combines equally long runs of elements. The zero value is ready for
// Reset, which reuses its memory.
//
// Every product is converted explicitly, which keeps arm64 from fusing it with
// the addition and so from rounding differently than amd64.
type Acc struct {
	sum   []float64
	max   []byte
	empty bool
}

// Reset forgets what was added.
func (a *Acc) Reset() { a.empty = true }

// Add adds weight times src, or for integers and bools takes the maximum. All
// weights together should come to 1, so that the sum cannot overflow.
func (a *Acc) Add(k Kind, src []byte, weight float64) {
	first := a.empty
	a.empty = false
	if !k.Float() {
		a.addMax(k, src, first)
		return
	}
	n := len(src) / k.Width()
	if first {
		a.sum = slices.Grow(a.sum[:0], n)[:n]
		// Unlike +0, -0 changes no value that is added to it.
		for filled := copy(a.sum, []float64{math.Copysign(0, -1)}); filled < n; {
			filled += copy(a.sum[filled:], a.sum[:filled])
		}
	}
	done := addVectors(a.sum[:n], k, src, weight)
	sum, src, n := a.sum[done:n], src[done*k.Width():], n-done
	switch k {
	case F64:
		for i, v := range View[float64](src)[:n] {
			s := sum[i] + float64(weight*v)
			if math.IsInf(s, 0) && !math.IsInf(v, 0) && !math.IsInf(sum[i], 0) {
				s = math.Copysign(math.MaxFloat64, s) // rounded past the largest input
			}
			sum[i] = s
		}
	case F32:
		for i, v := range View[float32](src)[:n] {
			sum[i] += float64(weight * float64(v))
		}
	case F16:
		for i, v := range View[float16.Float16](src)[:n] {
			sum[i] += float64(weight * float64(v.Float32()))
		}
	case BF16:
		for i, v := range View[uint16](src)[:n] {
			sum[i] += float64(weight * float64(fromBF16(v)))
		}
	}
}

// Scale multiplies the floats added so far, to make room for a further weight.
func (a *Acc) Scale(by float64) {
	for i := range a.sum {
		a.sum[i] *= by
	}
}

// Store writes the result to dst as elements of kind k.
func (a *Acc) Store(k Kind, dst []byte) {
	if k.Float() {
		Store(dst, k, a.sum)
	} else {
		copy(dst, a.max)
	}
}

func (a *Acc) addMax(k Kind, src []byte, first bool) {
	if first {
		a.max = append(a.max[:0], src...)
		return
	}
	switch k {
	case I64:
		takeMax[int64](a.max, src)
	case U64:
		takeMax[uint64](a.max, src)
	case I32:
		takeMax[int32](a.max, src)
	case U32:
		takeMax[uint32](a.max, src)
	case I16:
		takeMax[int16](a.max, src)
	case U16:
		takeMax[uint16](a.max, src)
	case I8:
		takeMax[int8](a.max, src)
	default:
		takeMax[uint8](a.max, src)
	}
}

func takeMax[T cmp.Ordered](dst, src []byte) {
	out := View[T](dst)
	for i, v := range View[T](src) {
		out[i] = max(out[i], v)
	}
}
