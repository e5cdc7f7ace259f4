package lanes

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
)

var le = binary.LittleEndian

// Format says how numbers are written as words of 64 bits:
//
//   - The first word is 0, or random if some number does not fit. Then all the others are
//     random too, and the sum must be made again in the wide format.
//   - Each scalar has a word that is 0 for an integer and random for a float.
//   - Each number has a lane: its exact value in two's complement, lowest word first.
//
// A sum of random words is random, so it tells whether any site set one, and not how many.
type Format struct {
	Layout Layout
	// Wide lanes hold every int64 and every finite float64. Narrow ones hold integers
	// below 2^51, and the multiples of 2^-160 below 2^83, so any float from 4e-33 to 9e24.
	Wide bool
}

// head is the size in bytes of the word that says whether all numbers fit.
const head = 8

// lane is a number of words whose lowest bit is worth 2^unit.
type lane struct{ words, unit int }

const (
	smallest = -1074 // the exponent of the least float64
	maxWords = 33    // for 2,098 bits of float64, the headroom and a sign
)

func (f Format) laneOf(field Field) lane {
	switch float := field.Float || field.scalar(); {
	case float && f.Wide:
		return lane{maxWords, smallest}
	case float:
		return lane{4, -160}
	case f.Wide:
		return lane{2, 0}
	}
	return lane{1, 0}
}

// flags is the size in bytes of the words before the lanes.
func (f Format) flags() int {
	size := head
	for _, field := range f.Layout {
		if field.scalar() {
			size += 8
		}
	}
	return size
}

// Size is the size in bytes of a part, and of a sum of parts.
func (f Format) Size() int {
	size := f.flags()
	for _, field := range f.Layout {
		size += 8 * f.laneOf(field).words * field.Len()
	}
	return size
}

// Encode writes a site's part. n has passed Check, and has f's layout.
func (f Format) Encode(n Numbers, random io.Reader) ([]byte, error) {
	part := make([]byte, f.Size())
	kinds, rest := part[head:], part[f.flags():]
	for i, v := range n {
		if v.scalar() {
			if v.Float {
				if _, err := io.ReadFull(random, kinds[:8]); err != nil {
					return nil, err
				}
			}
			kinds = kinds[8:]
		}
		l := f.laneOf(f.Layout[i])
		for data := v.Data; len(data) > 0; data, rest = data[8:], rest[8*l.words:] {
			if !l.put(rest[:8*l.words], le.Uint64(data), v.Float) {
				_, err := io.ReadFull(random, part)
				return part, err
			}
		}
	}
	return part, nil
}

// put writes a number into a lane of zeros, and reports whether it fits exactly.
func (l lane) put(to []byte, number uint64, float bool) bool {
	negative, magnitude, exponent := number>>63 == 1, number, 0
	switch biased := int(number >> 52 & 0x7ff); {
	case float && biased == 0:
		magnitude, exponent = number&(1<<52-1), smallest
	case float:
		magnitude, exponent = number&(1<<52-1)|1<<52, smallest+biased-1
	case negative:
		magnitude = -number
	}
	if magnitude == 0 {
		return true
	}
	zeros := bits.TrailingZeros64(magnitude)
	magnitude >>= zeros
	at := exponent + zeros - l.unit
	if at < 0 || at+bits.Len64(magnitude) > 64*l.words-1-headroom {
		return false
	}
	le.PutUint64(to[at/64*8:], magnitude<<(at%64))
	if high := magnitude >> (64 - at%64); high != 0 {
		le.PutUint64(to[at/64*8+8:], high)
	}
	if negative {
		negate(to)
	}
	return true
}

func negate(lane []byte) {
	var word, borrow uint64
	for ; len(lane) > 0; lane = lane[8:] {
		word, borrow = bits.Sub64(0, le.Uint64(lane), borrow)
		le.PutUint64(lane, word)
	}
}

// Runs calls do for each stretch of a part whose lanes have one width, all in bytes.
func (f Format) Runs(do func(from, to, width int)) {
	from, to, width := 0, f.flags(), 8
	for _, field := range f.Layout {
		if next := 8 * f.laneOf(field).words; next != width {
			do(from, to, width)
			from, width = to, next
		}
		to += width * field.Len()
	}
	do(from, to, width)
}

// Add adds part to sum, each lane modulo its width. Both have f's Size.
func (f Format) Add(sum, part []byte) {
	f.Runs(func(from, to, width int) { mean.Wrap(sum[from:to], part[from:to], width, false) })
}

// Fits reports whether the numbers of all parts in a sum did.
func Fits(sum []byte) bool { return le.Uint64(sum) == 0 }

// Decode reads a sum that Fits. Integers are exact, and each float is the one nearest
// to the exact sum. It fails where a total is out of its type's range.
func (f Format) Decode(sum []byte) (Numbers, error) {
	total := make(Numbers, len(f.Layout))
	kinds, rest := sum[head:], sum[f.flags():]
	for i, field := range f.Layout {
		l := f.laneOf(field)
		v := Value{field, make([]byte, 8*field.Len())}
		if v.Shape = slices.Clone(v.Shape); v.scalar() {
			v.Float, kinds = le.Uint64(kinds) != 0, kinds[8:]
		}
		read, kind := l.integer, "a 64-bit integer; give it as a float"
		if v.Float {
			read, kind = l.float, "a 64-bit float; scale it down"
		}
		var room [8 * maxWords]byte
		magnitude := room[:8*l.words]
		for j := range v.Len() {
			rest = rest[copy(magnitude, rest):]
			negative := magnitude[len(magnitude)-1] >= 0x80
			if negative {
				negate(magnitude)
			}
			number, ok := read(magnitude, negative)
			if !ok {
				return nil, fmt.Errorf("the total of %s is beyond the range of %s", v.element(j), kind)
			}
			le.PutUint64(v.Data[8*j:], number)
		}
		total[i] = v
	}
	return total, nil
}

func (l lane) integer(magnitude []byte, negative bool) (uint64, bool) {
	n := wordAt(magnitude, -l.unit)
	ok := length(magnitude)+l.unit <= 64 && (n < 1<<63 || negative && n == 1<<63)
	if negative {
		n = -n
	}
	return n, ok
}

func (l lane) float(magnitude []byte, negative bool) (uint64, bool) {
	// No lane has bits below the least float, so subnormal totals need no rounding.
	dropped := max(length(magnitude)-53, 0)
	n := wordAt(magnitude, dropped)
	if half := dropped - 1; half >= 0 && wordAt(magnitude, half)&1 == 1 && (n&1 == 1 || lowest(magnitude) < half) {
		n++
	}
	x := math.Ldexp(float64(n), dropped+l.unit)
	if negative {
		x = -x
	}
	return math.Float64bits(x), !math.IsInf(x, 0)
}

// wordAt returns the 64 bits of a lane from the given one up.
func wordAt(lane []byte, bit int) uint64 {
	at := bit / 64 * 8
	word := le.Uint64(lane[at:]) >> (bit % 64)
	if at+8 < len(lane) {
		word |= le.Uint64(lane[at+8:]) << (64 - bit%64)
	}
	return word
}

// length counts a lane's bits, up to the highest that is set.
func length(lane []byte) int {
	for at := len(lane) - 8; at >= 0; at -= 8 {
		if word := le.Uint64(lane[at:]); word != 0 {
			return 8*at + bits.Len64(word)
		}
	}
	return 0
}

// lowest finds the first bit that is set, in a lane that has one.
func lowest(lane []byte) int {
	at := 0
	for le.Uint64(lane[at:]) == 0 {
		at += 8
	}
	return 8*at + bits.TrailingZeros64(le.Uint64(lane[at:]))
}
