package weights

import (
	"encoding/hex"
	"errors"
	"maps"
	"slices"

	"lukechampine.com/blake3"

	"github.com/p2pnode/p2pnode/internal/layout"
)

// Model is a set of named tensors. Tensors match by name, never by position.
type Model struct {
	Tensors  map[string]Tensor
	Metadata map[string]string
}

// Validate reports a tensor whose name, dtype, shape or size is wrong.
func (m *Model) Validate() error {
	_, err := m.layout()
	return err
}

func (m *Model) layout() (layout.Layout, error) {
	if m == nil {
		return nil, errors.New("the model is nil")
	}
	return layout.Describe(m.Tensors, func(t Tensor) (string, []int, []byte) {
		return string(t.DType), t.Shape, t.Data
	})
}

// Clone returns a copy that shares no memory with m.
func (m *Model) Clone() *Model {
	c := &Model{Tensors: make(map[string]Tensor, len(m.Tensors)), Metadata: maps.Clone(m.Metadata)}
	for name, t := range m.Tensors {
		c.Tensors[name] = Tensor{DType: t.DType, Shape: slices.Clone(t.Shape), Data: slices.Clone(t.Data)}
	}
	return c
}

// Size is the number of bytes that WriteTo writes, or 0 if m is not valid.
func (m *Model) Size() int64 {
	l, err := m.layout()
	if err != nil {
		return 0
	}
	return int64(len(l.Header(m.Metadata)) + l.Size())
}

// Hash is the BLAKE3 hash, in hexadecimal, of the bytes that WriteTo writes,
// or "" if m is not valid.
func (m *Model) Hash() string {
	h := blake3.New(32, nil)
	if _, err := m.WriteTo(h); err != nil {
		return ""
	}
	return hex.EncodeToString(h.Sum(nil))
}
