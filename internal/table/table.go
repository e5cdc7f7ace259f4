// Package table reads CSV and IDX files into columns, as spreadsheets and
// data-frame libraries in any locale save them. Where a file can be read in two
// ways it stops and names the cell. What the columns mean to a model, and which
// of them may leave a site, is left to package schema.
package table

import (
	"fmt"
	"strconv"
	"strings"
)

// Limits on one file.
const (
	MaxColumns = 4096
	maxBytes   = 1<<32 - 1 // once unpacked; cell offsets are 32 bits wide
	maxRows    = 1<<31 - 1
)

// Options say how to read a CSV file that does not settle it by itself.
type Options struct {
	Decimal  string // "point" or "comma"; empty goes by the file's numbers
	Encoding string // for a file with no byte-order mark; empty is UTF-8
}

// A Table is the columns of one file. A column is interpreted only when it is
// first asked for, so one that nobody uses can hold anything. For the same
// reason a Table is not safe for concurrent use.
type Table struct {
	Name    string // where it came from, for messages
	Format  string // how it was read, in words
	Rows    int
	Columns []*Column
	Skipped []string // the lines that are not part of the table, in words

	lines     []int32 // each row's line in the file
	separator rune
	decimal   marks // as given in Options
	image     []int // the shape of one IDX item; nil for CSV
}

// A Column is one column of a Table.
type Column struct {
	Name string // empty where the header gives none

	table *Table
	index int
	text  strings.Builder // the cells end to end, which costs far less than a string each
	ends  []uint32
	bytes []uint8 // in place of text and ends, for IDX
	found *survey
}

// Images reports whether the table came from IDX files. It then has a column
// for each pixel, and one named "label" if it has labels.
func (t *Table) Images() bool { return t.image != nil }

// Find returns the column of that name, whatever its letter case and spacing,
// or nil.
func (t *Table) Find(name string) *Column {
	key := Key(name)
	for _, c := range t.Columns {
		if c.Name != "" && Key(c.Name) == key {
			return c
		}
	}
	return nil
}

// Names lists the columns, quoted, for a message.
func (t *Table) Names() string {
	var names []string
	for _, c := range t.Columns {
		if c.Name != "" {
			names = append(names, c.Name)
		}
	}
	return List(names, 100)
}

// List quotes up to limit items for a message, and counts the rest.
func List(items []string, limit int) string {
	quoted := make([]string, min(len(items), limit))
	for i := range quoted {
		quoted[i] = quote(items[i])
	}
	list := strings.Join(quoted, ", ")
	if len(items) > limit {
		list += fmt.Sprintf(" and %d more", len(items)-limit)
	}
	return list
}

// Cell returns a cell as the file has it, less the spaces around it.
func (c *Column) Cell(row int) string {
	if c.table.Images() {
		return strconv.Itoa(int(c.bytes[row]))
	}
	var start uint32
	if row > 0 {
		start = c.ends[row-1]
	}
	return c.text.String()[start:c.ends[row]]
}

// String names the column in a message.
func (c *Column) String() string {
	if c.Name == "" {
		return fmt.Sprintf("column %d", c.index+1)
	}
	return "column " + quote(c.Name)
}

func (c *Column) add(cell string) {
	c.text.WriteString(cell)
	c.ends = append(c.ends, uint32(c.text.Len()))
}

func (c *Column) errorf(row int, format string, args ...any) error {
	return fmt.Errorf("%s: row %d, %s: %s", c.table.Name, c.table.lines[row], c, fmt.Sprintf(format, args...))
}

// quote makes text from a file short, and safe to show on a terminal.
func quote(s string) string {
	if short := fmt.Sprintf("%.60s", s); len(short) < len(s) {
		s = short + "…"
	}
	return strconv.Quote(s)
}
