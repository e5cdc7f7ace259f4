package report

import (
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

func (s *section) survival(r *analysis.Result) {
	s.draw(survivalChart(r))
	medians := &grid{Caption: "Median survival.", Head: []string{r.By, "Rows", "Events", "Median (95% CI)"},
		Foot: "A median or a limit is missing where the curve or its band does not fall to one half."}
	if r.LogRank != nil {
		medians.Foot = tested(r.LogRank) + " " + medians.Foot
	}
	stated := &grid{Caption: "Survival at stated times.", Head: []string{r.Time, "At risk", "Survival (95% CI)"}}
	for _, c := range r.Curves {
		medians.add(groupName(c.Group), count(c.Rows), count(c.Events), ranged(c.Median, c.MedianLow, c.MedianHigh, short))
		if len(r.Curves) > 1 {
			stated.add(groupName(c.Group))
		}
		for _, at := range c.At {
			if at.Time > 0 {
				stated.add(short(at.Time), count(at.AtRisk), ranged(at.Survival, at.ConfLow, at.ConfHigh, percent)).Indented = len(r.Curves) > 1
			}
		}
	}
	s.show(medians)
	s.show(stated)
}

func survivalChart(r *analysis.Result) *chart {
	curves, last := r.Curves, number(0)
	if len(curves) > 1 {
		curves = curves[1:]
	}
	for _, k := range curves {
		last = max(last, endOf(k))
	}
	stated := curves[0].At
	for _, at := range stated {
		last = max(last, at.Time)
	}
	c := newChart(720, 340, axisOver(0, max(float64(last), 1e-300)), unitAxis)
	c.XLabel, c.YLabel = r.Time, "Survival"
	c.Caption = "Survival, with 95% confidence bands. A step may merge several events."
	for _, k := range curves {
		start := c.at(0, 1)
		line, low, high := []point{start}, []point{start}, []point{start}
		fall := func(points *[]point, time, to number) {
			if to.Shown() {
				p := c.at(time, to)
				*points = append(*points, point{p.X, (*points)[len(*points)-1].Y}, p)
			}
		}
		for _, step := range k.Steps {
			fall(&line, step.Time, step.Survival)
			fall(&low, step.Time, step.ConfLow)
			fall(&high, step.Time, step.ConfHigh)
		}
		for _, points := range []*[]point{&line, &low, &high} {
			*points = append(*points, point{c.placeX(float64(endOf(k))), (*points)[len(*points)-1].Y})
		}
		slices.Reverse(low)
		drawn := curve{Line: path(line...), Band: path(append(high, low...)...)}
		if k.Group != "" {
			drawn.Label = r.By + "=" + k.Group
		}
		if len(k.Steps) == 0 && k.Events != 0 { // a flat line would say that there were none
			drawn = curve{Label: drawn.Label + " (too few events to show)"}
		}
		c.add(drawn)
	}

	for i := 1; i < len(stated); i++ {
		if c.placeX(float64(stated[i].Time))-c.placeX(float64(stated[i-1].Time)) < 45 {
			return c // the numbers at risk would overlap, and the table has them
		}
	}
	c.Height += 14
	for i, k := range curves {
		row := strip{Y: c.Height, Style: i % styles}
		for _, at := range k.At {
			row.Cells = append(row.Cells, tick{c.placeX(float64(at.Time)), count(at.AtRisk)})
		}
		c.Under, c.Height = append(c.Under, row), c.Height+18
	}
	return c
}

// endOf returns the last time that a curve is known to reach.
func endOf(k analysis.Curve) (end number) {
	for _, step := range k.Steps {
		end = max(end, step.Time)
	}
	for _, at := range k.At {
		if at.AtRisk > 0 && at.Survival.Shown() {
			end = max(end, at.Time)
		}
	}
	return end
}
