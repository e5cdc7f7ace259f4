// Package table reads CSV files, workbooks, Parquet and IDX files into columns,
// as spreadsheets and data-frame libraries in any locale save them. Where a file
// can be read in two ways it stops and names the cell. What a study says that the
// columns mean is left to package codebook, and what may leave a site to its users.
package table

import (
	"fmt"
	"sort"

	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// Limits on one file.
const (
	MaxColumns = codebook.MaxColumns
	maxBytes   = 1<<32 - 1 // once unpacked
	maxRows    = 1<<31 - 1
)

// Options say how to read a file that does not settle it by itself.
type Options struct {
	Decimal  string   // "point" or "comma"; empty goes by the file's numbers
	Encoding string   // for a CSV file with no byte-order mark; empty is UTF-8
	Sheet    string   // of a workbook; empty is the only one that is filled
	Names    []string // of the columns, in order, should the file have no header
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

	gaps      []gap
	separator rune
	typed     bool  // the file stores numbers as such, and they are spelled with a point here
	decimal   marks // as given in Options
	image     []int // the shape of one IDX item; nil for any other file
}

// A gap says how far the file's row numbers are ahead of the table's rows, from
// one row on.
type gap struct{ from, ahead int }

// A Column is one column of a Table.
type Column struct {
	Name string // empty where the header gives none

	table *Table
	index int
	cells cells
	found *survey
}

// RowNumber returns the number that a spreadsheet would show beside a row.
func (t *Table) RowNumber(row int) int {
	i := sort.Search(len(t.gaps), func(i int) bool { return t.gaps[i].from > row })
	if i == 0 {
		return row + 1
	}
	return row + t.gaps[i-1].ahead
}

// Images reports whether the table came from IDX files. It then has a column
// for each pixel, and one named "label" if it has labels.
func (t *Table) Images() bool { return t.image != nil }

// Find returns the column of that name, whatever its letter case and spacing,
// or nil.
func (t *Table) Find(name string) *Column {
	key := spell.Key(name)
	for _, c := range t.Columns {
		if c.Name != "" && spell.Key(c.Name) == key {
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
	return spell.List(names, 100)
}

// Cell returns a cell as the file has it, less the spaces around it.
func (c *Column) Cell(row int) string { return c.cells.at(row) }

// String names the column in a message.
func (c *Column) String() string {
	if c.Name == "" {
		return fmt.Sprintf("column %d", c.index+1)
	}
	return "column " + spell.Quote(c.Name)
}

func (c *Column) has(match func(cell string) bool) bool {
	for g := range c.Groups() {
		if match(g.Cell) {
			return true
		}
	}
	return false
}

// Errorf returns an error that starts with the file, the row and the column.
func (c *Column) Errorf(row int, format string, args ...any) error {
	return fmt.Errorf("%s: row %d, %s: %s", c.table.Name, c.table.RowNumber(row), c, fmt.Sprintf(format, args...))
}
