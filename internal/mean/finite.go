package mean

import (
	"iter"
	"math"

	"github.com/x448/float16"
)

// At returns element i of a run of floats.
func At(k Kind, b []byte, i int) float64 {
	switch k {
	case F64:
		return View[float64](b)[i]
	case F32:
		return float64(View[float32](b)[i])
	case F16:
		return float64(View[float16.Float16](b)[i].Float32())
	default:
		return float64(fromBF16(View[uint16](b)[i]))
	}
}

// NonFinite yields the index and value of each NaN and infinity in b.
func NonFinite(k Kind, b []byte) iter.Seq2[int, float64] {
	return func(yield func(int, float64) bool) {
		if !k.Float() {
			return
		}
		const block = 4096
		for start := 0; start < len(b); start += block {
			part := b[start:min(start+block, len(b))]
			clean := len(part) &^ 31
			if !finite(k, View[uint64](part[:clean])) {
				clean = 0
			}
			for i := clean / k.Width(); i < len(part)/k.Width(); i++ {
				v := At(k, part, i)
				if (math.IsNaN(v) || math.IsInf(v, 0)) && !yield(start/k.Width()+i, v) {
					return
				}
			}
		}
	}
}

// finite tests all the elements in a word at once: adding one to an exponent
// carries into the sign bit only if the exponent is all ones.
func finite(k Kind, words []uint64) bool {
	var exponent uint64
	switch k {
	case F64:
		exponent = 0x7ff0000000000000
	case F32:
		exponent = 0x7f8000007f800000
	case F16:
		exponent = 0x7c007c007c007c00
	default:
		exponent = 0x7f807f807f807f80
	}
	one := exponent &^ (exponent << 1)
	sign := exponent + one
	seen, done := carryVectors(words, exponent, one)
	for words = words[done:]; len(words) >= 4; words = words[4:] {
		seen |= (words[0]&exponent + one) | (words[1]&exponent + one) | (words[2]&exponent + one) | (words[3]&exponent + one)
	}
	return seen&sign == 0
}
