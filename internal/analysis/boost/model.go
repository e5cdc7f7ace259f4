// Package boost grows gradient-boosted trees on rows that are spread over sites, and reads
// and writes them in XGBoost's JSON format. It needs only a sum over the sites.
//
// The sites add up histograms of gradients in fixed point, so the totals are exact. Each
// then picks the splits from them with nothing but +, -, × and ÷, and with every product
// rounded before it is added. All sites therefore grow the same trees on any processor.
package boost

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
)

// A Feature is a column that trees may split on. It holds numbers, or the index of a level.
type Feature struct {
	Name   string
	Levels []string
}

// A Model is a sum of trees. It computes in float32 and in XGBoost's order, so that both
// predict the same.
type Model struct {
	Features []Feature
	Classes  int             // 0 for a quantity
	Notes    json.RawMessage // stored with the model

	base  float32 // the prediction before any tree: a quantity or a probability
	trees []tree  // round by round, and in each one for every output
}

// A tree has its root first, and each node before its children.
type tree []node

type node struct {
	left        int32 // the right child follows it; 0 in a leaf
	feature     int32
	cut         float32 // smaller numbers go left
	right       []int32 // for levels, those that go right, in order
	missingLeft bool

	value, gain float32
	cover       float32 // the sum of the rows' second derivatives, which SHAP needs
}

func (n *node) goesLeft(v float64) bool {
	switch {
	case math.IsNaN(v):
		return n.missingLeft
	case n.right != nil:
		_, listed := slices.BinarySearch(n.right, int32(v))
		return !listed
	}
	return pool.Single(v) < n.cut
}

func (t tree) predict(columns [][]float64, row int) float32 {
	n := &t[0]
	for n.left != 0 {
		if n.goesLeft(columns[n.feature][row]) {
			n = &t[n.left]
		} else {
			n = &t[n.left+1]
		}
	}
	return n.value
}

// outputs is the number of trees in a round. Two classes need only one.
func outputs(classes int) int {
	if classes > 2 {
		return classes
	}
	return 1
}

// Rounds returns the number of rounds of boosting.
func (m *Model) Rounds() int { return len(m.trees) / outputs(m.Classes) }

// start is the sum of no trees.
func (m *Model) start() float32 {
	if m.Classes == 2 {
		return -float32(math.Log(float64(1/m.base - 1)))
	}
	return m.base
}

// Predict returns a row's quantity, or the probability of each class. The columns are
// the features', with NaN for a missing value.
func (m *Model) Predict(columns [][]float64, row int) []float64 {
	margins := slices.Repeat([]float32{m.start()}, outputs(m.Classes))
	for i, t := range m.trees {
		margins[i%len(margins)] += t.predict(columns, row)
	}
	predictions := make([]float64, max(m.Classes, 1))
	respond(predictions, margins)
	return predictions
}

// respond turns the sums of a row's trees into its quantity, or its classes' probabilities.
func respond(predictions []float64, margins []float32) {
	switch len(predictions) {
	case 1:
		predictions[0] = float64(margins[0])
	case 2:
		predictions[1] = 1 / (1 + math.Exp(-float64(margins[0])))
		predictions[0] = 1 - predictions[1]
	default:
		top, total := slices.Max(margins), 0.0
		for i, margin := range margins {
			predictions[i] = math.Exp(float64(margin) - float64(top))
			total += predictions[i]
		}
		for i := range predictions {
			predictions[i] /= total
		}
	}
}

// Importance returns each feature's share of all that the splits have gained, and the
// number of its splits.
func (m *Model) Importance() (shares []float64, splits []int) {
	shares, splits = make([]float64, len(m.Features)), make([]int, len(m.Features))
	total := 0.0
	for _, t := range m.trees {
		for _, n := range t {
			if n.left != 0 {
				shares[n.feature] += float64(n.gain)
				total += float64(n.gain)
				splits[n.feature]++
			}
		}
	}
	for i := 0; total > 0 && i < len(shares); i++ {
		shares[i] /= total
	}
	return shares, splits
}
