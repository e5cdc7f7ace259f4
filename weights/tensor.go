// Package weights holds models as named tensors, reads and writes them as
// safetensors, and averages them without counting anyone twice. Moving them
// between peers is left to the node and federation packages.
package weights

import (
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// DType is a tensor's element type, spelled as in safetensors.
type DType string

// The supported element types. Floats are averaged. Integers and bools, which
// models use for counters and indices, take the maximum.
const (
	F64  DType = "F64"
	F32  DType = "F32"
	F16  DType = "F16"
	BF16 DType = "BF16"
	I64  DType = "I64"
	I32  DType = "I32"
	I16  DType = "I16"
	I8   DType = "I8"
	U64  DType = "U64"
	U32  DType = "U32"
	U16  DType = "U16"
	U8   DType = "U8"
	Bool DType = "BOOL"
)

// Tensor is an array of any number of dimensions.
type Tensor struct {
	DType DType
	Shape []int  // empty for a scalar
	Data  []byte // little-endian, in row-major order
}

// Element is a Go type that a tensor can be viewed as. Go has none for F16 and
// BF16, so those are handled through [Tensor.Data].
type Element interface {
	float64 | float32 | int64 | int32 | int16 | int8 | uint64 | uint32 | uint16 | uint8 | bool
}

// Of returns a tensor that shares the memory of values. With no shape it is a
// vector.
func Of[T Element](values []T, shape ...int) Tensor {
	if shape == nil {
		shape = []int{len(values)}
	}
	return Tensor{DType: dtypeOf[T](), Shape: slices.Clone(shape), Data: mean.Bytes(values)}
}

// Values returns the elements of t, sharing its memory.
func Values[T Element](t Tensor) ([]T, error) {
	if want := dtypeOf[T](); t.DType != want {
		return nil, fmt.Errorf("the tensor's dtype is %q, not %q", t.DType, want)
	}
	return mean.View[T](t.Data), nil
}

func dtypeOf[T Element]() DType {
	var zero T
	switch any(zero).(type) {
	case float64:
		return F64
	case float32:
		return F32
	case int64:
		return I64
	case int32:
		return I32
	case int16:
		return I16
	case int8:
		return I8
	case uint64:
		return U64
	case uint32:
		return U32
	case uint16:
		return U16
	case uint8:
		return U8
	default:
		return Bool
	}
}
