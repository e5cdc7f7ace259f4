package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/analysis/formula"
)

func (s *section) regression(r *analysis.Result) {
	g := &grid{Head: []string{"Term", "Estimate (95% CI)", "SE", "Robust SE", "p"}, Caption: "Coefficients, with a forest plot."}
	if r.Ratio != "" {
		g.Head = []string{"Term", capital(r.Ratio) + " (95% CI)", "Estimate (SE)", "Robust SE", "p"}
		g.Caption = capital(r.Ratio) + "s, with a forest plot on a log scale. A number's ratio is for one unit more."
	}
	place := forest(g, r)
	for _, t := range r.Terms {
		spell := decimals(max(decimalsFor(t.StdError), 0))
		first, second := ranged(t.Estimate, t.ConfLow, t.ConfHigh, spell), spell(t.StdError)
		if t.Ratios != nil {
			first = ranged(t.Ratio, t.RatioLow, t.RatioHigh, decimals(max(decimalsFor(t.RatioHigh-t.RatioLow), decimalsFor(t.RatioLow), 2)))
			second = fmt.Sprintf("%s (%s)", spell(t.Estimate), second)
		}
		row := g.add(t.Term, first, second, spell(t.RobustStdError), pValue(t.P))
		if plotted(t) {
			row.Range = &interval{place(0), place(float64(t.ConfLow)), place(float64(t.Estimate)), place(float64(t.ConfHigh))}
		}
	}

	var foot, references []string
	for _, column := range slices.Sorted(maps.Keys(r.References)) {
		references = append(references, column+"="+r.References[column])
	}
	if len(references) > 0 {
		foot = append(foot, "Reference levels: "+listed(references)+".")
	}
	if d := r.Deviances; d != nil {
		spell := decimals(max(decimalsFor(d.Deviance), 1))
		foot = append(foot, fmt.Sprintf("Deviance %s, null deviance %s.", spell(d.Deviance), spell(d.NullDeviance)))
	}
	foot = append(foot, "AIC "+fixed(r.AIC, 1)+".")
	if r.Overall != nil {
		foot = append(foot, tested(r.Overall))
	}
	if r.AUC != nil {
		foot = append(foot, "AUC "+fixed(*r.AUC, 3)+" on the rows that the model was fitted to.")
	}
	g.Foot = strings.Join(foot, " ")
	s.show(g)
}

func plotted(t analysis.Term) bool {
	return t.Term != formula.InterceptName && t.ConfLow.Shown() && t.ConfHigh.Shown()
}

// forest gives a grid an axis that spans the intervals and no effect, and returns the place
// on it of an estimate.
func forest(g *grid, r *analysis.Result) func(float64) float64 {
	var low, high float64
	for _, t := range r.Terms {
		if plotted(t) {
			low, high = min(low, float64(t.ConfLow)), max(high, float64(t.ConfHigh))
		}
	}
	span := axisOver(low, high)
	place := func(v float64) float64 { return tenths(8 + 84*span.share(v)) }
	if low == high {
		return place
	}
	g.Plotted = true
	values := []float64{0, span.low, span.high}
	if r.Ratio != "" && high-low > 1 && high-low < 40 {
		span, values = axis{low: low, high: high}, values[:1]
		for _, ratio := range []float64{10, 2, 5, 100, 20, 1e3, 1e4, 1e6} {
			values = append(values, math.Log(ratio), -math.Log(ratio))
		}
	} else if r.Ratio != "" {
		span = axis{low: low, high: high}
		ratios := axisOver(math.Exp(max(low, -1)), math.Exp(min(high, 1)))
		values = values[:1]
		for _, t := range ratios.ticks(math.Log) {
			values = append(values, t.At)
		}
	}
	for _, v := range values {
		crowded := slices.ContainsFunc(g.Ticks, func(t tick) bool { return math.Abs(t.At-place(v)) < 17 })
		if !crowded && v >= span.low && v <= span.high {
			shown := v
			if r.Ratio != "" {
				shown = math.Exp(v)
			}
			g.Ticks = append(g.Ticks, tick{place(v), short(number(shown))})
		}
	}
	return place
}
