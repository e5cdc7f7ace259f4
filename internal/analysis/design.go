package analysis

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/newton"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	maxTerms = 500
	// blockRows of a design matrix are made at a time, so that they stay in the cache.
	blockRows = 256
	// A term is collinear with those before it if they leave less than this share of its
	// variance. If they leave less than crowded, the columns are made orthogonal.
	collinear = 1e-12
	crowded   = 1e-4
)

// A design makes rows of a model's design matrix. Sums of products lose twice the digits
// that the columns have in common, so the fit sees them centered and, if need be, orthogonal.
type design struct {
	*formula.Formula
	regressors []formula.Regressor
	columns    [][]float64 // of the formula's variables

	center []float64
	whiten newton.Factor // nil for none
	spread []float64     // in proportion to each regressor's standard deviation
	gram   newton.Matrix // of the columns that the fit sees
	// rare marks the regressors whose estimates would tell of fewer than min-count rows.
	rare []bool
}

// formulaNeeds returns a need for each of a formula's variables.
func formulaNeeds(f *formula.Formula) (needs []need, err error) {
	if width := f.Width(); width > maxTerms {
		return nil, fmt.Errorf("the model has %.0f terms, and the most is %d; leave some out, or merge levels", width, maxTerms)
	} else if width == 0 {
		return nil, errors.New("the model has no terms; add one")
	}
	for _, v := range f.Variables {
		needs = append(needs, need{Variable: v})
	}
	return needs, nil
}

// regress sets x to a regressor's values in some rows.
func regress(x []float64, r formula.Regressor, columns [][]float64, rows []int) {
	for i := range x {
		x[i] = 1
	}
	for _, part := range r.Parts {
		values := columns[part.Variable]
		for i, row := range rows {
			if part.Level < 0 {
				x[i] *= values[row]
			} else if values[row] != float64(part.Level) {
				x[i] = 0
			}
		}
	}
}

// fill sets x to the columns of the design matrix in some rows, reusing its memory.
func (d *design) fill(x [][]float64, rows []int) {
	for j, r := range d.regressors {
		x[j] = slices.Grow(x[j][:0], len(rows))[:len(rows)]
		if regress(x[j], r, d.columns, rows); d.center != nil {
			floats.AddConst(-d.center[j], x[j])
		}
		if d.whiten != nil {
			for k, v := range d.whiten[j][:j] {
				floats.AddScaled(x[j], -v, x[k])
			}
			floats.Scale(1/d.whiten[j][j], x[j])
		}
	}
}

// blocks yields some rows a few at a time, with their columns.
func (d *design) blocks(rows []int) iter.Seq2[[]int, [][]float64] {
	return func(yield func([]int, [][]float64) bool) {
		x := make([][]float64, len(d.regressors))
		for block := range slices.Chunk(rows, blockRows) {
			if d.fill(x, block); !yield(block, x) {
				return
			}
		}
	}
}

// offset returns the part of a row's linear predictor that has no coefficient.
func (d *design) offset(row int) (sum float64) {
	for _, v := range d.Offsets {
		sum += d.columns[v][row]
	}
	return sum
}

// linear returns the linear predictor of some rows, given their columns.
func (d *design) linear(rows []int, x [][]float64, coefficients []float64) []float64 {
	eta := make([]float64, len(rows))
	for i, row := range rows {
		eta[i] = d.offset(row)
	}
	for j, c := range coefficients {
		floats.AddScaled(eta, c, x[j])
	}
	return eta
}

// addProducts adds to a packed matrix the weighted sums of the products of columns.
func addProducts(packed []float64, x [][]float64, weights []float64) {
	weighted := make([]float64, len(weights))
	for i := range x {
		floats.MulTo(weighted, weights, x[i])
		for j := range i + 1 {
			packed[newton.Packed(i)+j] += floats.Dot(weighted, x[j])
		}
	}
}

// addSums adds to each of sums the weighted sum of a column.
func addSums(sums []float64, x [][]float64, weights []float64) {
	for j := range x {
		sums[j] += floats.Dot(x[j], weights)
	}
}

// newDesign takes one trip to count the rows behind each term, and to center the columns.
func (s *Site) newDesign(ctx context.Context, f *formula.Formula, columns [][]float64, rows []int) (*design, error) {
	d := &design{Formula: f, regressors: f.Regressors(), columns: columns}
	p := len(d.regressors)
	// A regressor that is nearly always 0, or 1, is a rare level in all but name.
	counts, sums := make([]int64, 2*p+1), make([]float64, p)
	for _, x := range d.blocks(rows) {
		for j := range x {
			sums[j] += floats.Sum(x[j])
			for _, v := range x[j] {
				if v != 0 {
					counts[2*j]++
				}
				if v != 1 {
					counts[2*j+1]++
				}
			}
		}
	}
	counts[2*p] = int64(len(rows))
	for _, term := range f.Terms {
		counts = append(counts, d.countCells(term, rows)...)
	}
	if err := s.sum(ctx, counts, sums); err != nil {
		return nil, err
	}
	n, cells := counts[2*p], counts[2*p+1:]
	d.center, d.rare = make([]float64, p), make([]bool, p)
	for j := range p {
		if d.rare[j] = s.policy.small(counts[2*j]) || s.policy.small(counts[2*j+1]); f.Intercept && j > 0 {
			d.center[j], d.rare[0] = sums[j]/float64(n), d.rare[0] || s.policy.small(counts[2*j+1])
		}
	}
	for _, term := range f.Terms {
		for _, cell := range d.cells(term) {
			if cells[0] == 0 {
				return nil, fmt.Errorf("no row has %s, so the term %s cannot be estimated; remove that level from the study, merge it with another, or leave out the term",
					spell.Quote(d.cellName(cell)), spell.Quote(f.TermName(term)))
			} else if s.policy.small(cells[0]) {
				d.markRare(cell)
			}
			cells = cells[1:]
		}
	}
	return d, nil
}

// cells lists the combinations of the levels of a term's factors, if it has any.
func (d *design) cells(term []int) (all [][]formula.Part) {
	for _, v := range term {
		if levels := d.Variables[v].Levels; levels != nil {
			shorter := all
			if all = nil; shorter == nil {
				shorter = [][]formula.Part{nil}
			}
			for _, cell := range shorter {
				for level := range levels {
					all = append(all, append(slices.Clone(cell), formula.Part{Variable: v, Level: level}))
				}
			}
		}
	}
	return all
}

func (d *design) countCells(term []int, rows []int) []int64 {
	counts := make([]int64, len(d.cells(term)))
	if len(counts) == 0 {
		return nil
	}
	for _, row := range rows {
		cell := 0
		for _, v := range term {
			if levels := len(d.Variables[v].Levels); levels > 0 {
				cell = cell*levels + int(d.columns[v][row])
			}
		}
		counts[cell]++
	}
	return counts
}

func (d *design) cellName(cell []formula.Part) string {
	var names []string
	for _, part := range cell {
		v := d.Variables[part.Variable]
		names = append(names, v.Column+"="+v.Levels[part.Level])
	}
	return strings.Join(names, ":")
}

// markRare marks the regressors of a cell. One that has none is the reference of others,
// so all that involves its factors is measured against it, as is the intercept.
func (d *design) markRare(cell []formula.Part) {
	own := false
	for j, r := range d.regressors {
		if !slices.ContainsFunc(cell, func(p formula.Part) bool { return !slices.Contains(r.Parts, p) }) {
			d.rare[j], own = true, true
		}
	}
	for j, r := range d.regressors {
		involved := slices.ContainsFunc(r.Parts, func(p formula.Part) bool {
			return slices.ContainsFunc(cell, func(c formula.Part) bool { return c.Variable == p.Variable })
		})
		d.rare[j] = d.rare[j] || !own && (involved || r.Parts == nil)
	}
}

// leastSquares takes one trip to fit each row's value by weighted least squares. It
// refuses terms that are collinear, and must come before any other use of the columns.
func (d *design) leastSquares(ctx context.Context, s *Site, rows []int, of func(row int) (value, weight float64)) ([]float64, error) {
	p := len(d.regressors)
	sums := make([]float64, p+newton.Packed(p))
	for block, x := range d.blocks(rows) {
		values, weights := make([]float64, len(block)), make([]float64, len(block))
		for i, row := range block {
			values[i], weights[i] = of(row)
		}
		floats.Mul(values, weights)
		addSums(sums, x, values)
		addProducts(sums[p:], x, weights)
	}
	if err := s.sum(ctx, nil, sums); err != nil {
		return nil, err
	}
	d.gram = newton.Unpack(p, sums[p:])
	for j := range p {
		d.spread = append(d.spread, math.Sqrt(d.gram[j][j]))
	}
	l, least := newton.Cholesky(d.gram, d.gram, collinear)
	if len(l) < p {
		name := spell.Quote(d.regressors[len(l)].Name)
		if others := d.largest(l.Solve(d.gram[len(l)]), 1e-3*d.spread[len(l)]); others != nil {
			return nil, fmt.Errorf("the term %s is collinear with %s, or all but; leave one of them out", name, spell.List(others, 5))
		}
		return nil, fmt.Errorf("the term %s is the same in every row; leave it out", name)
	}
	if least > crowded {
		return l.Solve(sums), nil
	}
	d.whiten, d.gram = l, newton.NewMatrix(p)
	for j := range p {
		d.gram[j][j] = 1
	}
	return l.Forward(sums), nil
}

// largest names the regressors but the intercept whose coefficients move the linear
// predictor by more than a bound, the largest first.
func (d *design) largest(coefficients []float64, bound float64) (names []string) {
	sizes, order := make([]float64, len(coefficients)), make([]int, len(coefficients))
	for j, c := range coefficients {
		sizes[j] = -math.Abs(c) * d.spread[j]
	}
	floats.ArgsortStable(sizes, order)
	for i, j := range order {
		if -sizes[i] > bound && d.regressors[j].Parts != nil {
			names = append(names, d.regressors[j].Name)
		}
	}
	return names
}

// original turns coefficients of the columns that the fit sees into those of the regressors.
func (d *design) original(seen []float64) []float64 {
	coefficients := slices.Clone(seen)
	if d.whiten != nil {
		coefficients = d.whiten.Backward(seen)
	}
	coefficients[0] -= newton.Dot(coefficients, d.center)
	return coefficients
}

// contrast returns the weights with which the fit's coefficients add up to a regressor's.
func (d *design) contrast(j int) []float64 {
	weights := make([]float64, len(d.regressors))
	if j == 0 {
		floats.ScaleTo(weights, -1, d.center)
	}
	if weights[j] = 1; d.whiten != nil {
		return d.whiten.Forward(weights)
	}
	return weights
}
