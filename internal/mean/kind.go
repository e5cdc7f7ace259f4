// Package mean is the arithmetic of averaging, on little-endian elements in
// byte slices. Floats take a weighted sum in float64; integers and bools take
// the maximum. Names, shapes and contributors are left to the callers.
package mean

import "unsafe"

// Kind is an element type. The values are part of the wire protocol, and their
// order, widest first, is the order of tensors in a model file.
type Kind uint8

// The element types.
const (
	F64 Kind = iota + 1
	I64
	U64
	F32
	I32
	U32
	F16
	BF16
	I16
	U16
	I8
	U8
	Bool
)

var kinds = [...]struct {
	name  string
	width int
}{
	F64: {"F64", 8}, I64: {"I64", 8}, U64: {"U64", 8},
	F32: {"F32", 4}, I32: {"I32", 4}, U32: {"U32", 4},
	F16: {"F16", 2}, BF16: {"BF16", 2}, I16: {"I16", 2}, U16: {"U16", 2},
	I8: {"I8", 1}, U8: {"U8", 1}, Bool: {"BOOL", 1},
}

// KindOf returns the kind that safetensors calls name, or 0.
func KindOf(name string) Kind {
	for k := F64; k <= Bool; k++ {
		if kinds[k].name == name {
			return k
		}
	}
	return 0
}

// Valid reports whether k is one of the element types.
func (k Kind) Valid() bool { return k >= F64 && k <= Bool }

func (k Kind) String() string { return kinds[k].name }

// Width is the size of one element in bytes.
func (k Kind) Width() int { return kinds[k].width }

// Float reports whether elements of this kind are averaged.
func (k Kind) Float() bool { return k == F64 || k == F32 || k == F16 || k == BF16 }

// Partial is the kind in which a mean of several contributors travels. Half
// precision widens, so that only the last step rounds to it.
func (k Kind) Partial() Kind {
	if k == F16 || k == BF16 {
		return F32
	}
	return k
}

// View returns b as elements of type T, sharing its memory.
func View[T any](b []byte) []T {
	var zero T
	n := len(b) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}

// Bytes is the inverse of View.
func Bytes[T any](v []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*int(unsafe.Sizeof(zero)))
}
