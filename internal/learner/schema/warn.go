package schema

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/screen"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// advice ends a warning with the line that a study file needs.
func advice(column, line string) string {
	return fmt.Sprintf("write among the study file's columns: %s: %s", spell.YAML(column), line)
}

// warn looks for what is odd in a column of numbers by itself.
func (d *describer) warn(c *table.Column, number func(cell string) float64, f *Finding) {
	if d.table.Images() {
		return
	}
	d.warnConstant(f)
	for _, spike := range screen.Spikes(c, number) {
		value := spell.Number(spike.Value)
		f.Warnings = append(f.Warnings, fmt.Sprintf("column %s is %s in %s, far from its other values. If that stands for no value, %s",
			spell.Quote(f.Column), value, count(spike.Rows, "row", "rows"), advice(f.Column, "{missing: ["+value+"]}")))
	}
}

func (d *describer) warnConstant(f *Finding) {
	if m := f.moments; m.Count > 1 && m.Squares == 0 {
		value := spell.Number(m.Mean)
		f.Warnings = append(f.Warnings, fmt.Sprintf("column %s is %s in all %d rows that have it. If that stands for no value, %s",
			spell.Quote(f.Column), value, m.Count, advice(f.Column, "{missing: ["+value+"]}")))
	}
}

// Compare holds a site's own figures against those of all sites, and returns a
// warning for each column in which they disagree. It needs nothing that the sites
// have not shared already. site is the site's name, if it has one.
func (s *Schema) Compare(findings []Finding, site string) (warnings []string) {
	own := map[string]Finding{}
	for _, f := range findings {
		if f.Role != LeftOut {
			own[spell.Key(f.Column)] = f
		}
	}
	if site = spell.YAML(site); site == `""` {
		site = "SITE"
	}
	for _, c := range s.columns() {
		var warning string
		if f := own[c.Name]; len(c.Categories) > 0 {
			warning = c.compareCodes(f)
		} else {
			warning = c.compareScale(f, site)
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (c Column) compareScale(f Finding, site string) string {
	const fewest = 10 // rows, below which chance would raise the alarm
	m, sd := f.moments, f.moments.deviation()
	switch {
	case m.Squares == 0:
	case c.Scale == 0:
		return fmt.Sprintf("column %s varies here, but in too few rows or digits to be scaled, and so has no effect. If it holds a few codes, %s",
			spell.Quote(f.Column), advice(f.Column, "{levels: [CODE, CODE]}"))
	case m.Count >= fewest && (math.Abs(m.Mean-c.Mean) > 3*sd || 10*sd < c.Scale):
		return fmt.Sprintf("column %s has the mean %.4g (SD %.3g) here, and %.4g (SD %.3g) over all sites. Some site may have stray values or another unit. If this one's unit differs, %s",
			spell.Quote(f.Column), m.Mean, sd, c.Mean, c.Scale, advice(f.Column, "{at: {"+site+": {scale: FACTOR}}}"))
	}
	return ""
}

func (c Column) compareCodes(f Finding) string {
	code := c.coder()
	var own, others []string
	for i, category := range c.Categories {
		if slices.ContainsFunc(f.values, func(word string) bool { return code(word) == float64(i) }) {
			own = append(own, category)
		} else {
			others = append(others, category)
		}
	}
	// A site may well lack a few of a column's categories, or all but one.
	if len(others) == 0 || len(f.values) == 0 || f.Role != Label && (3*len(others) < len(c.Categories) || len(f.values) == 1 && len(own) == 1) {
		return ""
	}
	if len(own) == 0 {
		own = f.values
	}
	return fmt.Sprintf("column %s has %s here, and other sites have %s, which all count as different. If some mean the same, check the pairs and %s",
		spell.Quote(f.Column), spell.List(own, 10), spell.List(others, 10), advice(f.Column, c.likelyLevels(own, others)))
}

// likelyLevels proposes levels for a column whose categories are own and others.
func (c Column) likelyLevels(own, others []string) string {
	all := c.Categories
	if len(own) == 2 && len(all) == 3 && countsUp(all) { // as with 0 and 1 at one site, and 1 and 2 at another
		return fmt.Sprintf("{levels: [%[1]s, %[2]s], at: {SITE_WITH_%[3]s: {levels: {%[1]s: [%[2]s], %[2]s: [%[3]s]}}}}", all[0], all[1], all[2])
	}
	var levels []string
	for _, word := range own {
		initial := fmt.Sprintf("%.1s", spell.Key(word))
		alike := slices.DeleteFunc(slices.Clone(others), func(other string) bool { return !strings.HasPrefix(spell.Key(other), initial) })
		if len(alike) != 1 || len(own) > 10 {
			return openLevels(own)
		}
		codes := []string{word, alike[0]} // in one order, so that every site is shown the same line
		slices.SortFunc(codes, compareKeys)
		levels = append(levels, fmt.Sprintf("%s: [%s]", spell.YAML(codes[1]), spell.YAML(codes...)))
	}
	return "{levels: {" + strings.Join(levels, ", ") + "}}"
}

// openLevels leaves it to the user which other code each word stands for.
func openLevels(words []string) string {
	var levels []string
	for _, word := range words[:min(len(words), 10)] {
		levels = append(levels, fmt.Sprintf("%[1]s: [%[1]s, OTHER_CODE]", spell.YAML(word)))
	}
	return "{levels: {" + strings.Join(levels, ", ") + "}}"
}

func countsUp(words []string) bool {
	first, _ := strconv.Atoi(words[0])
	for i, word := range words {
		if word != strconv.Itoa(first+i) {
			return false
		}
	}
	return true
}
