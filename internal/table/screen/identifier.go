// Package screen holds the guesses about a table that comes with no codebook:
// which columns identify people, and which values stand for no value. A guess only
// leaves a column out or warns, and never changes a value.
package screen

import (
	"math"
	"strings"
	"unicode"

	"github.com/p2pnode/p2pnode/internal/lazy"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// The rules here err on the side of leaving a column out: that is reported and
// a flag undoes it, whereas a name that has left the site cannot be called back.

const (
	people = `patient|patienten|subject|participant|person|customer|client|user|employee|student|member|passenger|doctor|physician`
	things = `record|case|sample|account|row|serial|study|visit|order|card|hospital|insurance|social ?security|nhs`
	marks  = `ids?|pid|ptid|u?subjid|uuid|guid|identifier|names?|e ?mail|phone|telephone|address|ssn|mrn|passport|iban|zip|post(al)? ?code|date|datum|dob|timestamp`
	serial = `id|no|nr|num|number|nummer|code|key`
)

// identifyingNames matches a column's name, in lower-case words.
var identifyingNames = lazy.Regexp(strings.Join([]string{
	`(^| )(` + marks + `)( ?(` + serial + `))?$`,
	`^(id|name of|date of) `,
	`^(` + people + `)( ?(` + serial + `|name))?$`,
	`(^| )(` + things + `) ?(` + serial + `)$`,
	`^(first|last|full|given|family|middle|sur|fore|vor|nach)name$`,
	`^(birthdate|birthday|dateofbirth|geburtsdatum|nom|prénom|nombre|apellidos?|index|unnamed|no|nr)$`,
}, "|"))

func identifyingName(name string) bool {
	var spaced strings.Builder
	var last rune
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(last) || !unicode.IsLetter(r) {
			spaced.WriteByte(' ')
		}
		if last = r; unicode.IsLetter(r) {
			spaced.WriteRune(r)
		}
	}
	return identifyingNames().MatchString(spell.Key(spaced.String()))
}

// Identifier says why a column's name or numbers mark it as an identifier or a
// date, and returns "" if they do not. Words are judged by [Counts.Identify].
func Identifier(c *table.Column) string {
	if identifyingName(c.Name) && !yesOrNo(c) {
		return "its name suggests an identifier or a date"
	}
	if c.Kind() != table.Numbers {
		return ""
	}
	number, err := c.Numbers()
	if err != nil {
		return "" // whoever reads the column will be told
	}
	low, high, filled := math.Inf(1), math.Inf(-1), 0
	serial := true
	for g := range c.Groups() {
		v := number(g.Cell)
		if serial = serial && g.Count == 1 && v >= 0 && v == math.Trunc(v); !math.IsNaN(v) {
			low, high, filled = min(low, v), max(high, v), filled+g.Count
		}
		if !serial && low < firstDay {
			return ""
		}
	}
	counting := high-low+1 == float64(filled)
	long := low >= 1e6 && len(spell.Number(low)) == len(spell.Number(high))
	switch {
	case filled < fewestRows:
	case serial && (counting || long) && c.Distinct() == filled:
		return "it gives each row a number of its own"
	case low >= firstDay && high <= lastDay:
		return "its numbers look like a spreadsheet's dates"
	}
	return ""
}

const (
	fewestRows = 10 // with fewer, chance looks like a pattern
	// The years 1990 to 2039, as spreadsheets number their days.
	firstDay, lastDay = 32874, 51135
)

// yesOrNo reports whether a column only answers a question, as one named
// "phone" or "student" may.
func yesOrNo(c *table.Column) bool {
	for g := range c.Groups() {
		if _, answers := table.Truth(g.Cell); !answers && !table.NoValue(g.Cell) {
			return false
		}
	}
	return c.Kind() != table.Empty
}
