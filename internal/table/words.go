package table

import (
	"math"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Missing is the code of a cell with no value.
const Missing = -1

// Key returns the form in which names and categories are compared: without
// regard to letter case, spacing or the way an accent is stored.
func Key(s string) string {
	if s = tidy(s); isASCII(s) {
		return strings.ToLower(s)
	}
	return norm.NFC.String(cases.Fold().String(s))
}

// tidy drops what cannot be seen and makes each run of spaces one.
func tidy(s string) string {
	s = strings.Map(func(r rune) rune {
		if !unicode.IsSpace(r) && (unicode.IsControl(r) || r == '\ufeff' || r == '\u200b') {
			return -1
		}
		return r
	}, s)
	return norm.NFC.String(strings.Join(strings.Fields(s), " "))
}

// truthWords are how Excel writes TRUE and FALSE in other languages.
var truthWords = [][2]string{
	{"wahr", "falsch"}, {"vrai", "faux"}, {"verdadero", "falso"}, {"verdadeiro", "falso"},
	{"vero", "falso"}, {"waar", "onwaar"}, {"prawda", "fałsz"}, {"sant", "falskt"},
}

// Words returns the column as categories: its distinct values, which differ in
// Key, and for each row an index into them or Missing. Numbers get one
// spelling, so that 1 and 1.0 are one category.
func (c *Column) Words() (values []string, codes []int32, err error) {
	spell := func(row int) string { return spellWord(c.Cell(row)) }
	if c.Kind() == Numbers && (c.table.Images() || c.survey().word < 0) {
		numbers, err := c.Numbers()
		if err != nil {
			return nil, nil, err
		}
		spell = func(row int) string {
			if math.IsNaN(numbers[row]) {
				return spellWord(c.Cell(row))
			}
			return FormatNumber(numbers[row])
		}
	}
	codes = make([]int32, c.table.Rows)
	byCell := map[string]int32{}
	byKey := map[string]int32{"": Missing}
	for row := range codes {
		code, ok := byCell[c.Cell(row)]
		if !ok {
			word := spell(row)
			key := Key(word)
			if code, ok = byKey[key]; !ok {
				code = int32(len(values))
				byKey[key] = code
				values = append(values, word)
			} else if code != Missing {
				values[code] = min(values[code], word) // the same whatever the order of the rows
			}
			byCell[c.Cell(row)] = code
		}
		codes[row] = code
	}
	translateTruth(values)
	return values, codes, nil
}

func spellWord(cell string) string {
	if noValue(cell) {
		return ""
	}
	// Among words a sign means something else, as in the grades 1, 1- and (1).
	if cell[0] != '0' && isDigit(cell[0]) && isDigit(cell[len(cell)-1]) && !strings.ContainsAny(cell, "eE") {
		switch n := parseNumber(cell); {
		case n.marks == comma:
			return FormatNumber(n.comma)
		case n.marks != 0 && !n.ambiguous():
			return FormatNumber(n.point)
		}
	}
	return tidy(cell)
}

// translateTruth renames values that are nothing but one language's TRUE and FALSE.
func translateTruth(values []string) {
	if len(values) > 2 {
		return
	}
	for _, pair := range truthWords {
		var english []string
		for _, v := range values {
			switch Key(v) {
			case pair[0]:
				english = append(english, "TRUE")
			case pair[1]:
				english = append(english, "FALSE")
			}
		}
		if len(english) == len(values) {
			copy(values, english)
			return
		}
	}
}
