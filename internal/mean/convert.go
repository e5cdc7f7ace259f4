package mean

import (
	"math"
	"slices"

	"github.com/x448/float16"
)

// Load returns the floats in src as float64, in buf if that has room.
func Load(buf []float64, k Kind, src []byte) []float64 {
	n := len(src) / k.Width()
	out := slices.Grow(buf[:0], n)[:n]
	switch k {
	case F64:
		copy(out, View[float64](src))
	case F32:
		for i, v := range View[float32](src)[:n] {
			out[i] = float64(v)
		}
	case F16:
		for i, v := range View[float16.Float16](src)[:n] {
			out[i] = float64(v.Float32())
		}
	default:
		for i, v := range View[uint16](src)[:n] {
			out[i] = float64(fromBF16(v))
		}
	}
	return out
}

// Store rounds values to floats of kind k.
func Store(dst []byte, k Kind, values []float64) {
	done := storeVectors(dst, k, values)
	dst, values = dst[done*k.Width():], values[done:]
	switch k {
	case F64:
		copy(View[float64](dst), values)
	case F32:
		out := View[float32](dst)[:len(values)]
		for i, v := range values {
			out[i] = float32(v)
		}
	case F16:
		out := View[float16.Float16](dst)[:len(values)]
		for i, v := range values {
			out[i] = float16.Fromfloat32(float32(v))
		}
	default:
		out := View[uint16](dst)[:len(values)]
		for i, v := range values {
			out[i] = toBF16(float32(v))
		}
	}
}

// Clamp keeps values within the finite range of kind k. It reports false if one
// is NaN, which it leaves.
func Clamp(k Kind, values []float64) bool {
	limit, ok := math.MaxFloat64, true
	switch k {
	case F32:
		limit = math.MaxFloat32
	case F16:
		limit = 65504
	case BF16:
		limit = float64(fromBF16(0x7f7f))
	}
	for i, v := range values {
		switch {
		case math.Abs(v) <= limit:
		case math.IsNaN(v):
			ok = false
		default:
			values[i] = math.Copysign(limit, v)
		}
	}
	return ok
}

func fromBF16(v uint16) float32 { return math.Float32frombits(uint32(v) << 16) }

// toBF16 rounds to the nearest value, and ties to even.
func toBF16(v float32) uint16 {
	bits := math.Float32bits(v)
	if v != v {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
