package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/newton"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// A family is a distribution of the outcome, with its canonical link.
type family struct {
	ratio string
	mean  func(eta float64) float64
	// at returns a row's deviance, its outcome less its mean, and its variance.
	at func(y, eta float64) (deviance, residual, variance float64)
	// start returns a linear predictor near an outcome, and its weight, as R's glm does.
	start func(y float64) (eta, weight float64)
	// saturated is the log-likelihood of a row whose mean is its outcome.
	saturated func(y float64) float64
}

var families = map[string]family{
	"gaussian": {
		mean:      func(eta float64) float64 { return eta },
		at:        func(y, eta float64) (_, _, _ float64) { return (y - eta) * (y - eta), y - eta, 1 },
		start:     func(y float64) (_, _ float64) { return y, 1 },
		saturated: func(float64) float64 { return 0 },
	},
	"binomial": {
		ratio: "odds ratio",
		mean:  func(eta float64) float64 { return 1 / (1 + math.Exp(-eta)) },
		at: func(y, eta float64) (_, _, _ float64) {
			// All comes from the smaller of the two probabilities, which keeps its digits.
			sign, odds := 2*y-1, math.Exp(-math.Abs(eta))
			small := odds / (1 + odds)
			if deviance := 2 * math.Log1p(odds); sign*eta < 0 {
				return deviance + 2*math.Abs(eta), sign * (1 - small), small * (1 - small)
			} else {
				return deviance, sign * small, small * (1 - small)
			}
		},
		start:     func(y float64) (_, _ float64) { return (2*y - 1) * (math.Log(3) + 4.0/3), 3.0 / 16 },
		saturated: func(float64) float64 { return 0 },
	},
	"poisson": {
		ratio: "rate ratio",
		mean:  math.Exp,
		at: func(y, eta float64) (_, _, _ float64) {
			mean := math.Exp(eta)
			if y == 0 {
				return 2 * mean, -mean, mean
			}
			excess := eta - math.Log(y)
			return 2 * y * (math.Expm1(excess) - excess), y - mean, mean
		},
		start: func(y float64) (_, _ float64) { return math.Log(y+0.1) - 0.1/(y+0.1), y + 0.1 },
		saturated: func(y float64) float64 {
			factorial, _ := math.Lgamma(y + 1)
			return y*math.Log(max(y, 1)) - y - factorial
		},
	},
}

// A linearModel is a generalized linear model, before it is fitted.
type linearModel struct {
	*Site
	formula *formula.Formula
	family  string
	columns [][]float64
}

func glm(s *Site, a study.Analysis) (*task, error) {
	f, err := s.parse(a.Formula)
	if err != nil {
		return nil, err
	} else if f.Outcome < 0 {
		return nil, errors.New("the formula has no outcome; write it as in disease ~ age + sex")
	}
	t := &task{reveals: []string{revealsRegression, "The estimates are published."}}
	if t.needs, err = formulaNeeds(f); err != nil {
		return nil, err
	}
	m, outcome := &linearModel{Site: s, formula: f, family: a.Family}, &t.needs[f.Outcome]
	switch {
	case len(outcome.Levels) > 2:
		return nil, fmt.Errorf("the outcome %s has %d levels; give it two, of which the second is the event", spell.Quote(outcome.Column), len(outcome.Levels))
	case m.family == "binomial", m.family == "" && outcome.Levels != nil:
		m.family = "binomial"
		if *outcome, err = eventNeed(outcome.Variable); err != nil {
			return nil, err
		}
	case m.family == "poisson" && outcome.Log:
		return nil, errors.New("a poisson model takes the log by itself; give it the count")
	case m.family == "poisson":
		outcome.fits, outcome.must = func(y float64) bool { return y >= 0 && y == math.Floor(y) }, "be a count: a whole number, 0 or more. For a rate, model the count with offset(log(time))"
	default:
		m.family = "gaussian"
	}
	if m.family == "binomial" && a.Folds == 0 && !a.LeaveSiteOut {
		t.reveals = append(t.reveals, revealsRanks)
	}
	t.run = func(ctx context.Context, fr *frame, r *Result) error {
		m.columns = fr.columns
		d, coefficients, err := m.run(ctx, fr, r)
		if err != nil {
			return err
		}
		if slices.Contains(d.rare, true) {
			return nil // a validation's means, or the file, would give the suppressed estimates back
		}
		file, err := m.file(d, coefficients)
		if r.Files = map[string][]byte{".safetensors": file}; err != nil {
			return err
		}
		return m.validate(ctx, a, fr, d, coefficients, r)
	}
	return t, s.planValidation(a, t)
}

// run fits the model to all rows, and reports it.
func (m *linearModel) run(ctx context.Context, fr *frame, r *Result) (*design, []float64, error) {
	f, n, p := m.formula, float64(fr.total), int(m.formula.Width())
	r.Formula, r.Regression = f.String(), &Regression{Family: m.family, Ratio: families[m.family].ratio}
	if err := m.policy.checkTerms(p, fr.total); err != nil {
		return nil, nil, err
	}
	outcome, saturated, err := m.checkOutcome(ctx, fr, r)
	if err != nil {
		return nil, nil, err
	}
	d, coefficients, steps, err := m.fit(ctx, fr.rows, m.progress)
	if err != nil {
		return nil, nil, err
	}
	sums := m.add(d, fr.rows, coefficients, true)
	final, err := m.sumPoint(ctx, p, sums)
	if err != nil {
		return nil, nil, err
	}
	null, err := m.nullDeviance(ctx, fr, outcome)
	if err != nil {
		return nil, nil, err
	}
	deviance, df, slopes := 2*final.Loss, n-float64(p), p
	if f.Intercept {
		slopes--
	}
	e := estimate{coefficients: coefficients, information: final.Information, meat: newton.Unpack(p, sums[1+p+newton.Packed(p):]), dispersion: 1}
	r.Steps, r.Deviances = steps, &Deviances{Number(deviance), Number(null), Number(sums[len(sums)-1] / df)}
	r.LogLikelihood, r.Overall = Number(saturated-final.Loss), chiSquared("likelihood-ratio test", null-deviance, slopes)
	if m.family == "gaussian" {
		// Rounding alone leaves residuals of about 1e-16 of the outcome.
		if deviance <= float64(1e-20*null)+float64(1e-28*outcome*outcome/n) {
			return nil, nil, fmt.Errorf("the model gives %s exactly, so there is no error to estimate; check that it varies, and that no term is derived from it", spell.Quote(f.Variables[f.Outcome].String()))
		}
		e.dispersion, e.df = deviance/df, df
		r.LogLikelihood, r.Overall = Number(-n/2*(math.Log(2*math.Pi*deviance/n)+1)), fTest("F test", (null-deviance)/float64(slopes)/e.dispersion, float64(slopes), df)
		p++ // as in R, the variance counts
	} else if m.family == "poisson" && r.Dispersion > 1.5 {
		r.Notes = append(r.Notes, fmt.Sprintf("The counts vary %.1f times as much as a Poisson model assumes, so use the robust standard errors.", r.Dispersion))
	}
	if r.AIC = 2*Number(p) - 2*r.LogLikelihood; slopes == 0 {
		r.Overall = nil
	}
	return d, coefficients, d.report(e, m.policy, r)
}

// checkOutcome returns the sums of the outcomes and of their saturated log-likelihoods.
func (m *linearModel) checkOutcome(ctx context.Context, fr *frame, r *Result) (total, saturated float64, err error) {
	v, events, sums := m.formula.Variables[m.formula.Outcome], []int64{0}, make([]float64, 2)
	rate := families[m.family].saturated
	for _, row := range fr.rows {
		y := m.columns[m.formula.Outcome][row]
		if sums[0], sums[1] = sums[0]+y, sums[1]+rate(y); y != 0 {
			events[0]++
		}
	}
	if err := m.sum(ctx, events, sums); err != nil {
		return 0, 0, err
	}
	if m.family != "binomial" && v.Levels == nil {
		return sums[0], sums[1], m.policy.checkEvents(events[0], "a value of "+spell.Quote(v.String())+" other than 0")
	}
	r.Event, r.Events = eventName(v), new(Count(events[0]))
	noteFewEvents(min(events[0], fr.total-events[0]), len(m.formula.Regressors())-1, r)
	if err := m.policy.checkEvents(events[0], "the event "+spell.Quote(r.Event)); err != nil {
		return 0, 0, err
	}
	return sums[0], sums[1], m.policy.checkEvents(fr.total-events[0], "another outcome than "+spell.Quote(r.Event))
}

// fit returns the coefficients of the design's columns for some rows.
func (m *linearModel) fit(ctx context.Context, rows []int, progress func(string)) (d *design, coefficients []float64, steps int, err error) {
	if d, err = m.newDesign(ctx, m.formula, m.columns, rows); err != nil {
		return nil, nil, 0, err
	}
	start, outcomes := families[m.family].start, m.columns[m.formula.Outcome]
	coefficients, err = d.leastSquares(ctx, m.Site, rows, func(row int) (_, _ float64) {
		eta, weight := start(outcomes[row])
		return eta - d.offset(row), weight
	})
	if err != nil {
		return nil, nil, 0, err
	}
	coefficients, steps, err = m.maximize(ctx, d, rows, coefficients, progress)
	return d, coefficients, steps, err
}

func (m *linearModel) maximize(ctx context.Context, d *design, rows []int, start []float64, progress func(string)) (best []float64, steps int, err error) {
	at := func(coefficients []float64) (newton.Point, error) {
		steps++
		progress(fmt.Sprint("step ", steps))
		return m.sumPoint(ctx, len(coefficients), m.add(d, rows, coefficients, false))
	}
	if m.family == "gaussian" {
		best, err = newton.Once(start, d.gram, at)
	} else {
		best, err = newton.Maximize(start, d.gram, at)
	}
	return best, steps, d.explain(err)
}

// add returns this site's part of what [Site.sumPoint] takes. For the final coefficients
// the products of the rows' scores follow, and last Pearson's χ².
func (m *linearModel) add(d *design, rows []int, coefficients []float64, final bool) []float64 {
	p, at, outcomes := len(coefficients), families[m.family].at, m.columns[m.formula.Outcome]
	sums := make([]float64, 1+p+newton.Packed(p))
	if final {
		sums = append(sums, make([]float64, newton.Packed(p)+1)...)
	}
	residuals, variances := make([]float64, blockRows), make([]float64, blockRows)
	for block, x := range d.blocks(rows) {
		residuals, variances = residuals[:len(block)], variances[:len(block)]
		for i, eta := range d.linear(block, x, coefficients) {
			var deviance float64
			deviance, residuals[i], variances[i] = at(outcomes[block[i]], eta)
			sums[0] += deviance / 2
		}
		addSums(sums[1:], x, residuals)
		addProducts(sums[1+p:], x, variances)
		if final {
			for i, r := range residuals {
				residuals[i] = r * r
				sums[len(sums)-1] += r * r / max(variances[i], 1e-200)
			}
			addProducts(sums[1+p+newton.Packed(p):], x, residuals)
		}
	}
	return sums
}

// nullDeviance is that of the model with no terms but its intercept and offsets.
func (m *linearModel) nullDeviance(ctx context.Context, fr *frame, outcomes float64) (float64, error) {
	null := *m.formula
	null.Terms = nil
	d := &design{Formula: &null, regressors: null.Regressors(), columns: m.columns}
	var intercept []float64
	switch mean := outcomes / float64(fr.total); {
	case !null.Intercept:
	case null.Offsets != nil:
		bare := linearModel{m.Site, &null, m.family, m.columns}
		var err error
		if d, intercept, _, err = bare.fit(ctx, fr.rows, func(string) {}); err != nil {
			return 0, err
		}
	case m.family == "binomial":
		intercept = []float64{math.Log(mean / (1 - mean))}
	case m.family == "poisson":
		intercept = []float64{math.Log(mean)}
	default:
		intercept = []float64{mean}
	}
	point, err := m.sumPoint(ctx, len(intercept), m.add(d, fr.rows, intercept, false))
	return 2 * point.Loss, err
}

// predict returns the expected outcome of each of some rows.
func (m *linearModel) predict(d *design, rows []int, coefficients []float64) []float64 {
	mean, means := families[m.family].mean, make([]float64, 0, len(rows))
	for block, x := range d.blocks(rows) {
		for _, eta := range d.linear(block, x, coefficients) {
			means = append(means, mean(eta))
		}
	}
	return means
}
