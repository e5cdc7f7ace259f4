package mean

import "github.com/klauspost/cpuid/v2"

var hasVectors = cpuid.CPU.Supports(cpuid.AVX2, cpuid.F16C)

// Each takes a positive multiple of 8 elements, and gives the portable code's bits.

//go:noescape
func addF32(sum *float64, src *byte, n int, weight float64)

//go:noescape
func addBF16(sum *float64, src *byte, n int, weight float64)

//go:noescape
func addF16(sum *float64, src *byte, n int, weight float64)

//go:noescape
func storeF16(dst *byte, values *float64, n int)

//go:noescape
func storeF32(dst *byte, values *float64, n int)

// carries takes a positive multiple of 16 words.
//
//go:noescape
func carries(words *uint64, n int, exponent, one uint64) uint64

// addVectors adds weight times the first elements of src, and says how many.
func addVectors(sum []float64, k Kind, src []byte, weight float64) int {
	n := len(sum) &^ 7
	switch {
	case !hasVectors || n == 0 || k == F64:
		return 0
	case k == F32:
		addF32(&sum[0], &src[:4*n][0], n, weight)
	case k == BF16:
		addBF16(&sum[0], &src[:2*n][0], n, weight)
	default:
		addF16(&sum[0], &src[:2*n][0], n, weight)
	}
	return n
}

// storeVectors stores the first of values, and says how many.
func storeVectors(dst []byte, k Kind, values []float64) int {
	n := len(values) &^ 7
	switch {
	case !hasVectors || n == 0:
		return 0
	case k == F32:
		storeF32(&dst[:4*n][0], &values[0], n)
	case k == F16:
		storeF16(&dst[:2*n][0], &values[0], n)
	default:
		return 0
	}
	return n
}

// carryVectors does the work of finite for the first words, and says how many.
func carryVectors(words []uint64, exponent, one uint64) (seen uint64, n int) {
	if n = len(words) &^ 15; !hasVectors || n == 0 {
		return 0, 0
	}
	return carries(&words[0], n, exponent, one), n
}

// Each of these takes a positive multiple of 8 elements.

//go:noescape
func addWords(dst, src *byte, n int, sign int32)

//go:noescape
func largestF32(update, base *float32, n int) (largest float64, seen uint32)

//go:noescape
func fixF32(dst *int32, update, base *float32, n int, factor float64)

//go:noescape
func unfixF32(dst *float32, changes *int32, base *float32, n int, unit float64)

// wrapVectors does the work of Wrap for the first 32-bit integers, and says for how many bytes.
func wrapVectors(dst, src []byte, subtract bool) int {
	n, sign := len(dst)/4&^7, int32(1)
	if !hasVectors || n == 0 {
		return 0
	}
	if subtract {
		sign = -1
	}
	addWords(&dst[0], &src[:4*n][0], n, sign)
	return 4 * n
}

// largestVectors does the work of LargestChange for the first elements, and says how
// many. seen has every bit that is set in one of update's.
func largestVectors(update, base []float32) (largest float64, seen uint32, n int) {
	if n = len(update) &^ 7; !hasVectors || n == 0 {
		return 0, 0, 0
	}
	largest, seen = largestF32(&update[0], &base[:n][0], n)
	return largest, seen, n
}

func fixVectors(dst []int32, update, base []float32, factor float64) int {
	n := len(dst) &^ 7
	if !hasVectors || n == 0 {
		return 0
	}
	fixF32(&dst[0], &update[:n][0], &base[:n][0], n, factor)
	return n
}

func unfixVectors(dst []float32, changes []int32, base []float32, unit float64) int {
	n := len(dst) &^ 7
	if !hasVectors || n == 0 {
		return 0
	}
	unfixF32(&dst[0], &changes[:n][0], &base[:n][0], n, unit)
	return n
}
