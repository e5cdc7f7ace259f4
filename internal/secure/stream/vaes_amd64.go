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

// add does what it can of Key.Add for 32-bit lanes, and returns how many bytes that is.
func (k *roundKeys) add(data []byte, block uint64, sign int32) int {
	done := 0
	if hasVAES512 && len(data) >= widestStep {
		done = len(data) &^ (widestStep - 1)
		addWidest(k, data[:done], block, sign)
	}
	if rest := (len(data) - done) &^ (wideStep - 1); hasVAES && rest > 0 {
		addWide(k, data[done:][:rest], block+uint64(done/16), sign)
		done += rest
	}
	return done
}
