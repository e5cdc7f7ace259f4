package schema

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// coded describes a table by the study's columns. The levels come from the study, so
// the profile does not show which of them the table has.
func (d *describer) coded() error {
	book, err := d.chosen()
	if err != nil {
		return err
	}
	variables, err := d.table.Read(book)
	if err != nil {
		return err
	}
	label, p := variables[0], d.profile
	labels := byRow(label.Source, label.Value)
	if err := d.setLabeled(label.Source, func(row int) bool { return !math.IsNaN(labels(row)) }); err != nil {
		return err
	}
	read := map[*table.Column]bool{}
	for i, v := range variables {
		if len(v.Levels) > maxCategories && i > 0 {
			return fmt.Errorf("the study's column %q has %d levels, and the learner takes %d; group them, or name it in `ignore`", v.Name, len(v.Levels), maxCategories)
		}
		s, f := d.variable(v)
		switch read[v.Source] = true; {
		case i == 0:
			p.Label, f.Role, f.Missing = s, Label, d.table.Rows-int(p.Rows)
		case v.Source == label.Source:
			f = Finding{Column: v.Name, Role: LeftOut, Detail: "it is read from the label's column"}
		default:
			p.Columns = append(p.Columns, s)
		}
		d.findings = append(d.findings, f)
	}
	for _, c := range d.table.Columns {
		if !read[c] {
			d.findings = append(d.findings, Finding{Column: cmp.Or(c.Name, c.String()), Role: LeftOut, Detail: "it is not among the study's columns, or is named in `ignore`"})
		}
	}
	if len(p.Columns) == 0 {
		return errors.New("the study has no column to learn from but the label; list more, or name fewer in `ignore`")
	}
	return d.checkLabel(label.Source, p.Label)
}

// chosen returns the columns to read at this site, the label first.
func (d *describer) chosen() (codebook.Codebook, error) {
	book, err := d.Codebook.At(d.Site)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, c := range book {
		names = append(names, c.Name)
	}
	label := book.Find(cmp.Or(d.Label, table.ImageLabel))
	switch {
	case len(d.Use)+len(d.Categories) > 0:
		return nil, errors.New("the study's columns say what is read, and how; leave out `use` and `categories`")
	case label == nil:
		return nil, fmt.Errorf("name one of the study's columns with `label`; they are %s", spell.List(names, 100))
	case d.Task == Classification && label.Levels == nil:
		return nil, fmt.Errorf("`task` is %s, and the study gives %q no levels; list them", d.Task, label.Name)
	case d.Task == Regression && label.Levels != nil:
		return nil, fmt.Errorf("`task` is %s, and the study gives %q levels; leave out one or the other", d.Task, label.Name)
	}
	skip := map[*codebook.Column]bool{}
	for _, name := range d.Ignore {
		switch c := book.Find(name); {
		case c == label && d.table.Find(name) == nil, c == label && d.table.Source(*label) == d.table.Find(name):
			return nil, fmt.Errorf("%q is the label, so `ignore` cannot name it", name)
		case c == nil && d.table.Find(name) == nil:
			return nil, fmt.Errorf("`ignore` %q names no column; the study has %s", name, spell.List(names, 100))
		case c != nil:
			skip[c] = true
		default: // a column of the file, which may go by another name in the study
			for i := range book {
				skip[&book[i]] = skip[&book[i]] || d.table.Source(book[i]) == d.table.Find(name)
			}
		}
	}
	chosen := codebook.Codebook{*label}
	for i := range book {
		if c := &book[i]; c != label && !skip[c] {
			chosen = append(chosen, *c)
		}
	}
	return chosen, nil
}

func (d *describer) variable(v table.Variable) (Summary, Finding) {
	s, f := Summary{Name: spell.Key(v.Name)}, Finding{Column: v.Name, Role: Number}
	d.numbers(byRow(v.Source, v.Value), &s, &f)
	if v.Levels != nil {
		s = Summary{Name: s.Name, Categories: v.LevelNames()}
		f = Finding{Column: v.Name, Role: Category, Detail: count(len(v.Levels), "level", "levels"), Missing: f.Missing, digest: f.digest}
	} else if v.Range == nil && v.Scale == 0 && v.Offset == 0 {
		d.warn(v.Source, v.Value, &f)
	} else {
		d.warnConstant(&f)
	}
	if spell.Key(v.Source.Name) != s.Name {
		f.Detail = joinDetails("from "+v.Source.String(), f.Detail)
	}
	if v.Scale != 0 || v.Offset != 0 {
		f.Detail = joinDetails(f.Detail, fmt.Sprintf("times %g, plus %g", cmp.Or(v.Scale, 1), v.Offset))
	}
	return s, f
}

func joinDetails(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + ", " + b
}

// findCoded is find by the codebook.
func (s *Schema) findCoded(t *table.Table) ([]source, error) {
	all, err := s.Codebook.At("")
	if err != nil {
		return nil, err
	}
	byKey := map[string]codebook.Column{}
	for _, c := range all {
		byKey[spell.Key(c.Name)] = c
	}
	var book codebook.Codebook
	columns := s.columns()
	for i, c := range columns {
		entry, listed := byKey[c.Name]
		switch {
		case !listed:
			return nil, fmt.Errorf("the model takes %q, which is not among the study's columns; add it", c.Name)
		case (len(entry.Levels) > 0) != (len(c.Categories) > 0):
			return nil, fmt.Errorf("the model has [%s] as the categories of %q, and the study has [%s] as its levels; make them agree",
				spell.List(c.Categories, 10), c.Name, spell.List(entry.LevelNames(), 10))
		case i < len(s.Features) || t.Source(entry) != nil:
			book = append(book, entry)
		}
	}
	variables, err := t.Read(book)
	if err != nil {
		return nil, err
	}
	var sources []source
	for i, v := range variables {
		from := source{v.Source, v.Value}
		if levels := v.LevelNames(); !slices.Equal(levels, columns[i].Categories) { // the model is older than the study
			code := columns[i].coder()
			from.value = func(cell string) float64 {
				if level := v.Value(cell); !math.IsNaN(level) {
					return code(levels[int(level)])
				}
				return math.NaN()
			}
		}
		sources = append(sources, from)
	}
	return sources, nil
}
