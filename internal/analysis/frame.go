package analysis

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// A need is a variable that an analysis reads, and what it asks of its values.
type need struct {
	formula.Variable
	optional bool // a row may lack it
	// fits, if set, tells the values that it may have, and must says which those are.
	fits func(float64) bool
	must string
}

// eventNeed is the need of an outcome that is either an event or none, as 1 and 0.
func eventNeed(v formula.Variable) (need, error) {
	if len(v.Levels) > 2 || v.Log {
		return need{}, fmt.Errorf("%s must say whether there was an event; give it two levels, of which the second is the event", spell.Quote(v.String()))
	}
	return need{Variable: v, fits: func(x float64) bool { return x == 0 || x == 1 }, must: "be 0 or 1; give it two levels, of which the second is the event"}, nil
}

// eventName says what counts as an event in such an outcome.
func eventName(v formula.Variable) string {
	if v.Levels == nil {
		return v.Column + "=1"
	}
	return v.Column + "=" + v.Levels[1]
}

// fault returns what is wrong with a value that is not missing, or nothing.
func (n need) fault(v float64) string {
	switch {
	case n.Log && math.IsInf(v, -1):
		return "be above 0 to have a log; correct it, or give it a range with outside: missing"
	case n.fits != nil && !n.fits(v):
		return n.must
	}
	return ""
}

// A frame is the rows of this site that an analysis uses.
type frame struct {
	columns [][]float64 // for each need, with a value for every row of the site
	rows    []int       // those that lack no value that is needed
	total   int64       // the number of such rows at all sites
}

// localFrame also returns, for each need, the first of those rows that does not fit it, or -1.
func (s *Site) localFrame(needs []need) (f *frame, unfit []int) {
	f = &frame{}
	lacking := make([]bool, s.rows)
	for _, n := range needs {
		values := s.column(n.Variable)
		f.columns = append(f.columns, values)
		for row, v := range values {
			if math.IsNaN(v) && !n.optional {
				lacking[row] = true
			}
		}
	}
	for row, lacks := range lacking {
		if !lacks {
			f.rows = append(f.rows, row)
		}
	}
	for i, n := range needs {
		first := -1
		if values := f.columns[i]; n.Log || n.fits != nil {
			if at := slices.IndexFunc(f.rows, func(row int) bool { return !math.IsNaN(values[row]) && n.fault(values[row]) != "" }); at >= 0 {
				first = f.rows[at]
			}
		}
		unfit = append(unfit, first)
	}
	return f, unfit
}

// frame drops the rows that lack a value, and counts them in r. It fails at every site if
// one has a value that does not fit, if too few rows are left, or if a column stands for the site.
func (s *Site) frame(ctx context.Context, needs []need, r *Result) (*frame, error) {
	f, unfit := s.localFrame(needs)
	counts := []int64{int64(len(f.rows)), int64(s.rows - len(f.rows)), int64(min(len(f.rows), 1))}
	for _, row := range unfit {
		counts = append(counts, int64(min(row+1, 1)))
	}
	if err := s.sum(ctx, counts, nil); err != nil {
		return nil, err
	}
	for i, n := range needs {
		if sites := counts[3+i]; sites > 0 {
			must := n.must
			if n.fits == nil {
				must = n.fault(math.Inf(-1))
			}
			return nil, fmt.Errorf("at %d of the sites, which are told the row, %s has a value that does not fit: it must %s", sites, spell.Quote(n.Column), must)
		}
	}
	if f.total = counts[0]; f.total == 0 || s.policy.small(f.total) {
		return nil, fmt.Errorf("fewer than %d rows have all the values that it needs; leave out a column that is mostly missing", s.policy.minCount)
	}
	sites := counts[2]
	if err := s.policy.checkSites(sites, "rows with all the values that it needs"); err != nil {
		return nil, fmt.Errorf("%w, or leave out the column that the others lack", err)
	} else if int(sites) < len(s.names) {
		r.Notes = append(r.Notes, fmt.Sprintf("Only %d of the %d sites have rows with all the values that are needed.", sites, len(s.names)))
	}
	r.Rows, r.Dropped = new(Count(f.total)), new(s.policy.count(counts[1]))
	return f, s.checkStandIns(ctx, needs, f)
}
