package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/newton"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// z95 is how many standard errors a 95% interval reaches to each side.
const z95 = 1.959963984540054

// revealsRegression is for the dry run.
const revealsRegression = "The sites learn how many rows have each level, and pooled sums of the terms and of their products, with new weights at each step of the fit. For a level that one row has, those are its values."

// sumPoint adds up a loss, a score and an information matrix, which lie in that order at
// the start of sums.
func (s *Site) sumPoint(ctx context.Context, terms int, sums []float64) (newton.Point, error) {
	if err := s.sum(ctx, nil, sums); errors.Is(err, errNotFinite) {
		return newton.Point{}, fmt.Errorf("%w; give the columns and offsets a smaller scale", newton.ErrTooFar)
	} else if err != nil {
		return newton.Point{}, err
	}
	return newton.Point{Loss: sums[0], Score: sums[1 : 1+terms], Information: newton.Unpack(terms, sums[1+terms:])}, nil
}

// explain names the terms behind a fit that failed. Its coefficients are the design's last.
func (d *design) explain(err error) error {
	failure, ok := errors.AsType[*newton.Failure](err)
	if !ok {
		return err
	} else if failure.Direction == nil {
		return fmt.Errorf("the rows say nothing of the term %s; leave it out", spell.Quote(d.regressors[failure.Column].Name))
	}
	step := d.original(append(make([]float64, len(d.regressors)-len(failure.Direction)), failure.Direction...))
	var most float64
	for j, r := range d.regressors {
		if r.Parts != nil {
			most = max(most, math.Abs(step[j])*d.spread[j])
		}
	}
	names := d.largest(step, most/100)
	if names == nil {
		names = []string{formula.InterceptName}
	}
	if failure.Unbounded {
		return fmt.Errorf("there is separation: %s can predict the outcome of some rows perfectly, so the estimates grow without end; merge rare levels, or leave out the term", spell.List(names, 5))
	}
	return fmt.Errorf("the fit did not converge in %d steps, and %s still moved; look for separation or extreme values there, or leave out the term", newton.MaxTries, spell.List(names, 5))
}

// An estimate is a fitted model, in the design's last columns as the fit sees them.
type estimate struct {
	coefficients []float64
	information  newton.Matrix
	// meat is the sum over the rows of the products of each one's score.
	meat newton.Matrix
	// dispersion scales the inverse of the information. If it was estimated, df is its
	// degrees of freedom, and else 0.
	dispersion, df float64
}

// report fills in a regression's terms and references.
func (d *design) report(e estimate, p policy, r *Result) error {
	first := len(d.regressors) - len(e.coefficients)
	l, _ := newton.Cholesky(e.information, d.gram.Without(first), newton.Singular)
	if len(l) < len(e.coefficients) {
		return d.explain(&newton.Failure{Column: first + len(l)})
	}
	reach, tail := z95, func(z float64) float64 { return math.Erfc(z/math.Sqrt2) / 2 }
	if e.df > 0 {
		t := distuv.StudentsT{Sigma: 1, Nu: e.df}
		reach, tail = t.Quantile(0.975), t.Survival
	}
	var hidden []string
	coefficients := d.original(append(make([]float64, first), e.coefficients...))
	for j := first; j < len(d.regressors); j++ {
		b, contrast := coefficients[j], d.contrast(j)[first:]
		if d.rare[j] {
			b, contrast[0], hidden = math.NaN(), math.NaN(), append(hidden, d.regressors[j].Name)
		}
		wald := func(variance float64) (se, p, low, high Number) {
			sd := math.Sqrt(variance)
			if p = None(); sd > 0 {
				p = Number(2 * tail(math.Abs(b)/sd))
			}
			return Number(sd), p, Number(b - reach*sd), Number(b + reach*sd)
		}
		influence, t := l.Solve(contrast), Term{Term: d.regressors[j].Name, Estimate: Number(b)}
		t.StdError, t.P, t.ConfLow, t.ConfHigh = wald(e.dispersion * newton.Dot(contrast, influence))
		t.RobustStdError, t.RobustP, t.RobustConfLow, t.RobustConfHigh = wald(newton.Dot(influence, e.meat.Times(influence)))
		if r.Ratio != "" {
			exp := func(n Number) Number { return Number(math.Exp(float64(n))) }
			t.Ratios = &Ratios{exp(t.Estimate), exp(t.ConfLow), exp(t.ConfHigh)}
		}
		r.Terms = append(r.Terms, t)
	}
	if hidden != nil {
		// What a term adds to the fit would give its estimate back.
		if r.LogLikelihood, r.AIC, r.Overall = None(), None(), nil; r.Deviances != nil {
			r.Deviances = &Deviances{None(), None(), None()}
		}
		r.Notes = append(r.Notes, fmt.Sprintf("The estimates of %s would tell of fewer than %d rows. They are suppressed, with the measures of fit and any validation, and no file of the model is written. Merge rare levels to see them.",
			spell.List(hidden, 10), p.minCount))
	}
	for i, v := range d.Variables {
		has := func(level int) bool {
			return slices.ContainsFunc(d.regressors, func(r formula.Regressor) bool {
				return slices.Contains(r.Parts, formula.Part{Variable: i, Level: level})
			})
		}
		if has(1) && !has(0) {
			if r.References == nil {
				r.References = map[string]string{}
			}
			r.References[v.Column] = v.Levels[0]
		}
	}
	return nil
}

func chiSquared(name string, statistic float64, df int) *Test {
	t := &Test{Name: name, Statistic: Number(max(statistic, 0)), DF: Number(df), P: None()}
	if t.Statistic.Shown() && df > 0 {
		t.P = Number(distuv.ChiSquared{K: float64(df)}.Survival(float64(t.Statistic)))
	}
	return t
}

func fTest(name string, statistic, df, df2 float64) *Test {
	t := &Test{Name: name, Statistic: Number(max(statistic, 0)), DF: Number(df), DF2: Number(df2), P: None()}
	if t.Statistic.Shown() && df > 0 && df2 > 0 {
		// By the lower tail of the reciprocal, which keeps its digits where it is small.
		t.P = Number(distuv.Beta{Alpha: df2 / 2, Beta: df / 2}.CDF(df2 / (df2 + df*float64(t.Statistic))))
	}
	return t
}

// checkEvents refuses a model with too few rows of one kind, which what names.
func (p policy) checkEvents(rows int64, what string) error {
	if rows == 0 {
		return fmt.Errorf("no row has %s, so there is nothing to estimate; check the column's levels and their codes", what)
	} else if p.small(rows) {
		return fmt.Errorf("fewer than %d rows have %s, which is too few to publish anything of", p.minCount, what)
	}
	return nil
}

// noteFewEvents warns of a model with fewer than ten events for each term.
func noteFewEvents(events int64, terms int, r *Result) {
	if events < 10*int64(terms) {
		r.Notes = append(r.Notes, "There are fewer than 10 events, or rows without one, for each term. Estimates may be too large, and intervals too narrow.")
	}
}
