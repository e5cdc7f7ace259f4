package boost

import (
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
)

const (
	maxBins = 255 // for a column of numbers
	// dividedCells makes the cells that bins are built from finer than a bin.
	dividedCells = 4 * maxBins
)

// binned has a site's rows as the bins that all sites have agreed on. A feature's bins are
// its levels or its ranges in order, and then one for missing values.
type binned struct {
	cuts   [][]float32 // between the ranges of each feature; nil for levels
	starts []int32     // where each feature's bins begin in a histogram, and where they all end
	rows   []uint16    // row by row, each feature's bin
}

func newBinned(ctx context.Context, sum pool.Sum, d *Data, minCount int64) (*binned, error) {
	var series []pool.Series
	for i, f := range d.Features {
		if f.Levels == nil {
			series = append(series, pool.Series{Values: d.Columns[i]})
		}
	}
	cells, err := pool.Narrow(ctx, sum, series, dividedCells, func(c pool.Cell) float64 { return float64(c.Rows - minCount) })
	if err != nil {
		return nil, err
	}
	width := len(d.Features)
	b := &binned{cuts: make([][]float32, width), starts: []int32{0}, rows: make([]uint16, width*len(d.Outcome))}
	for i, f := range d.Features {
		missing := len(f.Levels)
		if f.Levels == nil {
			b.cuts[i], cells = cutsBetween(cells[0], minCount), cells[1:]
			missing = len(b.cuts[i]) + 1
		}
		b.starts = append(b.starts, b.starts[i]+int32(missing)+1)
		for row, v := range d.Columns[i] {
			bin := missing
			switch {
			case math.IsNaN(v):
			case f.Levels != nil:
				bin = int(v)
			default:
				var onCut bool
				if bin, onCut = slices.BinarySearch(b.cuts[i], pool.Single(v)); onCut {
					bin++
				}
			}
			b.rows[row*width+i] = uint16(bin)
		}
	}
	return b, nil
}

// cutsBetween joins cells into bins of about equal size, each of minCount rows or more. A
// value that many rows have gets a bin to itself, and leaves the rest of the bins to others.
func cutsBetween(cells []pool.Cell, minCount int64) []float32 {
	var total int64
	for _, c := range cells {
		total += c.Rows
	}
	for size := minCount; ; size += size/16 + 1 {
		var starts []int
		inBin, left := int64(0), total
		for i, c := range cells {
			if inBin >= minCount && left >= minCount && (inBin >= size || c.Rows >= size) {
				starts, inBin = append(starts, i), 0
			}
			inBin, left = inBin+c.Rows, left-c.Rows
		}
		if len(starts) >= maxBins {
			continue
		}
		cuts := make([]float32, len(starts))
		for i, start := range starts {
			cuts[i] = roundest(cells[start-1].High(), cells[start].Low())
		}
		return cuts
	}
}

// roundest returns a number of few digits that is above below, and at most upTo. Cuts
// are published, and so say no more of any row's value than they must.
func roundest(below, upTo float32) float32 {
	middle := (float64(below) + float64(upTo)) / 2
	for digits := range 9 {
		for _, near := range []float64{middle, float64(upTo)} {
			cut, _ := strconv.ParseFloat(strconv.FormatFloat(near, 'e', digits, 64), 32) // too large is infinite
			if cut > float64(below) && cut <= float64(upTo) {
				return float32(cut)
			}
		}
	}
	return upTo
}
