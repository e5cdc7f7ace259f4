package analysis

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
)

const (
	// rankedCells bounds the ranges of predictions that one trip divides. Up to about twice
	// as many rows, the AUC is exact. Beyond, rows that are next to each other may tie.
	rankedCells       = 8192
	rocSteps          = 100
	calibrationGroups = 10
)

// A Score says how well some rows were predicted. An event has Ranking, a quantity has
// Errors, and one of more than two classes has Ranking and Classes.
type Score struct {
	Site  string `json:"site,omitempty"`
	Class string `json:"class,omitempty"`
	Rows  Count  `json:"rows"`
	// Observed and Predicted are means: of an event, its risk.
	Observed  Number `json:"observed"`
	Predicted Number `json:"predicted"`
	// Intercept and Slope are 0 and 1 for a model that is well calibrated. For an event they
	// are on the logit scale. The intercept is found with the slope held at 1.
	Intercept Number `json:"calibration_intercept"`
	Slope     Number `json:"calibration_slope"`
	*Ranking
	*Errors
	Calibration []Calibrated `json:"calibration,omitempty"`
	// Classes scores each against the rest. The AUC is then their mean, and the Brier score their sum.
	Classes []Score `json:"classes,omitempty"`
}

// A Ranking scores probabilities. The interval is DeLong's, of 95%.
type Ranking struct {
	Events  Count      `json:"events"`
	AUC     Number     `json:"auc"`
	AUCLow  Number     `json:"auc_low"`
	AUCHigh Number     `json:"auc_high"`
	Brier   Number     `json:"brier"`
	ROC     []ROCPoint `json:"roc,omitempty"`
}

// An ROCPoint is a corner of a curve from (0, 0) to (1, 1).
type ROCPoint struct {
	FalsePositive Number `json:"false_positive_rate"`
	TruePositive  Number `json:"true_positive_rate"`
}

// Errors score predictions of a quantity.
type Errors struct {
	RMSE Number `json:"rmse"`
	MAE  Number `json:"mae"`
	R2   Number `json:"r2"`
}

// Calibrated compares the means of a group of rows with like predictions. The interval is
// that of the observed mean, of 95%, and for an event Wilson's.
type Calibrated struct {
	Rows      Count  `json:"rows"`
	Predicted Number `json:"predicted"`
	Observed  Number `json:"observed"`
	ConfLow   Number `json:"conf_low"`
	ConfHigh  Number `json:"conf_high"`
}

// A scorer scores predictions over the rows of all the sites that its sum reaches.
type scorer struct {
	sum    pool.Sum
	policy policy
}

func noScore(classes int) Score {
	none := None()
	score := Score{Rows: Suppressed, Observed: none, Predicted: none, Intercept: none, Slope: none}
	if classes == 0 {
		score.Errors = &Errors{none, none, none}
	} else {
		score.Ranking = &Ranking{Events: Suppressed, AUC: none, AUCLow: none, AUCHigh: none, Brier: none}
	}
	return score
}

// score takes each row's outcome, and its predicted quantity or each class's probability.
func (s scorer) score(ctx context.Context, classes []string, outcome []float64, predicted [][]float64) (Score, error) {
	switch len(classes) {
	case 0:
		return s.quantity(ctx, outcome, predicted[0])
	case 2:
		return s.event(ctx, outcome, predicted[1])
	}
	all, rated := noScore(len(classes)), 0
	all.AUC, all.Brier = 0, 0
	for i, name := range classes {
		is := make([]float64, len(outcome))
		for row, class := range outcome {
			if int(class) == i {
				is[row] = 1
			}
		}
		one, err := s.event(ctx, is, predicted[i])
		if err != nil {
			return all, err
		}
		if one.Class = name; one.Events != 0 {
			all.AUC, rated = all.AUC+one.AUC, rated+1
		}
		all.Rows, all.Brier, all.Classes = one.Rows, all.Brier+one.Brier, append(all.Classes, one)
	}
	if all.AUC /= Number(rated); slices.ContainsFunc(all.Classes, func(c Score) bool { return !c.Events.Shown() }) {
		all.Classes = nil // the other classes would give it away
	}
	return all, nil
}

// eventSeries has a site's events, with the log odds that were predicted for each row.
func eventSeries(outcome, predicted []float64) pool.Series {
	series := pool.Series{Values: make([]float64, len(outcome)), Marked: make([]bool, len(outcome))}
	for row, p := range predicted {
		series.Values[row], series.Marked[row] = min(max(math.Log(p/(1-p)), -40), 40), outcome[row] == 1
	}
	return series
}

// ranked returns ranges of the predictions, in which few or no events tie with other rows,
// and which are small enough to draw curves from.
func (s scorer) ranked(ctx context.Context, series pool.Series, rows int64) ([]pool.Cell, error) {
	cells, err := pool.Narrow(ctx, s.sum, []pool.Series{series}, rankedCells, func(c pool.Cell) float64 {
		return max(float64(c.Marked)*float64(c.Rows-c.Marked), float64(c.Rows-max(rows/rocSteps, int64(s.policy.minCount))))
	})
	if err != nil {
		return nil, err
	}
	return cells[0], nil
}

// auc returns the area under the ROC curve, for a model on the rows that it was fitted to.
func (s scorer) auc(ctx context.Context, outcome, predicted []float64, rows int64) (Number, error) {
	cells, err := s.ranked(ctx, eventSeries(outcome, predicted), rows)
	area, _ := deLong(cells)
	return Number(area), err
}

func (s scorer) event(ctx context.Context, outcome, predicted []float64) (Score, error) {
	score, series := noScore(2), eventSeries(outcome, predicted)
	counts, sums := []int64{int64(len(outcome)), 0}, make([]float64, 2)
	for row, p := range predicted {
		counts[1] += int64(outcome[row])
		sums[0] += p
		sums[1] += (p - outcome[row]) * (p - outcome[row])
	}
	if err := s.sum(ctx, counts, sums); err != nil {
		return score, err
	}
	rows, events, n := counts[0], counts[1], float64(counts[0])
	if score.Rows = s.policy.count(rows); s.policy.small(events) || s.policy.small(rows-events) {
		return score, nil
	}
	score.Events, score.Observed = Count(events), Number(float64(events)/n)
	if score.Predicted, score.Brier = Number(sums[0]/n), Number(sums[1]/n); events == 0 || events == rows {
		return score, nil
	}

	cells, err := s.ranked(ctx, series, rows)
	if err != nil {
		return score, err
	}
	area, spread := deLong(cells)
	score.AUC, score.AUCLow, score.AUCHigh = Number(area), Number(max(area-z95*spread, 0)), Number(min(area+z95*spread, 1))
	steps := s.join(cells, rocSteps)
	score.ROC = []ROCPoint{{}}
	var above, hits int64
	for _, step := range slices.Backward(steps) {
		above, hits = above+step.Rows, hits+step.Marked
		score.ROC = append(score.ROC, ROCPoint{Number(float64(above-hits) / float64(rows-events)), Number(float64(hits) / float64(events))})
	}
	// Each group is whole steps of the curve, so that neither tells more beside the other.
	if score.Calibration, err = s.calibrate(ctx, s.join(steps, calibrationGroups), series, outcome, predicted); err != nil {
		return score, err
	}
	score.Intercept, score.Slope, err = s.recalibrate(ctx, series)
	return score, err
}

// deLong returns the chance that an event ranks above another row, where a tie counts half,
// and the standard error of that.
func deLong(cells []pool.Cell) (area, spread float64) {
	var events, others float64
	for _, c := range cells {
		area += float64(c.Marked) * (others + float64(c.Rows-c.Marked)/2)
		events, others = events+float64(c.Marked), others+float64(c.Rows-c.Marked)
	}
	area /= events * others
	var eventsBelow, othersBelow, ofEvents, ofOthers float64
	for _, c := range cells {
		e, o := float64(c.Marked), float64(c.Rows-c.Marked)
		eventOff, otherOff := (othersBelow+o/2)/others-area, 1-(eventsBelow+e/2)/events-area
		ofEvents, ofOthers = ofEvents+e*eventOff*eventOff, ofOthers+o*otherOff*otherOff
		eventsBelow, othersBelow = eventsBelow+e, othersBelow+o
	}
	return area, math.Sqrt(ofEvents/(events-1)/events + ofOthers/(others-1)/others)
}

// join makes up to so many groups of cells, of about one size. In each, the events and the
// other rows are none or enough to publish.
func (s scorer) join(cells []pool.Cell, most int64) (groups []pool.Cell) {
	fit := func(c pool.Cell) bool { return !s.policy.small(c.Marked) && !s.policy.small(c.Rows-c.Marked) }
	var total, passed, closed int64
	for _, c := range cells {
		total += c.Rows
	}
	open := false
	for _, c := range cells {
		if open {
			groups[len(groups)-1] = groups[len(groups)-1].Join(c)
		} else {
			groups = append(groups, c)
		}
		passed += c.Rows
		if open = passed*most/total == closed || !fit(groups[len(groups)-1]); !open {
			closed = passed * most / total
		}
	}
	for last := len(groups) - 1; last > 0 && !fit(groups[last]); last-- {
		groups = append(groups[:last-1], groups[last-1].Join(groups[last]))
	}
	return groups
}

// calibrate compares predicted and observed means in groups of a series. It gives none if
// one of them would rest on a few unusual values.
func (s scorer) calibrate(ctx context.Context, groups []pool.Cell, series pool.Series, outcome, predicted []float64) ([]Calibrated, error) {
	unusual, sums := make([]int64, 2*len(groups)), make([]float64, 3*len(groups))
	for row, v := range series.Values {
		i := sort.Search(len(groups)-1, func(i int) bool { return pool.Single(v) <= groups[i].High() })
		shifted := outcome[row] - float64(groups[i].High())
		if series.Marked != nil {
			shifted = outcome[row]
		}
		countUnusual(unusual[2*i:], outcome[row])
		sums[3*i] += predicted[row]
		sums[3*i+1] += shifted
		sums[3*i+2] += shifted * shifted
	}
	if err := s.sum(ctx, unusual, sums); err != nil || slices.ContainsFunc(unusual, s.policy.small) {
		return nil, err
	}
	all := make([]Calibrated, len(groups))
	for i, g := range groups {
		n := float64(g.Rows)
		mean := sums[3*i+1] / n
		var middle, half float64
		if series.Marked != nil {
			pull := z95 * z95 / n
			middle, half = (mean+pull/2)/(1+pull), z95*math.Sqrt(mean*(1-mean)/n+pull/(4*n))/(1+pull)
		} else {
			half = z95 * math.Sqrt(max(sums[3*i+2]/n-mean*mean, 0)/(n-1))
			mean += float64(g.High())
			middle = mean
		}
		all[i] = Calibrated{Count(g.Rows), Number(sums[3*i] / n), Number(mean), Number(middle - half), Number(middle + half)}
	}
	return all, nil
}

// recalibrate fits two logistic regressions of the events on their predicted log odds x:
// intercept + x, and a + slope × x. Either gives None if it does not converge.
func (s scorer) recalibrate(ctx context.Context, series pool.Series) (_, _ Number, err error) {
	var intercept, a, slope, interceptStep, slopeStep float64
	const settled = 1e-7
	for range 30 {
		sums := make([]float64, 7)
		for row, x := range series.Values {
			y, p, q := 0.0, 1/(1+math.Exp(-intercept-x)), 1/(1+math.Exp(-a-slope*x))
			if series.Marked[row] {
				y = 1
			}
			for i, v := range [...]float64{y - p, p * (1 - p), y - q, (y - q) * x, q * (1 - q), q * (1 - q) * x, q * (1 - q) * x * x} {
				sums[i] += v
			}
		}
		if err := s.sum(ctx, nil, sums); err != nil {
			return 0, 0, err
		}
		// Products are rounded before they are added, so that all sites stop at the same step.
		det := float64(sums[4]*sums[6]) - float64(sums[5]*sums[5])
		aStep := (float64(sums[6]*sums[2]) - float64(sums[5]*sums[3])) / det
		interceptStep, slopeStep = min(max(sums[0]/sums[1], -2), 2), (float64(sums[4]*sums[3])-float64(sums[5]*sums[2]))/det
		if det > 1e-10*sums[4]*sums[6] {
			a, slope = a+aStep, slope+slopeStep
		} else {
			slopeStep = math.NaN() // the predictions are all alike, or separate the events
		}
		if intercept += interceptStep; !(math.Abs(interceptStep) > settled) && !(math.Abs(slopeStep) > settled) || math.IsNaN(intercept) {
			break
		}
	}
	found := func(v, step float64) Number {
		if math.Abs(step) <= settled {
			return Number(v)
		}
		return None()
	}
	return found(intercept, interceptStep), found(slope, slopeStep), nil
}

// countUnusual counts a value that is not 0, and one that is not 1. Where few are either, as
// with costs or counts, a mean gives those few away.
func countUnusual(counts []int64, v float64) {
	for usual := range 2 {
		if v != float64(usual) {
			counts[usual]++
		}
	}
}

func (s scorer) quantity(ctx context.Context, outcome, predicted []float64) (Score, error) {
	score := noScore(0)
	counts, means := []int64{int64(len(outcome)), 0, 0}, make([]float64, 2)
	for row, p := range predicted {
		countUnusual(counts[1:], outcome[row])
		means[0], means[1] = means[0]+outcome[row], means[1]+p
	}
	if err := s.sum(ctx, counts, means); err != nil {
		return score, err
	}
	n := float64(counts[0])
	if score.Rows = s.policy.count(counts[0]); score.Rows <= 0 || slices.ContainsFunc(counts, s.policy.small) {
		return score, nil
	}
	means[0], means[1] = means[0]/n, means[1]/n
	sums := make([]float64, 5)
	for row, p := range predicted {
		miss, y, x := outcome[row]-p, outcome[row]-means[0], p-means[1]
		for i, v := range [...]float64{miss * miss, math.Abs(miss), y * y, x * y, x * x} {
			sums[i] += v
		}
	}
	if err := s.sum(ctx, nil, sums); err != nil {
		return score, err
	}
	score.Observed, score.Predicted = Number(means[0]), Number(means[1])
	score.Intercept, score.Slope = Number(means[0]-means[1]), Number(sums[3]/sums[4])
	score.Errors = &Errors{Number(math.Sqrt(sums[0] / n)), Number(sums[1] / n), Number(1 - sums[0]/sums[2])}

	series := pool.Series{Values: predicted}
	cells, err := s.ranked(ctx, series, counts[0])
	if err == nil {
		score.Calibration, err = s.calibrate(ctx, s.join(cells, calibrationGroups), series, outcome, predicted)
	}
	return score, err
}
