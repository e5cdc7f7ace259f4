package table

import (
	"math"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// truthWords are how Excel writes TRUE and FALSE in other languages.
var truthWords = [][2]string{
	{"wahr", "falsch"}, {"vrai", "faux"}, {"verdadero", "falso"}, {"verdadeiro", "falso"},
	{"vero", "falso"}, {"waar", "onwaar"}, {"prawda", "fałsz"}, {"sant", "falskt"},
}

// Truth reads a word that says yes or no.
func Truth(word string) (yes, ok bool) {
	switch strings.ToLower(word) {
	case "1", "1.0", "yes", "y", "true":
		return true, true
	case "0", "0.0", "no", "n", "false":
		return false, true
	}
	return false, false
}

// Words returns a function that spells a cell as a category, and gives "" for
// one with no value. Numbers get one spelling, so that 1 and 1.0 are one
// category. Categories are the same if their Key is.
func (c *Column) Words() (func(cell string) string, error) {
	if c.Kind() == Numbers && c.survey().word < 0 {
		number, err := c.Numbers()
		return func(cell string) string {
			if v := number(cell); !math.IsNaN(v) {
				return spell.Number(v)
			}
			return spellWord(cell)
		}, err
	}
	for _, pair := range truthWords {
		english := map[string]string{"": "", pair[0]: "TRUE", pair[1]: "FALSE"}
		if !c.has(func(cell string) bool { _, ok := english[spell.Key(spellWord(cell))]; return !ok }) {
			return func(cell string) string { return english[spell.Key(spellWord(cell))] }, nil
		}
	}
	return spellWord, nil
}

func spellWord(cell string) string {
	if NoValue(cell) {
		return ""
	}
	// Among words a sign means something else, as in the grades 1, 1- and (1).
	if cell[0] != '0' && isDigit(cell[0]) && isDigit(cell[len(cell)-1]) && !strings.ContainsAny(cell, "eE") {
		switch n := parseNumber(cell); {
		case n.marks == comma:
			return spell.Number(n.comma)
		case n.marks != 0 && !n.ambiguous():
			return spell.Number(n.point)
		}
	}
	return spell.Tidy(cell)
}
