package stream

import "github.com/klauspost/cpuid/v2"

// Go's counter mode uses 128-bit instructions, and its stream must then be added in a second
// pass. That is a quarter of a secure round's work, so processors with VAES do both at once.
var hasVAES = cpuid.CPU.Supports(cpuid.AESNI, cpuid.AVX2, cpuid.VAES)

// wideStep is the bytes that addWide takes at a time.
const wideStep = 256

type roundKeys [11][16]byte

//go:noescape
func expand(keys *roundKeys, key *[16]byte)

// addWide adds the stream from a block on to 32-bit lanes, times sign, which is 1 or -1.
//
//go:noescape
func addWide(keys *roundKeys, data []byte, block uint64, sign int32)

func (k *roundKeys) init(key *[16]byte) {
	if hasVAES {
		expand(k, key)
	}
}

// add does what it can of Key.Add for 32-bit lanes, and returns how many bytes that is.
func (k *roundKeys) add(data []byte, block uint64, sign int32) int {
	if !hasVAES || len(data) < wideStep {
		return 0
	}
	done := len(data) &^ (wideStep - 1)
	addWide(k, data[:done], block, sign)
	return done
}
