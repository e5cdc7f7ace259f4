// Package layout describes a model without its values: the names, dtypes and
// shapes of its tensors, and the safetensors header that holds them.
package layout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// Limits on a model.
const (
	MaxTensors = 1 << 18
	MaxHeader  = 64 << 20
	MaxBytes   = 1 << 40
	maxName    = 1024
	maxDims    = 64
)

// Entry describes one tensor.
type Entry struct {
	Name  string
	Kind  mean.Kind
	Shape []int
}

// NewEntry checks a tensor's description.
func NewEntry(name, dtype string, shape []int) (Entry, error) {
	e := Entry{Name: name, Kind: mean.KindOf(dtype), Shape: shape}
	switch {
	case len(name) > maxName:
		return e, fmt.Errorf("tensor name %.40q... is longer than %d bytes; shorten it", name, maxName)
	case name == metadataKey || !utf8.ValidString(name):
		return e, fmt.Errorf("%q cannot name a tensor; rename it", name)
	case !e.Kind.Valid():
		return e, fmt.Errorf("tensor %q has the unsupported dtype %.20q; convert it to F64, F32, F16, BF16, an integer type or BOOL", name, dtype)
	case len(shape) > maxDims:
		return e, fmt.Errorf("tensor %q has %d dimensions, and the limit is %d", name, len(shape), maxDims)
	}
	size := e.Kind.Width()
	for _, d := range shape {
		if d < 0 || d > MaxBytes/size {
			return e, fmt.Errorf("tensor %q has the impossible shape %s", name, e)
		}
		size *= max(d, 1)
	}
	return e, nil
}

// Size is the tensor's size in bytes.
func (e Entry) Size() int {
	size := e.Kind.Width()
	for _, d := range e.Shape {
		size *= d
	}
	return size
}

// String gives the tensor's form, such as "F32[3,4]".
func (e Entry) String() string {
	dims := make([]string, len(e.Shape))
	for i, d := range e.Shape {
		dims[i] = strconv.Itoa(d)
	}
	return e.Kind.String() + "[" + strings.Join(dims, ",") + "]"
}

// Layout lists a model's tensors in the order of their data.
type Layout []Entry

// Sort puts l in the one order in which models are written and summed: by
// kind, then by name. Wide kinds come first, so every tensor is aligned.
func (l Layout) Sort() {
	slices.SortFunc(l, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
}

// Size is the size of all the tensors in bytes.
func (l Layout) Size() int {
	size := 0
	for _, e := range l {
		size += e.Size()
	}
	return size
}

// Diff names the first few tensors in which l differs from want, with both
// forms, or returns nil. here and there say where each layout is from.
func (l Layout) Diff(want Layout, here, there string) error {
	const shown = 3
	unmatched := make(map[string]Entry, len(want))
	for _, e := range want {
		unmatched[e.Name] = e
	}
	var diffs []string
	note := func(name string, got, want any) {
		diffs = append(diffs, fmt.Sprintf("tensor %q is %s %s but %s %s", name, got, here, want, there))
	}
	for _, e := range l {
		w, ok := unmatched[e.Name]
		delete(unmatched, e.Name)
		if !ok {
			note(e.Name, e, "absent")
		} else if e.Kind != w.Kind || !slices.Equal(e.Shape, w.Shape) {
			note(e.Name, e, w)
		}
	}
	for _, w := range want {
		if _, ok := unmatched[w.Name]; ok {
			note(w.Name, "missing", w)
		}
	}
	if len(diffs) == 0 {
		return nil
	}
	if len(diffs) > shown {
		diffs = append(diffs[:shown], fmt.Sprintf("%d more tensors differ", len(diffs)-shown))
	}
	return errors.New(strings.Join(diffs, "; "))
}

// Describe checks a set of tensors and returns their sorted layout. open gives
// a tensor's dtype, shape and data.
func Describe[T any](tensors map[string]T, open func(T) (string, []int, []byte)) (Layout, error) {
	if len(tensors) > MaxTensors {
		return nil, fmt.Errorf("the model has %d tensors, and the limit is %d", len(tensors), MaxTensors)
	}
	l := make(Layout, 0, len(tensors))
	for name, t := range tensors {
		dtype, shape, data := open(t)
		e, err := NewEntry(name, dtype, slices.Clone(shape))
		if err != nil {
			return nil, err
		}
		if e.Size() != len(data) {
			return nil, fmt.Errorf("tensor %q is %s, which takes %d bytes, but it has %d", name, e, e.Size(), len(data))
		}
		l = append(l, e)
	}
	l.Sort()
	return l, nil
}
