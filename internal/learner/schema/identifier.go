package schema

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/p2pnode/p2pnode/internal/table"
)

// The rules here err on the side of leaving a column out: that is reported and
// a flag undoes it, whereas a name that has left the site cannot be called back.

const (
	people = `patient|patienten|subject|participant|person|customer|client|user|employee|student|member|passenger|doctor|physician`
	things = `record|case|sample|account|row|serial|study|visit|order|card|hospital|insurance|social ?security|nhs`
	marks  = `ids?|uuid|guid|identifier|names?|e ?mail|phone|telephone|address|ssn|mrn|passport|iban|zip|post(al)? ?code|date|datum|dob|timestamp`
	serial = `id|no|nr|num|number|nummer|code|key`
)

// identifyingNames matches a column's name, in lower-case words.
var identifyingNames = regexp.MustCompile(strings.Join([]string{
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
	return identifyingNames.MatchString(table.Key(spaced.String()))
}

// yesOrNo reports whether a column only answers a question, as one named
// "phone" or "student" may.
func yesOrNo(c *table.Column, rows int) bool {
	answers := []string{"yes", "no", "y", "n", "true", "false", "0", "1", "0.0", "1.0", "", "na"}
	for row := range rows {
		if !slices.Contains(answers, strings.ToLower(c.Cell(row))) {
			return false
		}
	}
	return c.Kind() != table.Empty
}

// identifies reports whether words are too varied to be categories. Names that
// recur, as with several visits by each patient, are caught by their number.
func (t categoryCounts) identifies() bool {
	most := min(max(12, int(math.Sqrt(float64(t.filled)))), maxCategories)
	return 2*t.rareRows > t.filled || len(t.common) > most
}

// serialNumbers reports whether the values are whole and all different, and
// either count the rows or are long numbers of one length.
func serialNumbers(values []float64) bool {
	const fewest = 10 // with fewer rows, chance does the same
	if len(values) < fewest || slices.ContainsFunc(values, func(v float64) bool { return v != math.Trunc(v) || v < 0 }) {
		return false
	}
	low, high := slices.Min(values), slices.Max(values)
	counting := high-low+1 == float64(len(values))
	long := low >= 1e6 && len(table.FormatNumber(low)) == len(table.FormatNumber(high))
	if !counting && !long {
		return false
	}
	sorted := slices.Clone(values)
	slices.Sort(sorted)
	return len(slices.Compact(sorted)) == len(values)
}
