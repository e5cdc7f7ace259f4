package stream

import "github.com/klauspost/cpuid/v2"

// Go's counter mode uses 128-bit instructions, and its stream must then be added in a second
// pass. That is a quarter of a secure round's work, so processors with VAES do both at once.
var hasVAES = cpuid.CPU.Supports(cpuid.AESNI, cpuid.AVX2, cpuid.VAES)

var hasVAES512 = hasVAES && cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW)

// These are the bytes that addWide and addWidest take at a time.
const wideStep, widestStep = 256, 512

type roundKeys [11][16]byte

//go:noescape
func expand(keys *roundKeys, key *[16]byte)

// addWide adds the stream from a block on to 32-bit lanes, times sign, which is 1 or -1.
//
//go:noescape
func addWide(keys *roundKeys, data []byte, block uint64, sign int32)

//go:noescape
func addWidest(keys *roundKeys, data []byte, block uint64, sign int32)

func (k *roundKeys) init(key *[16]byte) {
	if hasVAES {
		expand(k, key)
	}
}

// add is Key.Add for whole 32-bit lanes, and reports whether the processor can do that.
func (k *roundKeys) add(data []byte, at int, subtract bool) bool {
	if !hasVAES {
		return false
	}
	sign := int32(1)
	if subtract {
		sign = -1
	}
	for len(data) > 0 {
		block, within, n := uint64(at/16), at%16, 0
		switch {
		case within == 0 && hasVAES512 && len(data) >= widestStep:
			n = len(data) &^ (widestStep - 1)
			addWidest(k, data[:n], block, sign)
		case within == 0 && len(data) >= wideStep:
			n = len(data) &^ (wideStep - 1)
			addWide(k, data[:n], block, sign)
		default:
			var step [wideStep]byte
			n = copy(step[within:], data)
			addWide(k, step[:], block, sign)
			copy(data, step[within:])
		}
		data, at = data[n:], at+n
	}
	return true
}
