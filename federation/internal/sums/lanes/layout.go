// Package lanes writes named numbers as integers of fixed widths, so that adding them
// is exact and independent of order, and so that a mask can hide them. It knows nothing
// of peers or masks.
package lanes

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits on one sum.
const (
	MaxNumbers = 1 << 20
	MaxFloats  = 1 << 16
	MaxNames   = 1 << 12
	MaxName    = 256
	maxDims    = 32
	// MaxTerms is how many parts the lanes have room for.
	MaxTerms = 1 << headroom
	headroom = 12
)

// Field describes one named number or array.
type Field struct {
	Name string `cbor:"1,keyasint"`
	// Shape is empty for a scalar.
	Shape []int `cbor:"2,keyasint,omitempty"`
	Float bool  `cbor:"3,keyasint,omitempty"`
}

// Len counts the field's numbers. It is over MaxNumbers for a shape that cannot be.
func (f Field) Len() int {
	n := int64(1)
	for _, d := range f.Shape {
		if d < 0 || d > MaxNumbers {
			return MaxNumbers + 1
		}
		n = min(n*int64(d), MaxNumbers+1)
	}
	return int(n)
}

func (f Field) scalar() bool { return len(f.Shape) == 0 }

// Layout is what sites tell each other of their numbers: fields in the order of their
// names. No scalar is marked as a float, since a 0 where others have 0.5 would tell
// much. Each takes a float's lane, and whether any site gave a float is itself summed.
type Layout []Field

// Check refuses a layout that is out of order or over a limit.
func (l Layout) Check() error {
	if len(l) == 0 || len(l) > MaxNames {
		return fmt.Errorf("a sum takes 1 to %d names, and this has %d", MaxNames, len(l))
	}
	var numbers, floats int64
	for i, f := range l {
		switch {
		case f.Name == "" || len(f.Name) > MaxName || !utf8.ValidString(f.Name):
			return fmt.Errorf("the name %.80q must be 1 to %d bytes of UTF-8", f.Name, MaxName)
		case i > 0 && f.Name <= l[i-1].Name:
			return errors.New("the names are out of order")
		case len(f.Shape) > maxDims || f.Len() > MaxNumbers:
			return fmt.Errorf("%q has the shape %.80s, and a sum takes up to %d numbers in %d dimensions; split it", f.Name, fmt.Sprint(f.Shape), MaxNumbers, maxDims)
		}
		if numbers += int64(f.Len()); f.Float {
			floats += int64(f.Len())
		}
	}
	if numbers > MaxNumbers || floats > MaxFloats {
		return fmt.Errorf("a sum takes up to %d numbers, of which %d may be floats, and this has %d and %d; split it", MaxNumbers, MaxFloats, numbers, floats)
	}
	return nil
}

func (l Layout) find(name string) (Field, bool) {
	i, ok := slices.BinarySearchFunc(l, name, func(f Field, name string) int { return strings.Compare(f.Name, name) })
	if !ok {
		return Field{}, false
	}
	return l[i], true
}

// Diff names the first name, shape or kind in which l, which is here, differs from o, which is there.
func (l Layout) Diff(o Layout, here, there string) error {
	same := func(a, b Field) bool { return a.Name == b.Name && a.Float == b.Float && slices.Equal(a.Shape, b.Shape) }
	if slices.EqualFunc(l, o, same) {
		return nil
	}
	describe := func(l Layout, name string) string {
		switch f, ok := l.find(name); {
		case !ok:
			return "missing"
		case f.scalar():
			return "a number"
		case f.Float:
			return fmt.Sprint("floats of shape ", f.Shape)
		default:
			return fmt.Sprint("integers of shape ", f.Shape)
		}
	}
	for _, f := range slices.Concat(l, o) {
		if mine, theirs := describe(l, f.Name), describe(o, f.Name); mine != theirs {
			return fmt.Errorf("%q is %s %s and %s %s", f.Name, mine, here, theirs, there)
		}
	}
	return nil
}

// Value is a field with its numbers: float64 if it says Float, or else int64, in 8
// little-endian bytes each.
type Value struct {
	Field
	Data []byte `cbor:"4,keyasint,omitempty"`
}

// Numbers is what a site gives to a sum, or gets from it, in the order of the names.
type Numbers []Value

// Layout describes n.
func (n Numbers) Layout() Layout {
	l := make(Layout, len(n))
	for i, v := range n {
		l[i] = v.Field
		l[i].Float = v.Float && !v.scalar()
	}
	return l
}

// Check refuses numbers that cannot be summed.
func (n Numbers) Check() error {
	if err := n.Layout().Check(); err != nil {
		return err
	}
	for _, v := range n {
		if len(v.Data) != 8*v.Len() {
			return fmt.Errorf("%q has %d bytes, and its shape %v takes %d", v.Name, len(v.Data), v.Shape, 8*v.Len())
		}
		for i := 0; v.Float && i < len(v.Data)/8; i++ {
			if x := math.Float64frombits(le.Uint64(v.Data[8*i:])); math.IsNaN(x) || math.IsInf(x, 0) {
				return fmt.Errorf("%s is %v; only finite numbers can be summed", v.element(i), x)
			}
		}
	}
	return nil
}

// Size is about the number of bytes that n takes.
func (n Numbers) Size() (size int) {
	for _, v := range n {
		size += 96 + len(v.Name) + 8*len(v.Shape) + len(v.Data)
	}
	return size
}

func (f Field) element(i int) string {
	if f.scalar() {
		return fmt.Sprintf("%q", f.Name)
	}
	return fmt.Sprintf("element %d of %q", i, f.Name)
}
