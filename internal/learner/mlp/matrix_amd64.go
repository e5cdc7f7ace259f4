package mlp

import "github.com/klauspost/cpuid/v2"

var hasTiles = cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3)

// tile overwrites one tile of c with k > 0 columns of a times k rows of b. The
// steps between rows and columns are in elements.
//
//go:noescape
func tile(c *float32, cDown int, a *float32, aDown, aAcross int, b *float32, bDown, k int)
