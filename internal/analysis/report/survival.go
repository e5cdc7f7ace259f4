package report

import (
	"cmp"
	"math"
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
	for _, c := range r.Curves {
		medians.add(groupName(c.Group), count(c.Rows), count(c.Events), ranged(c.Median, c.MedianLow, c.MedianHigh, short))
	}
	s.show(medians)
	for curves := range slices.Chunk(r.Curves, 4) { // as many as fit a page
		stated := &grid{Caption: "Survival at stated times, in percent (95% CI).", Head: []string{r.Time}}
		for _, c := range curves {
			stated.Head = append(stated.Head, groupName(c.Group))
		}
		for i, at := range curves[0].At {
			survival, atRisk := []string{short(at.Time)}, []string{"at risk"}
			for _, c := range curves {
				p := c.At[i]
				survival, atRisk = append(survival, ranged(100*p.Survival, 100*p.ConfLow, 100*p.ConfHigh, decimals(1))), append(atRisk, count(p.AtRisk))
			}
			if at.Time > 0 {
				stated.add(survival...)
				stated.add(atRisk...).Indented = true
			}
		}
		s.show(stated)
	}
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
	c := newChart(720, 340, axisOver(0, cmp.Or(float64(last), 1)), unitAxis)
	c.XLabel, c.YLabel = r.Time, "Survival"
	c.Caption = "Survival, with 95% confidence bands. A step merges a few events, at the time of the last."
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
	if c.Height += 14; len(stated) > 3 {
		c.XTicks = nil
	}
	for _, at := range stated {
		c.XTicks = slices.DeleteFunc(c.XTicks, func(t tick) bool { return math.Abs(t.At-c.placeX(float64(at.Time))) < 45 })
		c.XTicks = append(c.XTicks, tick{c.placeX(float64(at.Time)), short(at.Time)})
	}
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
