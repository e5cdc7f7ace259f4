package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

// groupsOf returns all rows as a group with no name, and then the others.
func groupsOf(r *analysis.Result) []analysis.Group {
	return append([]analysis.Group{{Rows: *r.Rows, Columns: r.Columns}}, r.Groups...)
}

func (s *section) describe(r *analysis.Result) {
	g, groups := &grid{Caption: "Characteristics.", Head: []string{""}}, groupsOf(r)
	for _, group := range groups {
		g.Head = append(g.Head, fmt.Sprintf("%s\nn = %s", groupName(group.Name), count(group.Rows)))
	}
	g.Foot = "Percentages are of the rows that have a value."
	if len(r.Groups) > 0 {
		g.Caption, g.Head = "Characteristics by "+r.By+".", append(g.Head, "p", "SMD")
		g.Foot += " SMD is the standardized mean difference."
	}
	var tests []string
	for _, name := range r.Order {
		all := r.Columns[name]
		detail := func(label string, cell func(*analysis.Summary) string) {
			cells := []string{label}
			for _, group := range groups {
				cells = append(cells, cell(group.Columns[name]))
			}
			g.add(cells...).Indented = true
		}
		heading := g.add(name).Cells
		if c := all.Comparison; c != nil {
			heading[len(heading)-2], heading[len(heading)-1] = pValue(c.P), fixed(c.SMD, 2)
			if c.Name != "" && !slices.Contains(tests, c.Name) {
				tests = append(tests, c.Name)
			}
		}
		if all.Distribution != nil {
			spell, digits := decimals(decimalsFor(all.SD/3)), decimalsFor(cmp.Or(min(all.SD, all.Q3-all.Q1), all.SD)/3)
			quartile := func(v number) string { return trimmed(fixed(v, digits)) }
			detail("mean (SD)", func(c *analysis.Summary) string { return beside(c.Mean.Shown(), "%s (%s)", spell(c.Mean), spell(c.SD)) })
			detail("median [Q1, Q3]", func(c *analysis.Summary) string {
				return beside(c.Median.Shown(), "%s [%s, %s]", quartile(c.Median), quartile(c.Q1), quartile(c.Q3))
			})
		}
		for _, level := range all.Levels {
			detail(level, func(c *analysis.Summary) string {
				n := c.Counts[level]
				return beside(n.Shown() && c.N > 0, "%s (%s)", count(n), percent(number(n)/number(c.N)))
			})
		}
		if all.Missing != 0 {
			detail("missing", func(c *analysis.Summary) string { return count(c.Missing) })
		}
	}
	if len(tests) > 0 {
		g.Foot += " The p-values are from " + listed(tests) + "."
	}
	s.show(g)
}

// beside spells a value with others, or alone.
func beside(whole bool, layout, first string, others ...any) string {
	if !whole {
		return first
	}
	return fmt.Sprintf(layout, append([]any{first}, others...)...)
}

func groupName(name string) string {
	if name == "" {
		return "All"
	}
	return name
}
