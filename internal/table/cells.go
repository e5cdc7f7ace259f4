package table

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

const (
	maxKnown = 4096 // distinct cells, beyond which a column keeps each row's text
	pageRows = 32
	slabSize = 8 << 10
)

// cells holds a column's text in about the room that it takes in a CSV file, or
// less. While few cells differ, a row takes one byte or two to say which of them
// it has. After that, the rows lie end to end in pages, each after its length.
// A page of short numbers takes half a byte for each length and each character.
type cells struct {
	known     []string
	codes     map[string]int // into known
	low, high []uint8        // of each row's code; high is nil while all fit in low

	paged    bool
	pages    []string
	lastPage []byte
	lastRows int
	slab     *strings.Builder // keeps pages together, as reading a column waits mostly for memory
	open     struct {         // the page that was read last
		number int
		text   string
	}
}

func (s *cells) add(cell string) {
	if s.paged {
		s.addText(cell)
		return
	}
	code, ok := s.codes[cell]
	if !ok {
		if code = len(s.known); code == maxKnown {
			s.page()
			s.addText(cell)
			return
		}
		if s.codes == nil {
			s.codes = map[string]int{}
		}
		cell = strings.Clone(cell) // or it would keep its whole row in memory
		s.known, s.codes[cell] = append(s.known, cell), code
		if code == 256 {
			s.high = make([]uint8, len(s.low))
		}
	}
	s.low = append(s.low, uint8(code))
	if s.high != nil {
		s.high = append(s.high, uint8(code>>8))
	}
}

func (s *cells) page() {
	coded := *s
	*s = cells{paged: true}
	for row := range coded.low {
		s.addText(coded.at(row))
	}
}

func (s *cells) addText(cell string) {
	s.lastPage = append(binary.AppendUvarint(s.lastPage, uint64(len(cell))), cell...)
	if s.lastRows++; s.lastRows == pageRows {
		s.endPage()
	}
}

func (s *cells) endPage() {
	var room [pageRows * 8]byte
	form, page := packPage(s.lastPage, room[:0])
	size := len(form) + len(page)
	if s.slab == nil || s.slab.Cap()-s.slab.Len() < size {
		s.slab = &strings.Builder{}
		s.slab.Grow(max(slabSize, size))
	}
	s.slab.WriteString(form)
	s.slab.Write(page)
	s.pages, s.lastPage, s.lastRows = append(s.pages, s.slab.String()[s.slab.Len()-size:]), s.lastPage[:0], 0
}

// finish comes after the last add, and before the first read.
func (s *cells) finish() {
	if s.lastRows > 0 {
		s.endPage()
	}
	s.codes, s.lastPage, s.lastRows = nil, nil, 0
}

func (s *cells) code(row int) int {
	if s.high == nil {
		return int(s.low[row])
	}
	return int(s.low[row]) | int(s.high[row])<<8
}

func (s *cells) at(row int) (cell string) {
	if !s.paged {
		return s.known[s.code(row)]
	}
	page := s.pageOf(row)
	for range row%pageRows + 1 {
		cell, page = cutCell(page)
	}
	return cell
}

func (s *cells) pageOf(row int) string {
	if number := row / pageRows; s.open.text == "" || s.open.number != number {
		s.open.number, s.open.text = number, unpackPage(s.pages[number])
	}
	return s.open.text
}

// The first byte of a stored page says how it is stored.
const (
	asText  = "t"
	halved  = "h"
	symbols = "0123456789.,-+eE"
)

func packPage(page, packed []byte) (form string, stored []byte) {
	left := 0 // characters of the cell
	for i, b := range page {
		half := int(b)
		if left--; left < 0 {
			left = half
		} else {
			half = strings.IndexByte(symbols, b)
		}
		switch {
		case half < 0 || half > 15:
			return asText, page
		case i%2 == 0:
			packed = append(packed, byte(half))
		default:
			packed[len(packed)-1] |= byte(half) << 4
		}
	}
	return halved, packed
}

// unpackPage may add an empty cell at the end, which no row reaches.
func unpackPage(stored string) string {
	if text, ok := strings.CutPrefix(stored, asText); ok {
		return text
	}
	page, left := make([]byte, 0, 2*pageRows*8), 0
	for _, b := range []byte(stored[len(halved):]) {
		for _, half := range [2]byte{b & 15, b >> 4} {
			if left--; left < 0 {
				page, left = append(page, half), int(half)
			} else {
				page = append(page, symbols[half])
			}
		}
	}
	return string(page)
}

func cutCell(page string) (cell, rest string) {
	length, at := int(page[0]), 1
	if length >= 0x80 {
		long, n := binary.Uvarint([]byte(page[:min(len(page), binary.MaxVarintLen64)]))
		length, at = int(long), n
	}
	return page[at : at+length], page[at+length:]
}

// A Group is some rows of a column that have the same cell.
type Group struct {
	Cell  string
	Row   int // the first of them
	Count int
}

// Groups yields groups that cover each row once, in the order of their first
// rows. A column with thousands of distinct cells has a group for each row.
func (c *Column) Groups() iter.Seq[Group] {
	return func(yield func(Group) bool) {
		if !c.cells.paged {
			groups := slices.DeleteFunc(c.byCode(), func(g Group) bool { return g.Count == 0 })
			slices.SortFunc(groups, func(a, b Group) int { return a.Row - b.Row })
			slices.Values(groups)(yield)
			return
		}
		var cell, page string
		for row := range c.table.Rows {
			if row%pageRows == 0 {
				page = c.cells.pageOf(row)
			}
			if cell, page = cutCell(page); !yield(Group{cell, row, 1}) {
				return
			}
		}
	}
}

func (c *Column) byCode() []Group {
	groups := make([]Group, len(c.cells.known))
	for row := range c.table.Rows {
		code := c.cells.code(row)
		if groups[code].Count == 0 {
			groups[code].Cell, groups[code].Row = c.cells.known[code], row
		}
		groups[code].Count++
	}
	return groups
}

// Map calls value once for each of the column's [Column.Groups], and returns a
// function that gives each row the value of its group. It takes memory for each
// group, not for each row.
func Map[T any](c *Column, value func(Group) T) func(row int) T {
	if c.cells.paged {
		values := make([]T, c.table.Rows)
		for g := range c.Groups() {
			values[g.Row] = value(g)
		}
		return func(row int) T { return values[row] }
	}
	values := make([]T, len(c.cells.known))
	for g := range c.Groups() {
		values[c.cells.code(g.Row)] = value(g)
	}
	if low := c.cells.low; c.cells.high == nil {
		return func(row int) T { return values[low[row]] }
	}
	return func(row int) T { return values[c.cells.code(row)] }
}
