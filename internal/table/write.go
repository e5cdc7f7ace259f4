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
)

// WriteCSV writes the table with one more column, as UTF-8 with commas and
// decimal points. No cell can act on a terminal or run as a formula.
func (t *Table) WriteCSV(w io.Writer, name string, cell func(row int) string) error {
	out := csv.NewWriter(w)
	line := make([]string, len(t.Columns)+1)
	cells := make([]func(int) string, len(line))
	for i, c := range t.Columns {
		line[i], cells[i] = inert(c.Name), c.plainCells()
	}
	line[len(t.Columns)], cells[len(t.Columns)] = inert(name), cell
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
	values, err := c.Numbers()
	if err != nil {
		return c.Cell // a column that nobody has used may hold anything
	}
	respell := ","
	if mark, _ := c.mark(); mark == comma {
		respell = ",."
	}
	return func(row int) string {
		cell := c.Cell(row)
		if strings.ContainsAny(cell, respell) && !math.IsNaN(values[row]) {
			return FormatNumber(values[row])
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
