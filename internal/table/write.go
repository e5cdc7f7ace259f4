package table

import (
	"encoding/csv"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// An Added column is one that WriteCSV puts after the table's own.
type Added struct {
	Name string
	Cell func(row int) string
}

// WriteCSV writes the table with more columns, as UTF-8 with commas and decimal
// points. No cell can act on a terminal or run as a formula. Text that is not
// all ASCII starts with a byte-order mark, without which Excel misreads accents.
func (t *Table) WriteCSV(w io.Writer, added ...Added) error {
	var line []string
	var cells []func(int) string
	ascii := true
	for _, c := range t.Columns {
		line, cells = append(line, inert(c.Name)), append(cells, c.plainCells())
		ascii = ascii && !c.has(func(cell string) bool { return !spell.IsASCII(cell) })
	}
	for _, c := range added {
		line, cells = append(line, inert(c.Name)), append(cells, c.Cell)
		for row := 0; ascii && row < t.Rows; row++ {
			ascii = spell.IsASCII(c.Cell(row))
		}
	}
	if !ascii || !spell.IsASCII(strings.Join(line, "")) {
		if _, err := io.WriteString(w, "\ufeff"); err != nil {
			return err
		}
	}
	out := csv.NewWriter(w)
	if err := out.Write(line); err != nil {
		return err
	}
	for row := range t.Rows {
		for i, cell := range cells {
			line[i] = inert(cell(row))
		}
		if err := out.Write(line); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// Save writes some of the rows into dir, such that Open with no options gives
// them the values that they have here. It returns the path to open.
func (t *Table) Save(dir string, rows []int) (string, error) {
	if t.Images() {
		return t.saveImages(dir, rows)
	}
	path := filepath.Join(dir, "data.csv")
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	out := csv.NewWriter(f) // it keeps its first error for the end
	line := make([]string, len(t.Columns))
	cells := make([]func(int) string, len(line))
	for i, c := range t.Columns {
		line[i], cells[i] = c.Name, c.plainCells()
	}
	_ = out.Write(line)
	for _, row := range rows {
		for i, cell := range cells {
			line[i] = cell(row)
		}
		_ = out.Write(line)
	}
	out.Flush()
	return path, errors.Join(out.Error(), f.Close())
}

// plainCells returns the column's cells, with numbers respelled where their
// marks would be misread in a file with commas and decimal points.
func (c *Column) plainCells() func(row int) string {
	if c.table.Images() || c.Kind() != Numbers {
		return c.Cell
	}
	number, err := c.Parser()
	if err != nil {
		return c.Cell // a column that nobody has used may hold anything
	}
	respell := ","
	if mark, _ := c.mark(); mark == comma {
		respell = ",."
	}
	return func(row int) string {
		cell := c.Cell(row)
		if !strings.ContainsAny(cell, respell) && cell != accountingZero {
			return cell
		}
		bare, _ := CutLimit(cell)
		if v := number(bare); !math.IsNaN(v) {
			return strings.TrimSuffix(cell, bare) + spell.Number(v)
		}
		return cell
	}
}

func inert(cell string) string {
	cell = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, cell)
	if len(cell) > 1 && strings.IndexByte("=+-@\t", cell[0]) >= 0 && parseNumber(cell).marks == 0 {
		return "'" + cell
	}
	return cell
}
