package mean

import "math/bits"

// Wrap adds the integers in src to those in dst, or subtracts them, and lets each wrap
// around. Their width in bytes is 4, or a multiple of 8.
func Wrap(dst, src []byte, width int, subtract bool) {
	if width == 4 {
		done := wrapVectors(dst, src, subtract)
		wrap32(View[uint32](dst[done:]), View[uint32](src[done:]), subtract)
		return
	}
	// To subtract is to add the complement, and one.
	var flip uint64
	if subtract {
		flip = ^flip
	}
	to, from, words := View[uint64](dst), View[uint64](src), width/8
	for at := 0; at < len(to); at += words {
		carry, number, other := flip&1, to[at:at+words], from[at:at+words]
		for i, v := range other {
			number[i], carry = bits.Add64(number[i], v^flip, carry)
		}
	}
}

func wrap32(dst, src []uint32, subtract bool) {
	for i, v := range src[:len(dst)] {
		if subtract {
			v = -v
		}
		dst[i] += v
	}
}
