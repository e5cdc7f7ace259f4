package table

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/lazy"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// personNames matches the name of a column that says whose row it is.
var personNames = lazy.Regexp(`^(id|pid|ptid|mrn|u?subjid|(patient|patienten|subject|participant|person|record|study)[ _.-]?(id|no|nr|number)|patient|subject)$`)

// RepeatedPeople says, in a sentence, that the table has several rows for one
// person. It returns "" unless a column shows that.
func (t *Table) RepeatedPeople() string {
	event := t.Find("redcap_event_name") != nil || t.Find("redcap_repeat_instance") != nil
	for i, c := range t.Columns {
		// REDCap's first column identifies the record, whatever its name.
		if !personNames().MatchString(spell.Key(c.Name)) && (!event || i > 0) {
			continue
		}
		rows, people := c.countDistinct()
		if people == rows {
			return ""
		}
		why := ""
		if event {
			why = ", as in a longitudinal REDCap export"
		}
		return fmt.Sprintf("the table has several rows for one patient%s: %s has %d values in %d rows. "+
			"Each row counts as a patient of its own, which flatters scores and weakens `min-count`; keep one row for each", why, c, people, rows)
	}
	return ""
}

// Distinct counts the different cells that have a value, whatever their letter case.
func (c *Column) Distinct() int {
	_, distinct := c.countDistinct()
	return distinct
}

func (c *Column) countDistinct() (filled, distinct int) {
	seed := maphash.MakeSeed()
	var hashes []uint64 // which take less room than a set of the cells
	if c.cells.paged {
		hashes = make([]uint64, 0, c.table.Rows)
	}
	for g := range c.Groups() {
		if !NoValue(g.Cell) {
			filled, hashes = filled+g.Count, append(hashes, maphash.String(seed, strings.ToLower(g.Cell)))
		}
	}
	slices.Sort(hashes)
	return filled, len(slices.Compact(hashes))
}
