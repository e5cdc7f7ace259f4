// Package pack compresses a stretch of floats, with loss. Unpacking is exact
// arithmetic, so every peer gets the same bits from the same bytes. What is
// packed, and what becomes of the error, is left to package treesum.
package pack

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// Format is a way to pack. The values are part of the wire protocol.
type Format uint8

// The formats.
const (
	None Format = iota
	BF16
	// Int8 has, for each Block of values, a float32 scale and then a signed byte
	// for each value.
	Int8
)

// Block is how many values share a scale.
const Block = 256

var names = [...]string{None: "none", BF16: "bf16", Int8: "int8"}

// Parse is the inverse of String. It also takes "" for None.
func Parse(name string) (Format, error) {
	if at := slices.Index(names[:], name); at >= 0 || name == "" {
		return Format(max(at, 0)), nil
	}
	return None, fmt.Errorf("there is no compression %.80q; use none, bf16 or int8", name)
}

// Valid reports whether f is one of the formats.
func (f Format) Valid() bool { return f <= Int8 }

func (f Format) String() string { return names[f] }

// Size is how many bytes n values take.
func (f Format) Size(n int) int {
	if f == BF16 {
		return 2 * n
	}
	return n + 4*((n+Block-1)/Block)
}

// Pack fills dst, of Size bytes. It first clamps values to the range of BF16.
func (f Format) Pack(dst []byte, values []float64) {
	mean.Clamp(mean.BF16, values)
	if f == BF16 {
		mean.Store(dst, mean.BF16, values)
		return
	}
	for block := range slices.Chunk(values, Block) {
		var largest float64
		for _, v := range block {
			if a := math.Abs(v); a > largest {
				largest = a
			}
		}
		scale := float32(largest / 127)
		// Rounded down, a scale would take the largest value past a byte.
		if float64(scale)*127 < largest {
			scale = math.Nextafter32(scale, math.MaxFloat32)
		}
		var inverse float64
		if scale > 0 {
			inverse = 1 / float64(scale)
		}
		binary.LittleEndian.PutUint32(dst, math.Float32bits(scale))
		out := dst[4 : 4+len(block)]
		for i, v := range block {
			out[i] = byte(int32(v*inverse+128.5) - 128)
		}
		dst = dst[4+len(block):]
	}
}

// Unpack returns the n values in src, in buf if that has room.
func (f Format) Unpack(buf []float64, src []byte, n int) []float64 {
	if f == BF16 {
		return mean.Load(buf, mean.BF16, src)
	}
	values := slices.Grow(buf[:0], n)[:n]
	for block := range slices.Chunk(values, Block) {
		scale := float64(math.Float32frombits(binary.LittleEndian.Uint32(src)))
		for i, b := range src[4 : 4+len(block)] {
			block[i] = float64(int8(b)) * scale
		}
		src = src[4+len(block):]
	}
	return values
}
