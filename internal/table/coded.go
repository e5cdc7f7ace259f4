package table

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// What one report of faults spells out. It counts the rest.
const (
	maxValuesListed = 20 // for each column
	maxRowsListed   = 20 // for each value
)

// A Variable is a study's column in one table.
type Variable struct {
	codebook.Column
	Source *Column
	// Value gives a cell's number or the index of its level, and NaN if it is missing.
	Value func(cell string) float64
}

// Source returns the table's column for a study's, or nil.
func (t *Table) Source(c codebook.Column) *Column {
	for _, name := range c.Sources() {
		if found := t.Find(name); found != nil {
			return found
		}
	}
	return nil
}

// Read finds each column in the table and checks all its cells. The error lists
// every fault of every column. The codebook must come from [codebook.Codebook.At].
func (t *Table) Read(b codebook.Codebook) ([]Variable, error) {
	return t.read(b, func(r *cellReader) []string { return r.faults(t) })
}

// Values is Read for a caller that keeps every row's value, by column. It reads each cell once.
func (t *Table) Values(b codebook.Codebook) (map[string][]float64, error) {
	columns := map[string][]float64{}
	_, err := t.read(b, func(r *cellReader) []string {
		faulty, values := false, make([]float64, t.Rows)
		value := func(g Group) float64 {
			v, f := r.read(g.Cell)
			faulty = faulty || f != sound
			return v
		}
		if r.source.cells.paged {
			for g := range r.source.Groups() {
				values[g.Row] = value(g)
			}
		} else {
			of := Map(r.source, value)
			for row := range values {
				values[row] = of(row)
			}
		}
		if columns[r.Name] = values; faulty {
			return r.faults(t)
		}
		return nil
	})
	return columns, err
}

func (t *Table) read(b codebook.Codebook, check func(*cellReader) (faults []string)) ([]Variable, error) {
	var variables []Variable
	var faults, lacking []string
	for _, c := range b {
		source := t.Source(c)
		if source == nil {
			lacking = append(lacking, c.Sources()[0])
			continue
		}
		r, err := newCellReader(c, source)
		if err != nil {
			faults = append(faults, strings.TrimPrefix(err.Error(), t.Name+": "))
			continue
		}
		faults = append(faults, check(r)...)
		variables = append(variables, Variable{c, source, func(cell string) float64 {
			v, _ := r.read(cell)
			return v
		}})
	}
	if len(lacking) > 0 {
		faults = append(faults, fmt.Sprintf("it lacks %s; add each as a column, empty if need be, or give its name here under from. It has %s",
			spell.List(lacking, 100), t.Names()))
	}
	if len(faults) > 0 {
		return nil, fmt.Errorf("%s does not fit the study's columns:\n  %s", t.Name, strings.Join(faults, "\n  "))
	}
	return variables, nil
}

// A fault is why a cell has no value.
type fault int

const (
	sound fault = iota
	noSuchLevel
	noNumber
	belowLimit
	aboveLimit
	outside
)

type cellReader struct {
	codebook.Column
	source *Column
	codes  map[string]int
	number func(cell string) float64
	word   func(cell string) string
}

func newCellReader(c codebook.Column, source *Column) (r *cellReader, err error) {
	r = &cellReader{Column: c, source: source, word: func(cell string) string { return cell }}
	if r.codes, err = c.Codes(); err != nil {
		return nil, err
	}
	if r.number, err = source.Parser(); err == nil && len(c.Levels) > 0 && source.Kind() == Words {
		r.word, err = source.Words() // for TRUE and FALSE in other languages
	}
	return r, err
}

// code looks a cell up among the codes.
func (r *cellReader) code(cell string, number float64) (level int, ok bool) {
	switch {
	case len(r.codes) == 0:
	case !math.IsNaN(number):
		level, ok = r.codes[spell.Number(number)]
		if _, err := strconv.ParseFloat(cell, 64); !ok && err != nil { // such as 10%, which the study has as text
			level, ok = r.codes[spell.Key(cell)]
		}
	default:
		if level, ok = r.codes[spell.Key(cell)]; !ok && !NoValue(cell) {
			level, ok = r.codes[spell.Key(r.word(cell))]
		}
	}
	return level, ok
}

func (r *cellReader) read(cell string) (float64, fault) {
	none, v := math.NaN(), r.number(cell)
	switch level, coded := r.code(cell, v); {
	case coded && level != codebook.NoLevel:
		return float64(level), sound
	case coded, NoValue(cell), len(r.Levels) == 0 && NoNumber(cell):
		return none, sound
	case len(r.Levels) > 0:
		return none, noSuchLevel
	}
	if bare, side := CutLimit(cell); side != 0 && !math.IsNaN(r.number(bare)) {
		treatment, untreated := r.BelowLimit, belowLimit
		if side > 0 {
			treatment, untreated = r.AboveLimit, aboveLimit
		}
		switch v = r.number(bare); treatment {
		case codebook.Limit:
		case codebook.Half:
			v /= 2
		case codebook.Zero:
			v = 0
		case codebook.Missing:
			return none, sound
		default:
			return none, untreated
		}
	}
	if r.Scale != 0 {
		v = float64(v * r.Scale) // the conversion keeps arm64 from fusing this with the sum
	}
	switch v += r.Offset; {
	case !(math.Abs(v) <= maxMagnitude):
		return none, noNumber
	case r.Range == nil || v >= r.Range[0] && v <= r.Range[1]:
		return v, sound
	case r.Outside == codebook.Clamp:
		return min(max(v, r.Range[0]), r.Range[1]), sound
	case r.Outside == codebook.Missing:
		return none, sound
	}
	return v, outside
}

// faults returns a line for each value that the column cannot have.
func (r *cellReader) faults(t *Table) (lines []string) {
	var listed []string
	counts := map[string]int{}
	unlisted := 0
	for g := range r.source.Groups() {
		switch _, f := r.read(g.Cell); {
		case f == sound:
		case counts[g.Cell] > 0:
			counts[g.Cell] += g.Count
		case len(listed) < maxValuesListed:
			listed, counts[g.Cell] = append(listed, g.Cell), g.Count
		default:
			unlisted += g.Count
		}
	}
	if len(listed) == 0 {
		return nil
	}
	rows := map[string][]string{}
	for row := range t.Rows {
		if cell := r.source.Cell(row); len(rows[cell]) < min(counts[cell], maxRowsListed) {
			rows[cell] = append(rows[cell], strconv.Itoa(t.RowNumber(row)))
		}
	}
	for _, cell := range listed {
		line := fmt.Sprintf("row %s, %s: %s %s", rows[cell][0], r.source, spell.Quote(cell), r.explain(cell))
		if others := rows[cell][1:]; len(others) > 0 {
			line += ". Also in row " + strings.Join(others, ", ")
		}
		if more := counts[cell] - len(rows[cell]); more > 0 {
			line += fmt.Sprintf(" and %d more", more)
		}
		lines = append(lines, line)
	}
	if unlisted > 0 {
		lines = append(lines, fmt.Sprintf("%s has other faulty values in %d more rows; if this site has its own codes or units, give them under at", r.source, unlisted))
	}
	return lines
}

func (r *cellReader) explain(cell string) string {
	v, f := r.read(cell)
	switch f {
	case noSuchLevel:
		return fmt.Sprintf("is no code of the levels %s; correct it, or list it under levels or missing", spell.List(r.LevelNames(), 10))
	case belowLimit:
		return "is below a detection limit; give the column below-limit: half, limit, zero or missing"
	case aboveLimit:
		return "is above a detection limit; give the column above-limit: limit or missing"
	case outside:
		converted := ""
		if r.Scale != 0 || r.Offset != 0 {
			converted = fmt.Sprintf("converts to %.6g, which ", v)
		}
		return fmt.Sprintf("%sis outside the range %g to %g; correct it, list it under missing, or give the column outside: clamp or missing", converted, r.Range[0], r.Range[1])
	}
	return "is not a number; correct it, list it under missing, or give the column levels"
}
