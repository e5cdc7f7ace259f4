package table

import (
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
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

const maxMagnitude = codebook.MaxMagnitude

// datePattern matches the start of a date. Dates are never read as values, so
// the order of day and month does not matter.
var datePattern = regexp.MustCompile(`^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|` +
	`\d\d?\.?[- ]\pL{3,9}\.?[- ]\d{2,4}|\pL{3,9}\.? \d\d?, \d{4})($|[ T])`)

// A survey is what one pass over a column found. Its rows are the first with
// each trait, or -1.
type survey struct {
	kind                                  Kind
	word, ambiguous, points, commas, huge int
}

func (c *Column) survey() *survey {
	if c.found != nil {
		return c.found
	}
	s := &survey{word: -1, ambiguous: -1, points: -1, commas: -1, huge: -1}
	var numbers, words, dates, limits int
	for g := range c.Groups() {
		first := func(at *int) {
			if *at < 0 {
				*at = g.Row
			}
		}
		bare, side := CutLimit(g.Cell)
		n := c.table.parse(bare)
		switch {
		case n.marks == point:
			first(&s.points)
		case n.marks == comma:
			first(&s.commas)
		case n.ambiguous():
			first(&s.ambiguous)
		}
		switch {
		case n.marks != 0 && side == 0:
			if numbers += g.Count; max(math.Abs(n.point), math.Abs(n.comma)) > maxMagnitude {
				first(&s.huge)
			}
		case !NoNumber(g.Cell):
			first(&s.word)
			words += g.Count
			if n.marks != 0 {
				limits += g.Count
			} else if len(g.Cell) >= 6 && strings.ContainsAny(g.Cell, "0123456789") && datePattern.MatchString(g.Cell) {
				dates += g.Count
			}
		}
	}
	switch {
	case numbers > 0 && numbers >= words-limits:
		s.kind = Numbers
	case 2*dates > words:
		s.kind = Dates
	case words > 0:
		s.kind = Words
	}
	c.found = s
	return s
}

func (t *Table) parse(cell string) number {
	n := parseNumber(cell)
	if t.typed && n.marks == point && !strings.Contains(cell, ",") {
		return number{n.point, n.point, either}
	}
	return n
}

// stored spells a number that a file stores as such, so that it is not taken for a text
// like 1.234, whose point may set off thousands.
func stored(number string) string {
	if parsePlain(number).ambiguous() {
		return number + "0"
	}
	return number
}

// CutLimit takes the sign off a cell such as <0.01, with which a laboratory says
// that the value is beyond what it can measure. The side is -1 for below, 1 for
// above, and 0 for a cell with no such sign.
func CutLimit(cell string) (rest string, side int) {
	switch sign, size := utf8.DecodeRuneInString(cell); sign {
	case '<', '≤':
		return strings.TrimLeft(cell[size:], "= "), -1
	case '>', '≥':
		return strings.TrimLeft(cell[size:], "= "), 1
	}
	return cell, 0
}

// Kind returns what most of the column's cells hold.
func (c *Column) Kind() Kind { return c.survey().kind }

// Parser returns a function that reads a cell as a number with the column's
// decimal mark, and gives NaN for any other cell. It fails if the mark is in doubt.
func (c *Column) Parser() (func(cell string) float64, error) {
	mark, err := c.mark()
	if err != nil {
		return nil, err
	}
	return func(cell string) float64 {
		if n := c.table.parse(cell); n.marks&mark != 0 {
			return n.under(mark)
		}
		return math.NaN()
	}, nil
}

// Numbers is Parser for a column in which each cell must be a number or say
// that it is missing. It fails on the first that is neither.
func (c *Column) Numbers() (func(cell string) float64, error) {
	s := c.survey()
	if s.huge >= 0 {
		return nil, c.Errorf(s.huge, "%s is beyond ±%g; correct or empty the cell", spell.Quote(c.Cell(s.huge)), maxMagnitude)
	}
	if s.word < 0 {
		return c.Parser()
	}
	cell := c.Cell(s.word)
	switch bare, side := CutLimit(cell); {
	case side < 0 && parseNumber(bare).marks != 0:
		return nil, c.Errorf(s.word, "%s is below a detection limit; among a study file's columns, say what it counts as: "+
			"%s: {below-limit: half}, or limit, zero or missing. If the values are classes, name the column in `categories`", spell.Quote(cell), spell.YAML(c.Name))
	case side > 0 && parseNumber(bare).marks != 0:
		return nil, c.Errorf(s.word, "%s is above a detection limit; among a study file's columns, say what it counts as: "+
			"%s: {above-limit: limit}, or missing. If the values are classes, name the column in `categories`", spell.Quote(cell), spell.YAML(c.Name))
	case strings.TrimSpace(cell) == "-":
		return nil, c.Errorf(s.word, "%s may be an accountant's zero or a missing value; write 0 or empty the cell, as by saving with a plain number format", spell.Quote(cell))
	}
	return nil, c.Errorf(s.word, "%s is not a number; correct or empty the cell, or name the column in `categories` or `ignore`", spell.Quote(cell))
}

// mark settles the column's decimal mark: by the option, or else by its own
// cells, or else by the rest of the file.
func (c *Column) mark() (marks, error) {
	t, s := c.table, c.survey()
	switch {
	case t.decimal == point && s.commas >= 0, t.decimal == comma && s.points >= 0:
		row := map[marks]int{point: s.commas, comma: s.points}[t.decimal]
		return 0, c.Errorf(row, "%s does not have the decimal mark that `decimal` names; correct one of them", spell.Quote(c.Cell(row)))
	case t.decimal != 0:
		return t.decimal, nil
	case s.points >= 0 && s.commas >= 0:
		early, late := min(s.points, s.commas), max(s.points, s.commas)
		return 0, c.Errorf(late, "%s has another decimal mark than %s in row %d; use one mark throughout",
			spell.Quote(c.Cell(late)), spell.Quote(c.Cell(early)), t.RowNumber(early))
	case s.commas >= 0:
		return comma, nil
	case s.points >= 0, s.ambiguous < 0:
		return point, nil
	}
	seen := t.marksSeen()
	if seen == point || seen == comma {
		return seen, nil
	}
	if t.typed && c.has(func(cell string) bool { return parseNumber(cell).marks == point }) {
		return point, nil
	}
	cell := c.Cell(s.ambiguous)
	// Programs that group thousands with points do not separate with commas.
	if seen == 0 && t.separator == ',' && !c.has(func(cell string) bool { return strings.Contains(cell, ",") }) {
		return point, nil
	}
	bare, _ := CutLimit(cell)
	n := parseNumber(bare)
	return 0, c.Errorf(s.ambiguous, "%s is ambiguous; pass `decimal` point to read it as %s, or `decimal` comma to read it as %s",
		spell.Quote(cell), spell.Number(n.point), spell.Number(n.comma))
}

// CheckCellwise fails if other cells have decided what one like 1,234 means, and not for the
// point. Two files that pass, with the same options, read each cell as the same number.
func (c *Column) CheckCellwise() error {
	mark, err := c.mark()
	if row := c.survey().ambiguous; mark == comma && c.table.decimal == 0 && row >= 0 {
		return c.Errorf(row, "%s has a decimal comma only by what other rows show, and in a private job no row may change another; "+
			"pass `decimal` comma if that is right", spell.Quote(c.Cell(row)))
	}
	return err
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

// NoValue reports whether a cell says that its value is missing.
func NoValue(cell string) bool {
	if len(cell) > len("#VALUE!") {
		return false
	}
	switch strings.ToUpper(cell) {
	case "", "NA", "N/A", "N.A.", "<NA>", "NAN", "NULL", "?", "#N/A", "#NV", "#DIV/0!", "#VALUE!", "#WERT!", "#NUM!", "#REF!", "#NAME?", "#NULL!":
		return true
	}
	return false
}

// NoNumber is NoValue with the spellings that among words would be categories.
func NoNumber(cell string) bool {
	return NoValue(cell) || cell == "-" || cell == "." || strings.EqualFold(cell, "none")
}
