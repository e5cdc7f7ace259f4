package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/screen"
	"github.com/p2pnode/p2pnode/internal/table/spell"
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

	Codebook codebook.Codebook // the study's columns; without it, they are guessed
	Site     string            // whose codes and units in the codebook apply
	Masked   bool              // sums stay out of the profile, and go into a secure sum
	Private  bool              // nothing in the profile comes from the rows
}

// A Finding says how one column was read. It stays at the site.
type Finding struct {
	Column  string `json:"column"`
	Role    Role   `json:"role"`
	Detail  string `json:"detail,omitempty"`
	Missing int    `json:"missing,omitempty"` // cells with no value
	Rare    int    `json:"rare,omitempty"`    // values that are not shared
	// Warnings say what looks wrong in the column, and how a study file would mend it.
	Warnings []string `json:"-"`

	// All that the site has, whatever of it is shared.
	moments Moments
	values  []string
	digest  uint64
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
	opts.Codebook = withPixels(opts.Codebook, t)
	d := describer{Options: opts, table: t, profile: &Profile{Version: plainVersion, Codebook: opts.Codebook}}
	d.MinCount = cmp.Or(opts.MinCount, DefaultMinCount)
	describe := d.guessed
	if opts.Private {
		describe = d.private
	} else if opts.Codebook != nil {
		describe = d.coded
	}
	if err := describe(); err != nil {
		return nil, nil, err
	}
	p := d.profile
	if opts.Codebook != nil || opts.Masked {
		p.Version = studyVersion
	}
	slices.SortFunc(p.Columns, func(a, b Summary) int { return compareNames(a.Name, b.Name) })
	if _, err := ParseProfile(p.Bytes()); err != nil {
		return nil, nil, fmt.Errorf("%s: %w; shorten long names, or leave columns out with `ignore`", t.Name, err)
	}
	return p, d.findings, nil
}

type describer struct {
	Options
	table    *table.Table
	profile  *Profile
	findings []Finding
	labeled  func(row int) bool // the other rows count for nothing

	ignore, use, categories map[*table.Column]bool
}

// guessed describes a table by what its cells show.
func (d *describer) guessed() error {
	t, p := d.table, d.profile
	label, err := findLabel(t, d.Label)
	if err != nil {
		return err
	}
	if d.ignore, err = findAll(t, "`ignore`", d.Ignore); err != nil {
		return err
	}
	if d.use, err = findAll(t, "`use`", d.Use); err != nil {
		return err
	}
	if d.categories, err = findAll(t, "`categories`", d.Categories); err != nil {
		return err
	}
	if d.ignore[label] {
		return fmt.Errorf("%s is the label, so `ignore` cannot name it", label)
	}
	var labelFinding Finding
	if p.Label, labelFinding, err = d.label(label); err != nil {
		return err
	}
	for _, c := range t.Columns {
		if c == label {
			d.findings = append(d.findings, labelFinding)
			continue
		}
		summary, finding, err := d.feature(c)
		if err != nil {
			return err
		}
		if d.findings = append(d.findings, finding); finding.Role != LeftOut {
			p.Columns = append(p.Columns, summary)
		}
	}
	if len(p.Columns) == 0 {
		return fmt.Errorf("%s has no column to learn from, since all but the label are left out; name some in `use`. Its columns are %s", t.Name, t.Names())
	}
	return nil
}

// findLabel returns the column that Options.Label names.
func findLabel(t *table.Table, name string) (*table.Column, error) {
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

// setLabeled says which rows have a label.
func (d *describer) setLabeled(label *table.Column, labeled func(row int) bool) error {
	d.labeled, d.profile.Rows = labeled, 0
	for row := range d.table.Rows {
		if labeled(row) {
			d.profile.Rows++
		}
	}
	if rows := int(d.profile.Rows); rows < d.MinCount {
		return fmt.Errorf("%s: %s has a value in %s; nothing is shared that rests on fewer than %d (`min-count`)",
			d.table.Name, label, count(rows, "row", "rows"), d.MinCount)
	}
	return nil
}

// label describes the label and finds the rows that have one.
func (d *describer) label(c *table.Column) (s Summary, f Finding, err error) {
	s, f = Summary{Name: spell.Key(c.Name)}, Finding{Column: c.Name, Role: Label}
	classes := d.Task == Classification || d.Task == "" && (d.table.Images() || d.categories[c] || c.Kind() != table.Numbers)
	var details []string
	if !classes {
		number, err := c.Numbers()
		if err != nil {
			return s, f, err
		}
		values := byRow(c, number)
		if err := d.setLabeled(c, func(row int) bool { return !math.IsNaN(values(row)) }); err != nil {
			return s, f, err
		}
		d.numbers(values, &s, &f)
		details = append(details, "a quantity")
		if classes = d.Task == "" && fewWholeNumbers(c, number); !classes {
			d.warn(c, number, &f)
		}
	}
	if classes {
		counts, err := screen.Count(c, d.table.Rows, math.MaxInt, func(row int) bool { return d.labeled == nil || d.labeled(row) })
		if err == nil && d.labeled == nil {
			err = d.setLabeled(c, func(row int) bool { return counts.Code(row) >= 0 })
		}
		if err != nil {
			return s, f, err
		}
		d.words(counts, &s, &f)
		if n := len(s.Categories); n > maxClasses || n == 0 && f.Rare > maxNumberedClasses {
			return s, f, fmt.Errorf("%s: the label, %s, has %d classes that %d or more rows share, and needs 1 to %d; check `label` and `min-count`",
				d.table.Name, c, n, d.MinCount, maxClasses)
		}
		details = append([]string{count(len(s.Categories), "class", "classes")}, details...)
	}
	f.Missing = d.table.Rows - int(d.profile.Rows)
	f.Detail = strings.Join(details, ", unless other sites show it to be ")
	return s, f, d.checkLabel(c, s)
}

func (d *describer) checkLabel(c *table.Column, s Summary) error {
	if s.numeric() || s.Categories != nil {
		return nil
	}
	return fmt.Errorf("%s: the mean of the label, %s, would give away single rows, since few differ from the rest; lower `min-count`, or pass `secure`", d.table.Name, c)
}

func (d *describer) feature(c *table.Column) (Summary, Finding, error) {
	s := Summary{Name: spell.Key(c.Name)}
	f := Finding{Column: cmp.Or(c.Name, c.String()), Role: Number}
	leaveOut := func(why string) (Summary, Finding, error) {
		return Summary{}, Finding{Column: f.Column, Role: LeftOut, Detail: why}, nil
	}
	const remedy = "; `use` keeps it"
	switch {
	case d.ignore[c]:
		return leaveOut("named in `ignore`")
	case c.Name == "":
		return leaveOut("it has no name")
	}
	wanted, limit := d.use[c] || d.categories[c] || d.table.Images(), math.MaxInt
	if !wanted {
		if why := screen.Identifier(c); why != "" {
			return leaveOut(why + remedy)
		}
		limit = screen.Countless
	}
	switch {
	case c.Kind() == table.Dates && !d.categories[c]:
		return leaveOut("it holds dates; add a column of ages or durations in their place")

	case c.Kind() == table.Words || d.categories[c]:
		counts, err := screen.Count(c, d.table.Rows, limit, d.labeled)
		if err != nil {
			return s, f, err
		}
		identify, unsure := counts.Identify(d.MinCount)
		if !wanted && identify {
			return leaveOut("so many of its values differ that they may identify people" + remedy)
		}
		if d.words(counts, &s, &f); !wanted && unsure {
			s.Categories, f.Rare = []string{}, len(f.values) // the other sites' categories will serve
		}
		if len(s.Categories) > maxCategories {
			return s, f, fmt.Errorf("%s: %s has %d categories, and the most is %d; group them, or raise `min-count`", d.table.Name, c, len(s.Categories), maxCategories)
		}
		for i, word := range s.Categories {
			s.Categories[i] = spell.Key(word)
		}
		f.Role, f.Detail = Category, count(len(s.Categories), "category", "categories")

	default:
		number, err := c.Numbers()
		if err != nil {
			return s, f, err
		}
		d.numbers(byRow(c, number), &s, &f)
		d.warn(c, number, &f)
	}
	return s, f, nil
}

// numbers describes a column of numbers.
func (d *describer) numbers(all func(row int) float64, s *Summary, f *Finding) {
	f.digest = digestOf(d.table.Rows, func(row int) uint64 {
		if v := all(row); !math.IsNaN(v) {
			return math.Float64bits(v)
		}
		return math.MaxUint64
	})
	values := func(yield func(float64) bool) {
		for row := range d.table.Rows {
			if v := all(row); !math.IsNaN(v) && d.labeled(row) && !yield(v) {
				return
			}
		}
	}
	m := momentsOf(values)
	f.moments, f.Missing = m, int(d.profile.Rows-m.Count)
	if d.Masked {
		s.Masked = d.Codebook != nil || m.Count >= int64(d.MinCount)
		return
	}
	// Where nearly all rows have one value, the sums tell what the others have. Those
	// then count as having it too, as if they were of a rare category.
	usual, rows := 0.0, 0
	if !d.table.Images() {
		usual, rows = majority(values)
	}
	switch others := int(m.Count) - rows; {
	case m.Count < int64(d.MinCount), rows > 0 && max(rows, others) < d.MinCount:
		f.Detail, f.Rare = "too few values to describe", int(m.Count)
	case rows > 0 && others < d.MinCount:
		s.Numbers, f.Rare = &Moments{Count: m.Count, Mean: usual}, others
	default:
		s.Numbers = &m
	}
}

// words describes a column of categories.
func (d *describer) words(counts screen.Counts, s *Summary, f *Finding) {
	s.Categories, f.Rare, f.Missing = []string{}, 0, int(d.profile.Rows)
	hashes := []uint64{0}
	for code, word := range counts.Words {
		n, key := counts.Rows[code], spell.Key(word)
		if hashes = append(hashes, xxhash.Sum64String(key)); n == 0 {
			continue
		}
		if f.values, f.Missing = append(f.values, word), f.Missing-n; n >= d.MinCount && shareable(word) && shareable(key) {
			s.Categories = append(s.Categories, word)
		} else {
			f.Rare++
		}
	}
	slices.SortFunc(s.Categories, compareKeys)
	slices.SortFunc(f.values, compareKeys)
	f.digest = digestOf(d.table.Rows, func(row int) uint64 { return hashes[counts.Code(row)+1] })
}

func byRow(c *table.Column, value func(cell string) float64) func(row int) float64 {
	return table.Map(c, func(g table.Group) float64 { return value(g.Cell) })
}

func fewWholeNumbers(c *table.Column, number func(cell string) float64) bool {
	seen := map[float64]bool{}
	for g := range c.Groups() {
		if v := number(g.Cell); !math.IsNaN(v) {
			if seen[v] = true; v != math.Trunc(v) || len(seen) > maxNumberedClasses {
				return false
			}
		}
	}
	return true
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
