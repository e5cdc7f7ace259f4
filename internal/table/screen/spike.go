package screen

import (
	"iter"
	"math"
	"regexp"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// missingCodes matches the numbers that people write for no value.
var missingCodes = regexp.MustCompile(`^(0|-1|-9|-?(99+[789]?|88+|777+)(\.9+)?)$`)

// A Spike is a number that many write for no value, lying far from all the others.
type Spike struct {
	Value float64
	Rows  int
}

// Spikes looks for one at each end of a column. number gives NaN for a cell with no value.
func Spikes(c *table.Column, number func(cell string) float64) []Spike {
	return SpikesOf(func(yield func(float64, int) bool) {
		for g := range c.Groups() {
			if !yield(number(g.Cell), g.Count) {
				return
			}
		}
	})
}

// SpikesOf is Spikes for numbers, each with a count of rows.
func SpikesOf(numbers iter.Seq2[float64, int]) (spikes []Spike) {
	ends := [2]Spike{{Value: math.Inf(1)}, {Value: math.Inf(-1)}}
	for v := range numbers {
		if !math.IsNaN(v) {
			ends[0].Value, ends[1].Value = min(ends[0].Value, v), max(ends[1].Value, v)
		}
	}
	var coded [2]bool
	for i, end := range ends {
		coded[i] = missingCodes.MatchString(spell.Number(end.Value))
	}
	if coded == [2]bool{} {
		return nil
	}
	var n, mean, squares float64 // of the rest
	gaps := [2]float64{math.Inf(1), math.Inf(1)}
	for v, count := range numbers {
		switch rows := float64(count); {
		case math.IsNaN(v):
		case coded[0] && v == ends[0].Value:
			ends[0].Rows += count
		case coded[1] && v == ends[1].Value:
			ends[1].Rows += count
		default:
			d := v - mean
			n += rows
			mean += d * rows / n
			squares += rows * d * (v - mean)
			gaps = [2]float64{min(gaps[0], v-ends[0].Value), min(gaps[1], ends[1].Value-v)}
		}
	}
	sd := math.Sqrt(squares / n)
	for i, end := range ends {
		// A gap of 1 is that between two codes of a category.
		if coded[i] && n >= fewestRows && gaps[i] > max(sd, 1) && math.Abs(end.Value-mean) > 3*sd && (sd > 0 || end.Value != 0) {
			spikes = append(spikes, end)
		}
	}
	return spikes
}
