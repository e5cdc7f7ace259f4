package pool

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// A float32 is told from its neighbors by 8 bits at first, and then by 4 more a trip.
const firstBits, laterBits = 8, 4

// A Series is one number for each row at a site, or NaN.
type Series struct {
	Values []float64
	Marked []bool // the rows to count apart too; may be nil, if it is at every site
}

// A Cell is a range of float32 numbers, with the pooled rows that lie in it.
type Cell struct {
	Rows, Marked int64

	first, last uint32 // as keys
	slot        int    // among its series' counts in the last trip
}

// Low returns the least number that the cell may hold.
func (c Cell) Low() float32 { return singleOf(c.first) }

// High returns the greatest number that the cell may hold.
func (c Cell) High() float32 { return singleOf(c.last) }

// Join returns one cell for c and one that follows it.
func (c Cell) Join(next Cell) Cell {
	return Cell{Rows: c.Rows + next.Rows, Marked: c.Marked + next.Marked, first: c.first, last: next.last}
}

// Single rounds v to a float32, and leaves room above the largest.
func Single(v float64) float32 { return float32(min(max(v, -3e38), 3e38)) }

// singleKey orders float32 numbers as integers, with one zero.
func singleKey(v float64) uint32 {
	single := Single(v)
	if single < 0 {
		return ^math.Float32bits(single)
	}
	return math.Float32bits(single) | 1<<31
}

// singleOf undoes singleKey. The keys of infinities and NaNs give the nearest finite number.
func singleOf(k uint32) float32 {
	if k = min(max(k, singleKey(-math.MaxFloat32)), singleKey(math.MaxFloat32)); k>>31 == 0 {
		return math.Float32frombits(^k)
	}
	return math.Float32frombits(k &^ (1 << 31))
}

// Narrow returns the cells, in order, that hold each series' pooled values. It begins with
// wide cells, and in each of at most seven trips divides those that are worth more than
// zero: the most valuable first, and no more than most of a series.
func Narrow(ctx context.Context, sum Sum, series []Series, most int, worth func(Cell) float64) ([][]Cell, error) {
	lines := make([]*line, len(series))
	for i, s := range series {
		lines[i] = &line{Series: s, open: []Cell{{last: math.MaxUint32}}, slotOf: make([]int32, len(s.Values)), starts: []int32{0}}
	}
	for bits, shift := firstBits, 32-firstBits; shift >= 0; bits, shift = laterBits, shift-laterBits {
		var counts []int64
		for _, l := range lines {
			counts = append(counts, l.count(bits, shift)...)
		}
		if len(counts) == 0 {
			break
		}
		if err := sum(ctx, counts, nil); err != nil {
			return nil, err
		}
		for _, l := range lines {
			counts = l.divide(counts, bits, shift, most, worth)
		}
	}
	cells := make([][]Cell, len(series))
	for i, l := range lines {
		cells[i] = slices.SortedFunc(slices.Values(l.closed), func(a, b Cell) int { return cmp.Compare(a.first, b.first) })
	}
	return cells, nil
}

// A line is one series while it is narrowed.
type line struct {
	Series
	open, closed []Cell
	slotOf       []int32 // of each row in the last trip, or -1 once its cell is closed
	starts       []int32 // by slot in the last trip, where its parts begin in the next, or -1
}

// count counts the rows in each part of the open cells, and after them the marked rows.
func (l *line) count(bits, shift int) []int64 {
	slots := len(l.open) << bits
	if slots == 0 {
		return nil
	}
	counts := make([]int64, slots, 2*slots)
	if l.Marked != nil {
		counts = counts[:2*slots]
	}
	for row, slot := range l.slotOf {
		if slot < 0 {
			continue
		}
		if l.starts[slot] < 0 || math.IsNaN(l.Values[row]) {
			l.slotOf[row] = -1
			continue
		}
		slot = l.starts[slot] + int32(singleKey(l.Values[row])>>shift&(1<<bits-1))
		l.slotOf[row] = slot
		if counts[slot]++; l.Marked != nil && l.Marked[row] {
			counts[slots+int(slot)]++
		}
	}
	return counts
}

// divide replaces the open cells with their parts, and returns the counts of later lines.
func (l *line) divide(counts []int64, bits, shift, most int, worth func(Cell) float64) []int64 {
	slots := len(l.open) << bits
	var cells []Cell
	for slot, rows := range counts[:slots] {
		if rows == 0 {
			continue
		}
		first := l.open[slot>>bits].first + uint32(slot&(1<<bits-1))<<shift
		c := Cell{Rows: rows, first: first, last: first + (1<<shift - 1), slot: slot}
		if l.Marked != nil {
			c.Marked = counts[slots+slot]
		}
		cells = append(cells, c)
	}
	slices.SortStableFunc(cells, func(a, b Cell) int { return cmp.Compare(worth(b), worth(a)) })
	l.open, l.starts = nil, slices.Repeat([]int32{-1}, slots)
	for _, c := range cells {
		if shift > 0 && len(l.open) < most && worth(c) > 0 {
			l.starts[c.slot] = int32(len(l.open) << laterBits)
			l.open = append(l.open, c)
		} else {
			l.closed = append(l.closed, c)
		}
	}
	if l.Marked != nil {
		return counts[2*slots:]
	}
	return counts[slots:]
}
