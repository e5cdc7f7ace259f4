package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/newton"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// cox fits proportional hazards with each site as a stratum. Risk sets then lie within a
// site, which sums only its score and information. Pooled risk sets would differ by single
// rows, and give their values away.
func cox(s *Site, a study.Analysis) (*task, error) {
	followUp, err := s.followUp(a)
	if err != nil {
		return nil, err
	}
	f, err := s.parse(a.Formula, followUp[0].Column, followUp[1].Column)
	switch {
	case err != nil:
		return nil, err
	case f.Outcome >= 0:
		return nil, errors.New("the formula of cox has no left side; write it as in {cox: age + sex, time: days, event: died}")
	case len(f.Terms) == 0:
		return nil, errors.New("the model has no terms; add one")
	case slices.ContainsFunc(f.Terms, func(term []int) bool { return len(term) == 1 && s.isSite(f.Variables[term[0]]) }):
		return nil, errors.New("each site has its own baseline hazard, so site cannot be a term by itself; remove it")
	}
	f.Intercept = true // which the baseline hazard takes up
	needs, err := formulaNeeds(f)
	return &task{
		needs:   append(needs, followUp...),
		reveals: []string{revealsRegression + " No time leaves a site.", "The estimates are published."},
		run: func(ctx context.Context, fr *frame, r *Result) error {
			r.Formula, r.Time, r.Event = f.String(), followUp[0].Column, eventName(followUp[1].Variable)
			return s.fitCox(ctx, f, fr, r)
		},
	}, err
}

func (s *Site) fitCox(ctx context.Context, f *formula.Formula, fr *frame, r *Result) error {
	times, events, p := fr.columns[len(f.Variables)], fr.columns[len(f.Variables)+1], int(f.Width())-1
	counts := make([]int64, 2)
	for _, row := range fr.rows {
		counts[0] += int64(events[row])
	}
	counts[1] = min(counts[0], 1)
	if err := s.sum(ctx, counts, nil); err != nil {
		return err
	} else if err := cmp.Or(s.policy.checkEvents(counts[0], "the event "+spell.Quote(r.Event)), s.policy.checkTerms(p, fr.total), s.policy.checkSites(counts[1], "events")); err != nil {
		return err
	}
	if r.Events = new(Count(counts[0])); s.policy.small(fr.total - counts[0]) {
		r.Events = new(Suppressed)
	}
	noteFewEvents(counts[0], p, r)
	d, err := s.newDesign(ctx, f, fr.columns, fr.rows)
	if err != nil {
		return err
	} else if _, err := d.leastSquares(ctx, s, fr.rows, func(int) (_, _ float64) { return 0, 1 }); err != nil {
		return err
	}

	own, null := newStratum(d, fr.rows, times, events), 0.0
	r.Regression = &Regression{Ratio: "hazard ratio"}
	best, err := newton.Maximize(make([]float64, p), d.gram.Without(1), func(coefficients []float64) (newton.Point, error) {
		r.Steps++
		s.progress(fmt.Sprint("step ", r.Steps))
		point, err := s.sumPoint(ctx, p, own.add(coefficients, false))
		if r.Steps == 1 {
			null = point.Loss
		}
		return point, err
	})
	if failure, ok := errors.AsType[*newton.Failure](err); ok && failure.Direction == nil {
		return fmt.Errorf("given the terms before it, %s does not vary among the rows at risk within any site, and each site has its own baseline hazard; leave it out",
			spell.Quote(d.regressors[1+failure.Column].Name))
	} else if err != nil {
		return d.explain(err)
	}
	sums := own.add(best, true)
	final, err := s.sumPoint(ctx, p, sums)
	if err != nil {
		return err
	}
	r.LogLikelihood, r.AIC = Number(-final.Loss), Number(2*final.Loss+2*float64(p))
	r.Overall = chiSquared("likelihood-ratio test", 2*(null-final.Loss), p)
	return d.report(estimate{coefficients: best, information: final.Information, meat: newton.Unpack(p, sums[1+p+newton.Packed(p):]), dispersion: 1}, s.policy, r)
}

// A stratum is one site's rows, from the longest follow-up to the shortest.
type stratum struct {
	design *design
	rows   []int
	x      [][]float64 // the design's columns but the intercept, centered within the site
	events []float64
	ties   []tie
}

// A tie is the rows of one time, up to but not including end.
type tie struct{ start, end, events int }

func newStratum(d *design, rows []int, times, events []float64) *stratum {
	st := &stratum{design: d, rows: slices.Clone(rows), x: make([][]float64, len(d.regressors))}
	slices.SortFunc(st.rows, func(a, b int) int { return cmp.Or(cmp.Compare(times[b], times[a]), a-b) })
	d.fill(st.x, st.rows)
	st.x = st.x[1:]
	for _, column := range st.x {
		floats.AddConst(-floats.Sum(column)/float64(len(column)), column)
	}
	for i, row := range st.rows {
		if i == 0 || times[row] != times[st.rows[i-1]] {
			st.ties = append(st.ties, tie{start: i})
		}
		last := &st.ties[len(st.ties)-1]
		last.end, last.events, st.events = i+1, last.events+int(events[row]), append(st.events, events[row])
	}
	return st
}

// efron calls visit for each event, with the sum of values over its risk set. Of d tied
// events, the k-th sees the share k/d of each of them gone.
func (st *stratum) efron(values []float64, visit func(event int, sum float64)) {
	event, atRisk := 0, 0.0
	for _, t := range st.ties {
		var tied float64
		for i := t.start; i < t.end; i++ {
			atRisk, tied = atRisk+values[i], tied+values[i]*st.events[i]
		}
		for k := range t.events {
			visit(event, atRisk-tied*float64(k)/float64(t.events))
			event++
		}
	}
}

// accumulate returns for each row the sum of a value of each event, over the events for
// which it was at risk, and by the share to which it was.
func (st *stratum) accumulate(values []float64) []float64 {
	sums, event, earlier := make([]float64, len(st.rows)), len(values), 0.0
	for _, t := range slices.Backward(st.ties) {
		var whole, gone float64
		event -= t.events
		for k, v := range values[event:][:t.events] {
			whole, gone = whole+v, gone+v*float64(k)/float64(t.events)
		}
		earlier += whole
		for i := t.start; i < t.end; i++ {
			sums[i] = earlier - gone*st.events[i]
		}
	}
	return sums
}

// add returns this site's part of what [Site.sumPoint] takes. For the final coefficients
// the products of the rows' score residuals follow.
func (st *stratum) add(coefficients []float64, final bool) []float64 {
	p, events := len(coefficients), int(floats.Sum(st.events))
	sums := make([]float64, 1+p+newton.Packed(p))
	if final {
		sums = append(sums, make([]float64, newton.Packed(p))...)
	}
	if events == 0 {
		return sums
	}
	risks := st.design.linear(st.rows, st.x, coefficients)
	floats.AddConst(-floats.Max(risks), risks)
	sums[0] = -floats.Dot(risks, st.events)
	for i, eta := range risks {
		risks[i] = math.Exp(eta)
	}
	hazards, means, scratch := make([]float64, events), make([][]float64, p), make([]float64, len(risks))
	st.efron(risks, func(event int, sum float64) { hazards[event], sums[0] = 1/sum, sums[0]+math.Log(sum) })
	for j, column := range st.x {
		means[j] = make([]float64, events)
		st.efron(floats.MulTo(scratch, risks, column), func(event int, sum float64) { means[j][event] = sum * hazards[event] })
	}
	expected := st.accumulate(hazards)
	floats.Mul(expected, risks)
	martingales := floats.SubTo(scratch, st.events, expected)
	addSums(sums[1:], st.x, martingales)
	addProducts(sums[1+p:], st.x, expected)
	addProducts(sums[1+p:], means, slices.Repeat([]float64{-1}, events))
	if !final {
		return sums
	}
	residuals := make([][]float64, p)
	for j, column := range st.x {
		residuals[j] = st.accumulate(floats.MulTo(make([]float64, events), means[j], hazards))
		event := 0
		for _, t := range st.ties {
			mean := floats.Sum(means[j][event:][:t.events]) / float64(max(t.events, 1))
			for i := t.start; i < t.end; i++ {
				residuals[j][i] = column[i]*martingales[i] + risks[i]*residuals[j][i] - mean*st.events[i]
			}
			event += t.events
		}
	}
	addProducts(sums[1+p+newton.Packed(p):], residuals, slices.Repeat([]float64{1}, len(risks)))
	return sums
}
