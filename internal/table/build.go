package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// A record is one row of a file, be it a title, the header or data.
type record struct {
	number int // as a spreadsheet numbers its rows
	cells  []string
	filled int
}

// A builder makes a table of a file's records. It leaves out what lies around
// the data, in the same way for every format.
type builder struct {
	t      *Table
	names  []string // as in Options
	ragged bool     // a record may end at its last filled cell

	sample         []record // until the header is known
	header         []string
	above, repeats int
	size           int64
}

// add takes the next record. It does not keep the slice.
func (b *builder) add(number int, cells []string) error {
	r := record{number, cells, trim(cells)}
	switch {
	case r.filled == 0:
		return nil
	case b.header != nil:
		return b.addData(r)
	}
	r.cells = slices.Clone(cells)
	if b.sample = append(b.sample, r); len(b.sample) < sampleRecords {
		return nil
	}
	return b.begin()
}

// begin finds the header among the first records, and takes those below it.
func (b *builder) begin() error {
	b.above = findHeader(b.sample)
	header, data := b.sample[b.above], b.sample[b.above+1:]
	if lacksHeader(b.sample, b.names) {
		b.above, header, data = 0, record{cells: b.names}, b.sample
		b.t.Format += ", with the study file's column names"
	} else if holdsValues(header.cells) {
		return fmt.Errorf("row %d holds values where the column names should be; add a row of names above it, "+
			"or list all %d columns in their order in a study file", header.number, len(header.cells))
	}
	if b.above > 0 {
		b.t.Skipped = append(b.t.Skipped, fmt.Sprintf("what is above the column names in row %d", header.number))
	}
	names := header.cells
	for _, r := range data { // a sheet does not say how wide it is
		for b.ragged && header.number > 0 && len(names) < len(r.cells) {
			names = append(names, "")
		}
	}
	if err := b.setHeader(names, header.number); err != nil {
		return err
	}
	b.header, b.sample = header.cells, nil
	for _, r := range data {
		if err := b.addData(r); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) addData(r record) error {
	switch t := b.t; {
	case slices.Equal(r.cells, b.header):
		b.repeats++
	case t.Rows == 0 && slices.Contains(r.cells, "") && strings.Trim(strings.Join(r.cells, ""), "-") == "":
		t.Skipped = append(t.Skipped, fmt.Sprintf("the dashes in row %d", r.number)) // where units would be
	default:
		return b.addRow(r.number, r.cells)
	}
	return nil
}

func (b *builder) setHeader(names []string, number int) error {
	if len(names) > MaxColumns {
		return fmt.Errorf("it has %d columns; the most is %d", len(names), MaxColumns)
	}
	seen := map[string]int{}
	for i, name := range names {
		if !utf8.ValidString(name) {
			return notUTF8(number, fmt.Sprintf("column %d", i+1), name)
		}
		key := spell.Key(name)
		if first, ok := seen[key]; ok && key != "" {
			return fmt.Errorf("row %d: columns %d and %d are both named %s; rename one", number, first+1, i+1, spell.Quote(name))
		}
		seen[key] = i
		b.t.Columns = append(b.t.Columns, &Column{Name: spell.Tidy(name), table: b.t, index: i})
	}
	return nil
}

func (b *builder) addRow(number int, cells []string) error {
	t := b.t
	if t.Rows == maxRows {
		return fmt.Errorf("it has more than %d rows", maxRows)
	}
	for i := len(t.Columns); i < len(cells); i++ {
		if cells[i] == "" {
			continue
		}
		remedy := fmt.Sprintf("if a cell of this row holds %q, put that cell in quotes", t.separator)
		if b.ragged {
			remedy = "name its column, or empty the cell"
		}
		return fmt.Errorf("row %d, column %d: %s lies beyond the %d named columns; %s", number, i+1, spell.Quote(cells[i]), len(t.Columns), remedy)
	}
	for i, c := range t.Columns {
		var cell string
		if i < len(cells) {
			cell = cells[i]
		} else if c.Name != "" && !b.ragged {
			return fmt.Errorf("row %d, %s: the row ends before this column; complete it, or delete it if it is not data", number, c)
		}
		if !utf8.ValidString(cell) {
			return notUTF8(number, c.String(), cell)
		}
		c.cells.add(cell)
		b.size += int64(len(cell)) + 1
	}
	if b.size > maxBytes {
		return errTooLarge
	} else if t.Rows%1024 == 0 {
		heap.Expect(b.size)
	}
	if n := len(t.gaps); n == 0 || t.gaps[n-1].ahead != number-t.Rows {
		t.gaps = append(t.gaps, gap{t.Rows, number - t.Rows})
	}
	t.Rows++
	return nil
}

var errTooLarge = errors.New("it is larger than 4 GiB; use fewer rows or columns")

func notUTF8(number int, column, cell string) error {
	return fmt.Errorf("row %d, %s: %s is not UTF-8; save the file as \"CSV UTF-8\", or name its encoding, as in `encoding` windows-1252",
		number, column, spell.Quote(cell))
}

// table returns the table once every record has been added.
func (b *builder) table() (*Table, error) {
	if len(b.sample) > 0 {
		if err := b.begin(); err != nil {
			return nil, err
		}
	}
	t := b.t
	if b.repeats > 0 {
		t.Skipped = append(t.Skipped, fmt.Sprintf("the column names where they come again (%d×)", b.repeats))
	}
	for _, c := range t.Columns {
		c.cells.finish()
	}
	t.dropTotals()
	t.Columns = slices.DeleteFunc(t.Columns, func(c *Column) bool {
		return c.Name == "" && !c.has(func(cell string) bool { return cell != "" })
	})
	switch {
	case len(t.Columns) == 0:
		return nil, errors.New("the file is empty")
	case t.Rows == 0:
		return nil, errors.New("it has column names but no rows")
	}
	return t, nil
}

// totalWords start a spreadsheet's row of totals.
var totalWords = []string{"total", "totals", "grand total", "sum", "summe", "gesamt", "ergebnis", "somme", "totale", "totaal"}

// dropTotals drops a last row that starts with such a word, unless other rows
// have the word too, which makes it a category.
func (t *Table) dropTotals() {
	last := t.Rows - 1
	if last < 1 {
		return
	}
	first := slices.IndexFunc(t.Columns, func(c *Column) bool { return c.Cell(last) != "" })
	if first < 0 {
		return
	}
	word := t.Columns[first].Cell(last)
	if !slices.Contains(totalWords, strings.TrimSuffix(spell.Key(word), ":")) {
		return
	}
	t.Rows--
	if t.Columns[first].has(func(cell string) bool { return strings.EqualFold(cell, word) }) {
		t.Rows++
		return
	}
	t.Skipped = append(t.Skipped, fmt.Sprintf("the totals in row %d", t.RowNumber(last)))
}
