package mean

import "math"

// These take a change from one F32 model to another to 32-bit fixed point, and back. All
// values are finite.

// LargestChange returns the largest difference between update and base, and whether
// update is all zeros.
func LargestChange(update, base []float32) (largest float64, zero bool) {
	largest, seen, done := largestVectors(update, base)
	for i := done; i < len(update); i++ {
		largest = max(largest, math.Abs(float64(update[i])-float64(base[i])))
		seen |= math.Float32bits(update[i])
	}
	return largest, seen<<1 == 0
}

// Fix rounds factor times each change to the nearest integer, which must fit.
func Fix(dst []int32, update, base []float32, factor float64) {
	for i := fixVectors(dst, update, base, factor); i < len(dst); i++ {
		dst[i] = int32(math.RoundToEven((float64(update[i]) - float64(base[i])) * factor))
	}
}

// Unfix adds unit times each change to base, and stays within the finite range. dst may
// share its memory with changes, if it starts no later.
func Unfix(dst []float32, changes []int32, base []float32, unit float64) {
	for i := unfixVectors(dst, changes, base, unit); i < len(dst); i++ {
		v := float64(base[i]) + float64(float64(changes[i])*unit)
		dst[i] = float32(max(-math.MaxFloat32, min(v, math.MaxFloat32)))
	}
}
