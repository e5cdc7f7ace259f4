package analysis

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	maxGroups          = 50
	maxDescribedLevels = 200
)

var quartiles = []float64{0.25, 0.5, 0.75}

// grouping returns the need of an analysis's by, if it has that.
func (s *Site) grouping(a study.Analysis) ([]need, error) {
	if a.By == "" {
		return nil, nil
	}
	by, err := s.find(a.By)
	if err == nil && (by.Levels == nil || len(by.Levels) > maxGroups) {
		err = fmt.Errorf("by needs a column with 2 to %d levels, and %s has %d; list them under columns, as in %s: {levels: [1, 2]}", maxGroups, spell.Quote(by.Column), len(by.Levels), spell.YAML(by.Column))
	}
	return []need{{Variable: by}}, err
}

// groupsOf returns the names of the groups, of which there is one without by, and each row's.
func groupsOf(by []need, columns [][]float64, r *Result) (names []string, of func(row int) int) {
	if by == nil {
		return []string{""}, func(int) int { return 0 }
	}
	r.By = by[0].Column
	return by[0].Levels, func(row int) int { return int(columns[0][row]) }
}

func describe(s *Site, a study.Analysis) (*task, error) {
	var described []need
	for _, name := range a.Columns {
		v, err := s.find(name)
		if err != nil {
			return nil, err
		} else if len(v.Levels) > maxDescribedLevels {
			return nil, fmt.Errorf("%s has %d levels, and a table takes %d; merge some", spell.Quote(v.Column), len(v.Levels), maxDescribedLevels)
		} else if slices.ContainsFunc(described, func(n need) bool { return n.Column == v.Column }) {
			return nil, fmt.Errorf("%s is listed twice; keep one", spell.Quote(v.Column))
		}
		described = append(described, need{Variable: v, optional: true})
	}
	by, err := s.grouping(a)
	return &task{
		needs: slices.Concat(described, by),
		reveals: []string{
			"The sites learn each group's pooled counts, sums and sums of squares, however few rows those have. To find the quartiles they learn how many values lie in ranges, which narrow around each.",
			fmt.Sprintf("Counts, means and quartiles are published where they rest on %d rows or more.", s.policy.minCount),
		},
		run: func(ctx context.Context, f *frame, r *Result) error { return s.describe(ctx, described, by, f, r) },
	}, err
}

// A sample is one column's values in one group, or in all.
type sample struct {
	own []float64 // this site's

	n, unusual     int64 // the latter differ from the median
	mean, variance float64
	quartiles      []float64
}

func (s *Site) describe(ctx context.Context, described, by []need, f *frame, r *Result) error {
	groups, groupOf := groupsOf(by, f.columns[len(described):], r)
	// Each column has a table with a line for each level, or one for its numbers, and then
	// one for the missing. All lie in one list, after the sizes of the groups.
	size := len(groups)
	for _, c := range described {
		size += (max(len(c.Levels), 1) + 1) * len(groups)
	}
	counts := make([]int64, size)
	rest := counts
	next := func(n int) (part []int64) {
		part, rest = rest[:n], rest[n:]
		return part
	}
	sizes := next(len(groups))
	for _, row := range f.rows {
		sizes[groupOf(row)]++
	}
	tables, holders, samples := make([][][]int64, len(described)), make([]int64, len(described)), make([][]*sample, len(described))
	for i, c := range described {
		for range max(len(c.Levels), 1) + 1 {
			tables[i] = append(tables[i], next(len(groups)))
		}
		values := make([][]float64, len(groups))
		for _, row := range f.rows {
			switch v, g := f.columns[i][row], groupOf(row); {
			case math.IsNaN(v):
				tables[i][len(tables[i])-1][g]++
				continue
			case c.Levels != nil:
				tables[i][int(v)][g]++
			default:
				tables[i][0][g]++
				values[g] = append(values[g], v)
			}
			holders[i] = 1
		}
		if c.Levels == nil {
			if by != nil {
				values = append(values, slices.Concat(values...))
			}
			for _, own := range values {
				samples[i] = append(samples[i], &sample{own: own})
			}
		}
	}
	// Whether a column may be summed at all is settled first.
	if err := s.sum(ctx, holders, nil); err != nil {
		return err
	}
	for i, c := range described {
		if err := s.policy.checkSites(holders[i], "values of "+spell.Quote(c.Column)); err != nil && holders[i] > 0 {
			r.Notes = append(r.Notes, fmt.Sprintf("A column is left out: %v.", err))
			for _, line := range tables[i] {
				clear(line)
			}
			tables[i], samples[i] = nil, nil
		}
	}
	if err := s.sum(ctx, counts, nil); err != nil {
		return err
	} else if err := s.summarize(ctx, slices.Concat(samples...)); err != nil {
		return err
	}

	r.Description = &Description{Order: []string{}, Columns: map[string]*Summary{}}
	shownSizes := s.policy.line(sizes)
	for g, name := range groups {
		if by != nil {
			r.Groups = append(r.Groups, Group{name, shownSizes[g], map[string]*Summary{}})
		}
	}
	for i, c := range described {
		if tables[i] != nil {
			s.policy.addColumn(r, c, tables[i], shownSizes, samples[i])
		}
	}
	return nil
}

// summarize finds the quartiles, and then sums about the median, so that
// large values with a small spread keep their digits.
func (s *Site) summarize(ctx context.Context, samples []*sample) error {
	if len(samples) == 0 {
		return nil
	}
	own := make([][]float64, len(samples))
	for i, x := range samples {
		own[i] = x.own
	}
	found, n, err := pool.Quantiles(ctx, s.sum, own, quartiles)
	if err != nil {
		return err
	}
	// The mean is within a standard deviation of the median, so the squares lose one bit at most.
	unusual, sums := make([]int64, len(samples)), make([]float64, 2*len(samples))
	for i, x := range samples {
		if len(x.own) > 0 {
			floats.AddConst(-found[i][1], x.own)
			unusual[i] = int64(floats.Count(func(v float64) bool { return v != 0 }, x.own))
			sums[2*i], sums[2*i+1] = floats.SumCompensated(x.own), floats.Dot(x.own, x.own)
		}
	}
	if err := s.sum(ctx, unusual, sums); err != nil {
		return err
	}
	for i, x := range samples {
		shift := sums[2*i] / float64(n[i])
		x.n, x.unusual, x.quartiles = n[i], unusual[i], found[i]
		x.mean, x.variance = found[i][1]+shift, (sums[2*i+1]-float64(shift*sums[2*i]))/float64(n[i]-1)
	}
	return nil
}

// addColumn adds to a description what may be published of one column. If it has
// numbers, it has a sample for each group, and then with by one of all.
func (p policy) addColumn(r *Result, c need, counts [][]int64, sizes []Count, samples []*sample) {
	shown, missing := p.tableUnder(counts, sizes), len(counts)-1
	summary := func(size Count, cell func(line int) Count) *Summary {
		s := &Summary{N: Suppressed, Missing: cell(missing), Levels: c.Levels}
		if c.Levels == nil {
			s.N = cell(0)
			return s
		} else if size.Shown() && s.Missing.Shown() {
			s.N = size - s.Missing
		}
		s.Counts = map[string]Count{}
		for line, level := range c.Levels {
			s.Counts[level] = cell(line)
		}
		return s
	}
	all := summary(*r.Rows, func(line int) Count { return shown.rowTotals[line] })
	r.Order, r.Columns[c.Column] = append(r.Order, c.Column), all
	for g, group := range r.Groups {
		group.Columns[c.Column] = summary(sizes[g], func(line int) Count { return shown.cells[line][g] })
	}
	if c.Levels != nil {
		// A test's statistic would give a small cell back.
		if r.Groups != nil && c.Column != r.By && !slices.ContainsFunc(slices.Concat(counts[:missing]...), p.small) {
			all.Comparison = compareCounts(counts[:missing], c.Column, r)
		}
		return
	}
	whole := samples[len(samples)-1]
	all.Distribution = p.distribution(whole, p.small(whole.n) || p.small(whole.unusual))
	if r.Groups != nil {
		hidden := p.hiddenMeans(samples[:len(r.Groups)])
		for g, group := range r.Groups {
			group.Columns[c.Column].Distribution = p.distribution(samples[g], hidden[g])
		}
		if !slices.Contains(hidden, true) {
			all.Comparison = compareMeans(samples[:len(r.Groups)])
		}
	}
}

// hiddenMeans marks the groups whose mean tells of a few rows, as does that of a column
// which is 0 in all but those. It adds the smallest others, until what the mean of all rows
// gives by subtraction rests on enough.
func (p policy) hiddenMeans(groups []*sample) []bool {
	hidden, order := make([]bool, len(groups)), make([]int, len(groups))
	var n, unusual int64
	hide := func(g int) { hidden[g], n, unusual = true, n+groups[g].n, unusual+groups[g].unusual }
	for g, x := range groups {
		if order[g] = g; p.small(x.n) || p.small(x.unusual) {
			hide(g)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(groups[a].n, groups[b].n) })
	for _, g := range order {
		if !hidden[g] && (p.small(n) || p.small(unusual)) {
			hide(g)
		}
	}
	return hidden
}

// distribution shows a quantile that has min-count rows on each side, counting its own.
// One of fewer would be close to a minimum or a maximum.
func (p policy) distribution(x *sample, hideMean bool) *Distribution {
	d := &Distribution{None(), None(), None(), None(), None()}
	if !hideMean {
		d.Mean, d.SD = Number(x.mean), Number(math.Sqrt(max(x.variance, 0)))
	}
	if beside := int64(p.minCount - 1); x.n > 4*beside {
		d.Q1, d.Median, d.Q3 = Number(x.quartiles[0]), Number(x.quartiles[1]), Number(x.quartiles[2])
	} else if x.n > 2*beside {
		d.Median = Number(x.quartiles[1])
	}
	return d
}
