package table

import (
	"math"
	"regexp"
	"strings"
)

// A Kind is what most of a column's cells hold.
type Kind int

// The kinds of column.
const (
	Empty Kind = iota
	Numbers
	Words
	Dates
)

// maxMagnitude keeps a sum of squares finite.
const maxMagnitude = 1e100

// datePattern matches the start of a date. Dates are never read as values, so
// the order of day and month does not matter.
var datePattern = regexp.MustCompile(`^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|` +
	`\d\d?\.?[- ]\pL{3,9}\.?[- ]\d{2,4}|\pL{3,9}\.? \d\d?, \d{4})($|[ T])`)

// A survey is what one pass over a column found. Its rows are the first with
// each trait, or -1.
type survey struct {
	kind                            Kind
	word, ambiguous, points, commas int
	values                          []float64 // once Numbers has read them
}

func (c *Column) survey() *survey {
	if c.found != nil {
		return c.found
	}
	s := &survey{word: -1, ambiguous: -1, points: -1, commas: -1}
	first := func(at *int, row int) {
		if *at < 0 {
			*at = row
		}
	}
	var numbers, words, dates int
	for row := range c.table.Rows {
		cell := c.Cell(row)
		n := parseNumber(cell)
		switch {
		case n.marks == point:
			first(&s.points, row)
		case n.marks == comma:
			first(&s.commas, row)
		case n.ambiguous():
			first(&s.ambiguous, row)
		}
		if n.marks != 0 {
			numbers++
		} else if !noNumber(cell) {
			first(&s.word, row)
			words++
			if len(cell) >= 6 && strings.ContainsAny(cell, "0123456789") && datePattern.MatchString(cell) {
				dates++
			}
		}
	}
	switch {
	case numbers > 0 && numbers >= words:
		s.kind = Numbers
	case 2*dates > words:
		s.kind = Dates
	case words > 0:
		s.kind = Words
	}
	c.found = s
	return s
}

// Kind returns what most of the column's cells hold.
func (c *Column) Kind() Kind {
	if c.table.Images() {
		return Numbers
	}
	return c.survey().kind
}

// Numbers returns the column as numbers, with NaN for those that are missing.
// It fails on the first cell that is not a number or could be two. The caller
// must not change the result.
func (c *Column) Numbers() ([]float64, error) {
	if c.table.Images() {
		values := make([]float64, len(c.bytes))
		for row, b := range c.bytes {
			values[row] = float64(b)
		}
		return values, nil
	}
	s := c.survey()
	if s.values != nil {
		return s.values, nil
	}
	if s.word >= 0 {
		return nil, c.errorf(s.word, "%s is not a number; correct or empty the cell, or name the column in `categories` or `ignore`", quote(c.Cell(s.word)))
	}
	mark, err := c.mark()
	if err != nil {
		return nil, err
	}
	values := make([]float64, c.table.Rows)
	for row := range values {
		n := parseNumber(c.Cell(row))
		switch values[row] = n.under(mark); {
		case n.marks == 0:
			values[row] = math.NaN()
		case n.marks&mark == 0:
			return nil, c.errorf(row, "%s does not have the decimal mark that `decimal` names; correct one of them", quote(c.Cell(row)))
		case math.Abs(values[row]) > maxMagnitude:
			return nil, c.errorf(row, "%s is beyond ±%g; correct or empty the cell", quote(c.Cell(row)), maxMagnitude)
		}
	}
	s.values = values
	return values, nil
}

// mark settles the column's decimal mark: by the option, or else by its own
// cells, or else by the rest of the file.
func (c *Column) mark() (marks, error) {
	t, s := c.table, c.survey()
	switch {
	case t.decimal != 0:
		return t.decimal, nil
	case s.points >= 0 && s.commas >= 0:
		early, late := min(s.points, s.commas), max(s.points, s.commas)
		return 0, c.errorf(late, "%s has another decimal mark than %s in row %d; use one mark throughout",
			quote(c.Cell(late)), quote(c.Cell(early)), t.lines[early])
	case s.commas >= 0:
		return comma, nil
	case s.points >= 0, s.ambiguous < 0:
		return point, nil
	}
	seen := t.marksSeen()
	if seen == point || seen == comma {
		return seen, nil
	}
	cell := c.Cell(s.ambiguous)
	// Programs that group thousands with points do not separate with commas.
	if seen == 0 && t.separator == ',' && !strings.Contains(c.text.String(), ",") {
		return point, nil
	}
	n := parseNumber(cell)
	return 0, c.errorf(s.ambiguous, "%s is ambiguous; pass `decimal` point to read it as %s, or `decimal` comma to read it as %s",
		quote(cell), FormatNumber(n.point), FormatNumber(n.comma))
}

// marksSeen returns the decimal marks that the file's numbers show beyond doubt.
func (t *Table) marksSeen() (seen marks) {
	for _, c := range t.Columns {
		if s := c.survey(); s.kind == Numbers {
			if s.points >= 0 {
				seen |= point
			}
			if s.commas >= 0 {
				seen |= comma
			}
		}
	}
	return seen
}

// noValue reports whether a cell says that its value is missing.
func noValue(cell string) bool {
	if len(cell) > len("#VALUE!") {
		return false
	}
	switch strings.ToUpper(cell) {
	case "", "NA", "N/A", "N.A.", "<NA>", "NAN", "NULL", "?", "#N/A", "#NV", "#DIV/0!", "#VALUE!", "#WERT!", "#NUM!", "#REF!", "#NAME?", "#NULL!":
		return true
	}
	return false
}

// noNumber adds the spellings that among words would be categories.
func noNumber(cell string) bool {
	return noValue(cell) || cell == "-" || cell == "." || strings.EqualFold(cell, "none")
}
