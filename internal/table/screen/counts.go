package screen

import (
	"math"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	fewCategories  = 12 // as many as any column may have and be no identifier
	manyCategories = 100
	// Countless is a number of values beyond which counting them tells no more.
	Countless = 1 << 14
)

// Counts are a column's categories, which differ in [spell.Key], and the rows that have each.
type Counts struct {
	Words []string
	Rows  []int
	// Code gives a row's index into Words, or -1 if it has no value.
	Code func(row int) int32
	// Cut says that the column has more values than were counted.
	Cut bool
}

// Count counts up to limit categories in the first rows of a column, and leaves out
// the rows that keep refuses.
func Count(c *table.Column, rows, limit int, keep func(row int) bool) (Counts, error) {
	var t Counts
	wordOf, err := c.Words()
	if err != nil {
		return t, err
	}
	codes := map[string]int32{"": -1}
	t.Code = table.Map(c, func(g table.Group) int32 {
		if t.Cut {
			return -1
		}
		word := wordOf(g.Cell)
		key := spell.Key(word)
		code, seen := codes[key]
		switch {
		case !seen && len(t.Words) == limit:
			t.Cut = true
			return -1
		case !seen:
			code = int32(len(t.Words))
			codes[key], t.Words = code, append(t.Words, word)
		case code >= 0:
			t.Words[code] = min(t.Words[code], word) // the same whatever the order of the rows
		}
		return code
	})
	t.Rows = make([]int, len(t.Words))
	for row := range rows {
		if code := t.Code(row); code >= 0 && keep(row) {
			t.Rows[code]++
		}
	}
	return t, nil
}

// Identify reports whether the words are too varied to be categories. Names that
// recur, as with several visits by each patient, are caught by their number. If most
// rows have a rare word and yet the words are few, the table is too small to tell.
func (t Counts) Identify(minCount int) (yes, unsure bool) {
	var filled, common, rare, rareRows int
	for _, n := range t.Rows {
		if filled += n; n >= minCount {
			common++
		} else if n > 0 {
			rare, rareRows = rare+1, rareRows+n
		}
	}
	most := min(max(fewCategories, int(math.Sqrt(float64(filled)))), manyCategories)
	mostlyRare := 2*rareRows > filled
	yes = t.Cut || common > most || mostlyRare && rare > fewCategories
	return yes, mostlyRare && !yes
}
