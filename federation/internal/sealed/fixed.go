package sealed

import (
	"math"
	"sync"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// format is how floats of some kinds travel.
type format struct {
	lane mean.Kind
	// A term's largest change is below 2^e, for an e from least to most, and becomes
	// at most 2^bits. The weights add up to 1, so the spare bit is for rounding alone.
	least, most, bits int
}

func (t Tensor) format() format {
	switch {
	case t.Kind == mean.F64:
		return format{mean.U64, -1073, 1025, 62}
	case t.Wide:
		return format{mean.U64, -148, 129, 62}
	}
	return format{mean.U32, -148, 129, 30}
}

func (f format) levels() int { return f.most - f.least + 1 }

// scale is 0 for a term that no contributor has changed, and otherwise counts its e from
// least, starting at 1.
type scale int32

// allZero is the scale of a term that is zero in every update. Rounded changes would
// only come close to that.
const allZero scale = -1

// units gives what one step of a lane is worth: a times b, times the inverse of shrink.
// No float64 holds all that one factor would have to.
func (f format) units(s scale) (a, b, shrink float64) {
	e, shrink := int(s)-1+f.least, 1.0
	if e > 1020 {
		e, shrink = e-2, 0.25
	}
	e -= f.bits
	return math.Ldexp(1, e/2), math.Ldexp(1, e-e/2), shrink
}

// stretch is how many elements are worked on at a time, within a core's cache.
const stretch = 16 << 10

// floats is room for a stretch of an update and of its base.
type floats struct{ update, base []float64 }

var scratches = sync.Pool{New: func() any { return new(floats) }}

// load takes an infinity in the base for 0, and one in the update for no change.
func (b *floats) load(k mean.Kind, update, base []byte) {
	b.update, b.base = mean.Load(b.update, k, update), mean.Load(b.base, k, base)
	for i, v := range b.base {
		if math.IsInf(v, 0) {
			b.base[i] = 0
		}
		if i < len(b.update) && math.IsInf(b.update[i], 0) {
			b.update[i] = b.base[i]
		}
	}
}

// fast reports whether t takes the vectorized way.
func (t Tensor) fast() bool { return t.Kind == mean.F32 && !t.Infinite && !t.Wide }

// measure returns the scale that one update needs, and whether that is all zeros.
func (t Tensor) measure(update, base []byte) (s scale, zero bool) {
	var largest float64
	if t.fast() {
		largest, zero = mean.LargestChange(mean.View[float32](update), mean.View[float32](base))
	} else {
		var b floats
		zero = true
		for at, step := 0, stretch*t.Kind.Width(); at < len(update); at += step {
			end := min(at+step, len(update))
			b.load(t.Kind, update[at:end], base[at:end])
			for i, v := range b.update {
				largest, zero = max(largest, math.Abs(v-b.base[i])), zero && v == 0
			}
		}
	}
	f := t.format()
	switch _, e := math.Frexp(largest); {
	case largest == 0:
		return 0, zero
	case math.IsInf(largest, 0):
		return scale(f.levels()), zero
	default:
		return scale(e - f.least + 1), zero
	}
}

// fix writes the change from base to update, times weight, to lanes.
func (t Tensor) fix(lanes, update, base []byte, s scale, weight float64) {
	if s <= 0 || weight == 0 {
		clear(lanes)
		return
	}
	a, b, shrink := t.format().units(s)
	if t.fast() {
		mean.Fix(mean.View[int32](lanes), mean.View[float32](update), mean.View[float32](base), weight/a/b)
		return
	}
	buf := scratches.Get().(*floats)
	defer scratches.Put(buf)
	buf.load(t.Kind, update, base)
	a, b = 1/a, weight/b
	for i, v := range buf.update {
		buf.update[i] = math.RoundToEven((v*shrink - buf.base[i]*shrink) * a * b)
	}
	if t.format().lane == mean.U64 {
		convert(mean.View[int64](lanes), buf.update)
	} else {
		convert(mean.View[int32](lanes), buf.update)
	}
}

// unfix adds the changes in lanes to data, and sets its infinities by signs, which may be
// nil. Each product is converted, so that no processor fuses it with the addition.
func (t Tensor) unfix(data, lanes []byte, s scale, signs []int32) {
	a, b, shrink := t.format().units(s)
	switch {
	case s == allZero:
		clear(data)
		if signs == nil {
			return
		}
	case s == 0 && signs == nil:
		return
	case t.fast():
		values := mean.View[float32](data)
		mean.Unfix(values, mean.View[int32](lanes), values, a*b)
		return
	}
	buf := scratches.Get().(*floats)
	defer scratches.Put(buf)
	buf.load(t.Kind, nil, data)
	steps := append(buf.update, buf.base...)
	if buf.update = steps; t.format().lane == mean.U64 {
		convert(steps, mean.View[int64](lanes))
	} else {
		convert(steps, mean.View[int32](lanes))
	}
	for i, v := range buf.base {
		if steps[i] != 0 {
			buf.base[i] = (float64(v*shrink) + float64(steps[i]*a*b)) / shrink
		}
	}
	mean.Clamp(t.Kind, buf.base)
	for i, sign := range signs {
		if sign != 0 {
			buf.base[i] = math.Inf(int(sign))
		}
	}
	mean.Store(data, t.Kind, buf.base)
}

func convert[To, From int32 | int64 | float64](dst []To, src []From) {
	for i, v := range src {
		dst[i] = To(v)
	}
}
