package schema

import (
	"fmt"
	"math"
	"slices"
	"sort"
)

// A Score says how well a model predicted the rows whose label it can predict.
type Score struct {
	Rows     int      `json:"rows"`
	Accuracy *float64 `json:"accuracy,omitempty"` // for classes, from 0 to 1
	AUC      *float64 `json:"auc,omitempty"`      // with probabilities, for rows of two classes or more
	Brier    *float64 `json:"brier,omitempty"`    // with probabilities
	RMSE     *float64 `json:"rmse,omitempty"`     // for a quantity, in its units
	R2       *float64 `json:"r2,omitempty"`       // for a quantity that varies
}

// labels yields each row that has a label, and that label.
func (d *Dataset) labels(yield func(int, float64) bool) {
	for row := range d.rows {
		if v, ok := d.Label(row); ok && !yield(row, v) {
			return
		}
	}
}

// Score compares a prediction for each row with its label.
func (d *Dataset) Score(predictions []float32) Score {
	var score Score
	var right, squares float64
	for row, want := range d.labels {
		score.Rows++
		if !d.schema.Classifies() {
			miss := d.schema.quantity(predictions[row]) - want
			squares += float64(miss * miss)
		} else if float64(predictions[row]) == want {
			right++
		}
	}
	switch n := float64(score.Rows); {
	case n == 0:
	case d.schema.Classifies():
		score.Accuracy = new(right / n)
	default:
		score.RMSE = new(math.Sqrt(squares / n))
		wanted := func(yield func(float64) bool) { d.labels(func(_ int, v float64) bool { return yield(v) }) }
		if spread := momentsOf(wanted).Squares; spread > 0 {
			score.R2 = new(1 - squares/spread)
		}
	}
	return score
}

// Rate scores each row's probabilities. With two classes it goes by the second. With
// more, the AUC is the mean of each class's against the rest, and the Brier score is
// the sum of the classes'.
func (d *Dataset) Rate(probabilities []float32) (auc, brier *float64) {
	classes, first := d.schema.Outputs(), 0
	if classes == 2 {
		first = 1
	}
	var areas, rated, squares float64
	for class := first; class < classes; class++ {
		var with, without []float32
		for row, label := range d.labels {
			p := probabilities[row*classes+class]
			miss := float64(p)
			if int(label) == class {
				with, miss = append(with, p), 1-miss
			} else {
				without = append(without, p)
			}
			squares += miss * miss
		}
		if n := len(with) + len(without); n > 0 {
			brier = new(squares / float64(n))
		}
		if len(with) > 0 && len(without) > 0 {
			areas, rated = areas+area(with, without), rated+1
			auc = new(areas / rated)
		}
	}
	return auc, brier
}

// area is the chance that one of with is above one of without. A tie counts half.
func area(with, without []float32) float64 {
	slices.Sort(without)
	var halves int64
	for _, p := range with {
		below, _ := slices.BinarySearch(without, p)
		halves += int64(below + sort.Search(len(without), func(i int) bool { return without[i] > p }))
	}
	return float64(halves) / 2 / float64(len(with)) / float64(len(without))
}

// String returns the score as a phrase.
func (s Score) String() string {
	var phrase string
	switch {
	case s.Accuracy != nil:
		phrase = fmt.Sprintf("accuracy %.1f%%", 100**s.Accuracy)
	case s.R2 != nil:
		phrase = fmt.Sprintf("RMSE %.4g, R² %.3f", *s.RMSE, *s.R2)
	case s.RMSE != nil:
		phrase = fmt.Sprintf("RMSE %.4g", *s.RMSE)
	default:
		return "no labeled row"
	}
	if s.AUC != nil {
		phrase += fmt.Sprintf(", AUC %.3f", *s.AUC)
	}
	if s.Brier != nil {
		phrase += fmt.Sprintf(", Brier score %.3f", *s.Brier)
	}
	return phrase + " on " + count(s.Rows, "row", "rows")
}
