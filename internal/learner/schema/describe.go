package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table"
)

// The tasks that Options.Task can force.
const (
	Classification = "classification"
	Regression     = "regression"
)

// DefaultMinCount keeps at the site whatever only one or two rows have.
const DefaultMinCount = 3

// maxNumberedClasses is the most values that a label of whole numbers can have
// and still be taken for classes.
const maxNumberedClasses = 20

// Options say what a site wants done with its columns.
type Options struct {
	Label      string   // the column to predict; empty is the one named "label"
	Task       string   // empty goes by the label's values
	Ignore     []string // columns to leave out
	Use        []string // columns to use although they look like identifiers
	Categories []string // columns to read as categories, whatever they hold
	MinCount   int      // the fewest rows behind anything that leaves; zero is the default
}

// A Finding says how one column was read. It stays at the site.
type Finding struct {
	Column  string `json:"column"`
	Role    Role   `json:"role"`
	Detail  string `json:"detail,omitempty"`
	Missing int    `json:"missing,omitempty"` // cells with no value
	Rare    int    `json:"rare,omitempty"`    // values that are not shared
}

// A Role is what a column is to the model.
type Role string

// The roles of columns.
const (
	Label    Role = "label"
	Number   Role = "number"
	Category Role = "category"
	LeftOut  Role = "left out"
)

// Describe makes a table's profile, and says what became of each column.
func Describe(t *table.Table, opts Options) (*Profile, []Finding, error) {
	d := describer{table: t, task: opts.Task, minCount: cmp.Or(opts.MinCount, DefaultMinCount)}
	label, err := FindLabel(t, opts.Label)
	if err != nil {
		return nil, nil, err
	}
	if d.ignore, err = findAll(t, "`ignore`", opts.Ignore); err != nil {
		return nil, nil, err
	}
	if d.use, err = findAll(t, "`use`", opts.Use); err != nil {
		return nil, nil, err
	}
	if d.categories, err = findAll(t, "`categories`", opts.Categories); err != nil {
		return nil, nil, err
	}
	if d.ignore[label] {
		return nil, nil, fmt.Errorf("%s is the label, so `ignore` cannot name it", label)
	}

	p := &Profile{Version: profileVersion}
	var labelFinding Finding
	if p.Label, labelFinding, err = d.label(label); err != nil {
		return nil, nil, err
	}
	p.Rows = int64(len(d.rows))
	var findings []Finding
	for _, c := range t.Columns {
		if c == label {
			findings = append(findings, labelFinding)
			continue
		}
		summary, finding, err := d.feature(c)
		if err != nil {
			return nil, nil, err
		}
		findings = append(findings, finding)
		if finding.Role != LeftOut {
			p.Columns = append(p.Columns, summary)
		}
	}
	if len(p.Columns) == 0 {
		return nil, nil, fmt.Errorf("%s has no column to learn from, since all but the label are left out; name some in `use`. Its columns are %s", t.Name, t.Names())
	}
	slices.SortFunc(p.Columns, func(a, b Summary) int { return compareNames(a.Name, b.Name) })
	if _, err := ParseProfile(p.Bytes()); err != nil {
		return nil, nil, fmt.Errorf("%s: %w; shorten long names, or leave columns out with `ignore`", t.Name, err)
	}
	return p, findings, nil
}

// FindLabel returns the column that Options.Label names.
func FindLabel(t *table.Table, name string) (*table.Column, error) {
	switch c := t.Find(cmp.Or(name, table.ImageLabel)); {
	case c != nil:
		return c, nil
	case t.Images() && name != "":
		return nil, fmt.Errorf("%s holds images, whose labels are in a file of their own; leave out `label`", t.Name)
	case t.Images():
		return nil, fmt.Errorf(`%s has no labels; put them beside it, with "labels" for "images" and "idx1" for "idx3" in the name`, t.Name)
	case name == "":
		return nil, fmt.Errorf("name the column to predict with `label`; %s has %s", t.Name, t.Names())
	}
	return nil, noColumn(t, "`label`", name)
}

func findAll(t *table.Table, flag string, names []string) (map[*table.Column]bool, error) {
	found := map[*table.Column]bool{}
	for _, name := range names {
		c := t.Find(name)
		if c == nil {
			return nil, noColumn(t, flag, name)
		}
		found[c] = true
	}
	return found, nil
}

func noColumn(t *table.Table, flag, name string) error {
	return fmt.Errorf("%s %q names no column; %s has %s", flag, name, t.Name, t.Names())
}

type describer struct {
	table                   *table.Table
	task                    string
	minCount                int
	ignore, use, categories map[*table.Column]bool
	rows                    []int // those with a label; the rest count for nothing
}

// label describes the label and finds the rows that have one.
func (d *describer) label(c *table.Column) (Summary, Finding, error) {
	s := Summary{Name: table.Key(c.Name)}
	classes := d.task == Classification || d.task == "" && (d.table.Images() || d.categories[c] || c.Kind() != table.Numbers)
	var details []string
	if !classes {
		values, err := c.Numbers()
		if err != nil {
			return s, Finding{}, err
		}
		d.rows = rowsWhere(len(values), func(row int) bool { return !math.IsNaN(values[row]) })
		m := momentsOf(values, d.rows)
		s.Numbers = &m
		details = append(details, "a quantity")
		classes = d.task == "" && fewWholeNumbers(values, d.rows)
	}
	f := Finding{Column: c.Name, Role: Label}
	if classes {
		values, codes, err := c.Words()
		if err != nil {
			return s, f, err
		}
		if s.Numbers == nil {
			d.rows = rowsWhere(len(codes), func(row int) bool { return codes[row] != table.Missing })
		}
		counts := d.countCategories(values, codes)
		if len(counts.common) > maxClasses || len(counts.common) == 0 && counts.rare > maxNumberedClasses {
			return s, f, fmt.Errorf("%s: the label, %s, has %d classes that %d or more rows share, and needs 1 to %d; check `label` and `min-count`",
				d.table.Name, c, len(counts.common), d.minCount, maxClasses)
		}
		s.Categories, f.Rare = counts.common, counts.rare
		details = append([]string{count(len(counts.common), "class", "classes")}, details...)
	}
	if len(d.rows) < d.minCount {
		return s, f, fmt.Errorf("%s: %s has a value in %s; nothing is shared that rests on fewer than %d (`min-count`)",
			d.table.Name, c, count(len(d.rows), "row", "rows"), d.minCount)
	}
	f.Missing = d.table.Rows - len(d.rows)
	f.Detail = strings.Join(details, ", unless other sites show it to be ")
	return s, f, nil
}

func (d *describer) feature(c *table.Column) (Summary, Finding, error) {
	s := Summary{Name: table.Key(c.Name)}
	f := Finding{Column: cmp.Or(c.Name, c.String()), Role: Number}
	leaveOut := func(why string) (Summary, Finding, error) {
		return Summary{}, Finding{Column: f.Column, Role: LeftOut, Detail: why}, nil
	}
	const remedy = "; `use` keeps it"
	wanted := d.use[c] || d.categories[c] || d.table.Images()
	switch {
	case d.ignore[c]:
		return leaveOut("named in `ignore`")
	case c.Name == "":
		return leaveOut("it has no name")
	case !wanted && identifyingName(c.Name) && !yesOrNo(c, d.table.Rows):
		return leaveOut("its name suggests an identifier or a date" + remedy)
	case c.Kind() == table.Dates && !d.categories[c]:
		return leaveOut("it holds dates; add a column of ages or durations in their place")

	case c.Kind() == table.Words || d.categories[c]:
		values, codes, err := c.Words()
		if err != nil {
			return s, f, err
		}
		counts := d.countCategories(values, codes)
		if !wanted && counts.identifies() {
			return leaveOut("so many of its values differ that they may identify people" + remedy)
		}
		if len(counts.common) > maxCategories {
			return s, f, fmt.Errorf("%s: %s has %d categories, and the most is %d; group them, or raise `min-count`", d.table.Name, c, len(counts.common), maxCategories)
		}
		s.Categories = counts.common
		for i, word := range s.Categories {
			s.Categories[i] = table.Key(word)
		}
		f.Role, f.Detail = Category, count(len(s.Categories), "category", "categories")
		f.Missing, f.Rare = len(d.rows)-counts.filled, counts.rare

	default:
		values, err := c.Numbers()
		if err != nil {
			return s, f, err
		}
		if !wanted && serialNumbers(values) {
			return leaveOut("it gives each row a number of its own" + remedy)
		}
		m := momentsOf(values, d.rows)
		f.Missing = len(d.rows) - int(m.Count)
		if m.Count >= int64(d.minCount) {
			s.Numbers = &m
		} else {
			f.Detail, f.Rare = "too few values to describe", int(m.Count)
		}
	}
	return s, f, nil
}

// categoryCounts splits a column's values into those that may leave and the rest.
type categoryCounts struct {
	common           []string // sorted, and never nil
	rare             int
	filled, rareRows int
}

func (d *describer) countCategories(values []string, codes []int32) categoryCounts {
	t := categoryCounts{common: []string{}}
	counts := make([]int, len(values))
	for _, row := range d.rows {
		if code := codes[row]; code != table.Missing {
			counts[code]++
			t.filled++
		}
	}
	for code, n := range counts {
		if n >= d.minCount && shareable(values[code]) && shareable(table.Key(values[code])) {
			t.common = append(t.common, values[code])
		} else if n > 0 {
			t.rare++
			t.rareRows += n
		}
	}
	slices.SortFunc(t.common, compareKeys)
	return t
}

func fewWholeNumbers(values []float64, rows []int) bool {
	seen := map[float64]bool{}
	for _, row := range rows {
		v := values[row]
		if seen[v] = true; v != math.Trunc(v) || len(seen) > maxNumberedClasses {
			return false
		}
	}
	return true
}

func rowsWhere(n int, keep func(row int) bool) []int {
	rows := make([]int, 0, n)
	for row := range n {
		if keep(row) {
			rows = append(rows, row)
		}
	}
	return rows
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
