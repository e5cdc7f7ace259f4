package report

import (
	"fmt"
	"math"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

const maxImportances = 30

func (s *section) boosting(r *analysis.Result) {
	g := &grid{Caption: "Importance: each column's share of what the splits have gained.", Head: []string{"Column", "Splits", "Gain"}, Plotted: true}
	g.Foot = fmt.Sprintf("Trees: %d, of depth %d, at a rate of %s, with %d rows or more in each leaf.", r.Trees, r.Depth, short(r.Rate), r.MinLeaf)
	if r.EarlyStopping > 0 {
		g.Foot += " Their number was chosen by early stopping."
	}
	for _, column := range r.Importance[:min(len(r.Importance), maxImportances)] {
		g.add(column.Column, count(analysis.Count(column.Splits)), percent(column.Gain)).Bar = tenths(92 * float64(column.Gain/r.Importance[0].Gain))
	}
	if more := len(r.Importance) - maxImportances; more > 0 {
		g.Foot += fmt.Sprintf(" The CSV file has %d more columns.", more)
	}
	s.show(g)
}

// scoresOf returns the score of all rows, and then those of the sites and the classes.
func scoresOf(v *analysis.Validation) []analysis.Score {
	return append(append([]analysis.Score{v.Score}, v.Sites...), v.Classes...)
}

func (s *section) validation(v *analysis.Validation) {
	g := &grid{Caption: "Validation, leaving out one site at a time."}
	if v.Folds > 0 {
		g.Caption = fmt.Sprintf("Validation in %d folds.", v.Folds)
	}
	g.Caption += " Each row is predicted by a model that was fitted without it."
	g.Foot = "Observed and predicted are means. A model that is well calibrated has an intercept of 0 and a slope of 1."
	if v.Folds == 0 && v.Ranking != nil {
		g.Foot += " The AUC of all rows also compares those of different sites, which different models predicted. Where the sites' risks differ, go by each site's."
	}
	g.Head = []string{"", "Rows", "Events", "AUC (95% CI)", "Brier", "Observed", "Predicted", "Intercept", "Slope"}
	if v.Errors != nil {
		copy(g.Head[2:], []string{"RMSE", "MAE", "R²"})
	}
	for _, score := range scoresOf(v) {
		name := groupName(score.Site)
		if score.Class != "" {
			name = score.Class + " against the rest"
		}
		if e := score.Errors; e != nil {
			spell := decimals(decimalsFor(v.RMSE) + 1)
			g.add(name, count(score.Rows), spell(e.RMSE), spell(e.MAE), fixed(e.R2, 3),
				spell(score.Observed), spell(score.Predicted), spell(score.Intercept), fixed(score.Slope, 2))
		} else {
			g.add(name, count(score.Rows), count(score.Events), ranged(score.AUC, score.AUCLow, score.AUCHigh, decimals(3)), fixed(score.Brier, 3),
				percent(score.Observed), percent(score.Predicted), fixed(score.Intercept, 2), fixed(score.Slope, 2))
		}
	}
	s.show(g)

	drawn := v.Classes
	if drawn == nil {
		drawn = []analysis.Score{v.Score}
	}
	switch {
	case len(drawn[0].Calibration) == 0:
	case v.Errors != nil:
		s.draw(calibrationChart(drawn, "mean"))
	default:
		s.draw(rocChart(drawn), calibrationChart(drawn, "risk"))
	}
}

func rocChart(scores []analysis.Score) *chart {
	c := newChart(360, 336, unitAxis, unitAxis)
	c.Caption, c.XLabel, c.YLabel, c.Diagonal = "ROC curve of the held-out predictions.", "1 − specificity", "Sensitivity", true
	for _, score := range scores {
		var points []point
		for _, p := range score.ROC {
			points = append(points, c.at(p.FalsePositive, p.TruePositive))
		}
		c.add(curve{Label: score.Class, Line: path(points...)})
	}
	return c
}

func calibrationChart(scores []analysis.Score, of string) *chart {
	low, high := math.Inf(1), math.Inf(-1)
	for _, score := range scores {
		for _, g := range score.Calibration {
			for _, v := range []number{g.Predicted, g.Observed, g.ConfLow, g.ConfHigh} {
				if v.Shown() {
					low, high = min(low, float64(v)), max(high, float64(v))
				}
			}
		}
	}
	if scores[0].Ranking != nil {
		low, high = 0, min(high, 1)
	}
	span := axisOver(low, high)
	c := newChart(360, 336, span, span)
	c.Caption, c.XLabel, c.YLabel, c.Diagonal = "Calibration, by groups of like predictions, with 95% intervals.", "Predicted "+of, "Observed "+of, true
	for _, score := range scores {
		k := curve{Label: score.Class}
		for _, g := range score.Calibration {
			if k.Dots = append(k.Dots, c.at(g.Predicted, g.Observed)); g.ConfLow.Shown() {
				k.Whiskers += path(c.at(g.Predicted, g.ConfLow), c.at(g.Predicted, g.ConfHigh))
			}
		}
		k.Line = path(k.Dots...)
		c.add(k)
	}
	return c
}
