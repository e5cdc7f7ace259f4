package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// siteColumn is the name under which analyses know each row's site.
const siteColumn = "site"

// A Site is one site's rows, and its place among the others. It is all that a method has.
type Site struct {
	study  *study.Study
	policy policy
	book   codebook.Codebook // the study's columns, by name, since files may differ in their order
	rows   int
	// values has each column's numbers or the indexes of its levels, with NaN for missing.
	values map[string][]float64
	digest []byte // of the values and of ownName

	name    string   // of the study's job
	ownName string   // of this site, if it has one
	names   []string // of all sites, in the same order everywhere
	index   int      // of this one

	pooled pool.Sum
	trips  int
	// progress takes a few words on how far the analysis is, such as "tree 40 of 300". Peers
	// that are no sites see them, so they hold nothing that comes from rows.
	progress func(text string)
}

// errNotFinite is what every site gets from a sum to which one gave NaN or an infinity.
var errNotFinite = errors.New("a sum is too large for a float; give the columns a smaller scale")

// An interruption is a sum that did not take place. It ends the run, where any other
// error ends one analysis.
type interruption struct{ error }

func (e interruption) Unwrap() error { return e.error }

// sum is a [pool.Sum]. A method must return its errors, wrapped or not, and may make
// errors of its own only from the study and from totals, so that all sites fail alike.
func (s *Site) sum(ctx context.Context, counts []int64, sums []float64) error {
	all := counts
	if len(sums) > 0 {
		all = append(slices.Clone(counts), 0)
		if slices.ContainsFunc(sums, func(v float64) bool { return !(math.Abs(v) < 1e300) }) {
			clear(sums)
			all[len(counts)] = 1
		}
	}
	s.trips++
	if err := s.pooled(ctx, all, sums); err != nil {
		return interruption{err}
	}
	if copy(counts, all); len(sums) > 0 && all[len(counts)] > 0 {
		return errNotFinite
	}
	return nil
}

// find returns the study's column of a name, or else the sites as a factor.
func (s *Site) find(name string) (formula.Variable, error) {
	if c := s.book.Find(name); c != nil {
		return formula.Variable{Column: c.Name, Levels: c.LevelNames()}, nil
	} else if spell.Key(name) == siteColumn {
		return formula.Variable{Column: siteColumn, Levels: s.names}, nil
	} else if s.study.Columns == nil { // each that an analysis names is then one of numbers
		s.book = append(s.book, codebook.Column{Name: name})
		return formula.Variable{Column: name}, nil
	}
	var names []string
	for _, c := range s.book {
		names = append(names, c.Name)
	}
	return formula.Variable{}, fmt.Errorf("there is no column %s; correct it, or add it under columns. The study has %s", spell.Quote(name), spell.List(names, 30))
}

// isSite reports whether a variable is the sites, as a factor.
func (s *Site) isSite(v formula.Variable) bool {
	return v.Column == siteColumn && s.book.Find(siteColumn) == nil
}

// parse reads a formula, in which "." stands for the study's columns but those named.
func (s *Site) parse(text string, except ...string) (*formula.Formula, error) {
	var dot []string
	for _, c := range s.book {
		if s.study.Columns != nil && !slices.Contains(except, c.Name) {
			dot = append(dot, c.Name)
		}
	}
	return formula.Parse(text, s.find, dot)
}

// column returns a variable's value in each row. The caller must not change them. The log
// of zero or less is -Inf, for [Site.frame] to refuse.
func (s *Site) column(v formula.Variable) []float64 {
	if s.isSite(v) {
		return slices.Repeat([]float64{float64(s.index)}, s.rows)
	}
	return transformed(v, s.values[v.Column])
}

func transformed(v formula.Variable, values []float64) []float64 {
	if !v.Log {
		return values
	}
	logs := make([]float64, len(values))
	for i, x := range values {
		logs[i] = math.Log(max(x, 0))
	}
	return logs
}
