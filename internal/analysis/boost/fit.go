package boost

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
)

const (
	// maxHistograms bounds the bins of all the trees that grow at once. Each takes 24 bytes.
	maxHistograms = 1 << 25
	// A sum of derivatives has about this many bits, which is short of the 51 that travel cheaply.
	fixedBits = 46
	// maxQuantity keeps squares, and so gains, within float32.
	maxQuantity = 1e14
	// aboveAll is a cut that sends every number left.
	aboveAll = math.MaxFloat32
	// Early stopping watches one of this many folds.
	stoppingFolds, stoppingSeed = 5, 2
)

// Data are a site's rows.
type Data struct {
	Features []Feature
	Columns  [][]float64 // each feature's values, with NaN for a missing one
	Outcome  []float64   // a quantity or the index of a class, and never missing
	Classes  int         // 0 for a quantity
}

// Options must be the same at every site.
type Options struct {
	Rounds, Depth int
	Rate          float64
	// MinLeaf is the fewest rows in a leaf. MinCount is the fewest behind any other choice
	// that a tree shows: between two cuts, in a level that it names, or with a missing value.
	MinLeaf, MinCount int64
	// Patience, if set, ends boosting after so many rounds that did not help on held-out rows.
	Patience int
	Progress func(round int) // may be nil
}

// A fitting is what all the trees of one call of Fit share.
type fitting struct {
	*Data
	Options
	sum                   pool.Sum
	bins                  *binned
	firstUnit, secondUnit float64 // what 1 stands for in fixed point
	minGain               float64
}

// An ensemble is a model while it is boosted.
type ensemble struct {
	model   *Model
	rows    []int32   // that it learns from
	watched []int32   // the held-out rows of a scout
	margins []float32 // row by row, the sum of each output's trees
	growers []*grower // for each output; nil once it has stopped

	// A scout finds the best number of rounds for another ensemble, which has all their rows.
	scouts    *ensemble
	bestLoss  float64
	bestRound int
}

// Fit fits one model to each part of the rows. A part says which of this site's rows it
// has. All the models grow in the same trips, one for each level of a round's trees.
func Fit(ctx context.Context, sum pool.Sum, d *Data, o Options, parts []func(row int) bool) (_ []*Model, err error) {
	f := &fitting{Data: d, Options: o, sum: sum}
	if f.bins, err = newBinned(ctx, sum, d, o.MinCount); err != nil {
		return nil, err
	}
	all := f.ensembles(parts)
	if err := f.prepare(ctx, all); err != nil {
		return nil, err
	}
	for round, running := 0, slices.Clone(all); len(running) > 0; round++ {
		if err := f.boost(ctx, running, round); err != nil {
			return nil, err
		}
		running = slices.DeleteFunc(running, func(e *ensemble) bool { return e.growers == nil })
		if o.Progress != nil && len(running) > 0 {
			o.Progress(round + 1)
		}
	}
	models := make([]*Model, len(parts))
	for i := range models {
		models[i] = all[i].model
	}
	return models, nil
}

// ensembles returns one for each part, and then their scouts.
func (f *fitting) ensembles(parts []func(row int) bool) []*ensemble {
	var all, scouts []*ensemble
	folds := pool.Folds(f.Outcome, f.Classes, stoppingFolds, stoppingSeed)
	for _, has := range parts {
		e := &ensemble{}
		for row := range f.Outcome {
			if has(row) {
				e.rows = append(e.rows, int32(row))
			}
		}
		if all = append(all, e); f.Patience == 0 {
			continue
		}
		scout := &ensemble{scouts: e, bestLoss: math.Inf(1), bestRound: 1}
		for _, row := range e.rows {
			if folds[row] == 0 {
				scout.watched = append(scout.watched, row)
			} else {
				scout.rows = append(scout.rows, row)
			}
		}
		scouts = append(scouts, scout)
	}
	return append(all, scouts...)
}

// prepare starts each model at the mean of its rows, and sets the fixed point.
func (f *fitting) prepare(ctx context.Context, all []*ensemble) error {
	counts, totals := make([]int64, len(all)), make([]float64, len(all))
	for i, e := range all {
		counts[i] = int64(len(e.rows))
		for _, row := range e.rows {
			totals[i] += f.Outcome[row]
		}
	}
	if err := f.sum(ctx, counts, totals); err != nil {
		return err
	}
	rows, trees := slices.Max(counts), int64(len(all)*outputs(f.Classes))
	if slices.Min(counts) < 2*f.MinLeaf {
		return fmt.Errorf("a model would have too few rows for two leaves of %d each", f.MinLeaf)
	}
	if bins := int64(f.bins.starts[len(f.Features)]); trees*min(1<<(f.Depth-1), rows/f.MinLeaf)*bins > maxHistograms {
		return fmt.Errorf("%d trees of depth %d on %d bins would grow at once, which is too much; lower depth, or take fewer columns or folds", trees, f.Depth, bins)
	}
	squares := make([]float64, len(all))
	for i, e := range all {
		mean := totals[i] / float64(counts[i])
		e.model = &Model{Features: f.Features, Classes: f.Classes}
		switch {
		case f.Classes == 2 && (mean == 0 || mean == 1):
			return errors.New("a model would have rows of only one class")
		case f.Classes == 2:
			e.model.base = float32(min(mean, 1-1e-7))
		case f.Classes == 0:
			e.model.base = float32(mean)
			for _, row := range e.rows {
				off := f.Outcome[row] - mean
				squares[i] += off * off
			}
		}
		e.margins = slices.Repeat([]float32{e.model.start()}, len(f.Outcome)*outputs(f.Classes))
		for range outputs(f.Classes) {
			e.growers = append(e.growers, &grower{fitting: f, derivatives: make([]derivatives, len(f.Outcome))})
		}
	}

	// No derivative for a class is above 1. Those for a quantity are residuals, whose sum of
	// squares only falls, so their mean size stays below the outcome's standard deviation.
	f.secondUnit = unit(float64(rows))
	f.firstUnit, f.minGain = f.secondUnit, 1e-6
	if f.Classes > 0 {
		return nil
	}
	if err := f.sum(ctx, nil, squares); err != nil {
		return err
	}
	spread, mean := math.Sqrt(slices.Max(squares)/float64(rows)), math.Abs(totals[0]/float64(counts[0]))
	switch {
	case spread <= mean*1e-6:
		return errors.New("the outcome does not vary within its first six digits, and trees keep seven; give its column an offset")
	case max(spread, mean) > maxQuantity || spread < 1/maxQuantity:
		return fmt.Errorf("the outcome is not between %g and %g in size; give its column a scale", 1/maxQuantity, maxQuantity)
	}
	f.firstUnit, f.secondUnit, f.minGain = unit(spread*float64(rows)), 1, 1e-6*spread*spread
	return nil
}

// unit returns a power of two, in which total has fixedBits bits.
func unit(total float64) float64 {
	_, exponent := math.Frexp(total)
	return math.Ldexp(1, exponent-fixedBits)
}

// boost adds a round of trees to each ensemble, or stops it. The scouts' losses so far
// travel with the roots' histograms.
func (f *fitting) boost(ctx context.Context, running []*ensemble, round int) error {
	var losses []float64
	for _, e := range running {
		if e.scouts != nil {
			losses = append(losses, f.loss(e))
		}
		if round == f.Rounds {
			e.growers = nil
		}
	}
	parallel(running, f.derive)
	var ints []int64
	for {
		var growers []*grower
		for _, e := range running {
			growers = append(growers, e.growers...)
		}
		parallel(growers, (*grower).count)
		ints = ints[:0]
		for _, g := range growers {
			ints = g.pack(ints)
		}
		if len(ints)+len(losses) == 0 {
			break
		}
		if err := f.sum(ctx, ints, losses); err != nil {
			return err
		}
		rest := ints
		for _, g := range growers {
			rest = g.unpack(rest)
		}
		for _, e := range running {
			if e.scouts != nil && len(losses) > 0 {
				f.judge(e, losses[0], round)
				losses = losses[1:]
			}
		}
		parallel(growers, (*grower).deepen)
	}
	parallel(running, f.plant)
	return nil
}

// derive finds the derivatives of each row's loss, and begins the round's trees.
func (f *fitting) derive(e *ensemble) {
	width := len(e.growers)
	if width == 0 {
		return
	}
	predictions, perFirst, perSecond := make([]float64, max(f.Classes, 1)), 1/f.firstUnit, 1/f.secondUnit
	for _, row := range e.rows {
		respond(predictions, e.margins[int(row)*width:][:width])
		for i, g := range e.growers {
			p, y, second := predictions[len(predictions)-width+i], f.Outcome[row], 1.0
			switch {
			case f.Classes == 2:
				second = p * (1 - p)
			case f.Classes > 2 && int(y) == i:
				y, second = 1, 2*p*(1-p)
			case f.Classes > 2:
				y, second = 0, 2*p*(1-p)
			}
			g.derivatives[row] = derivatives{int64((p - y) * perFirst), int64(second * perSecond)}
		}
	}
	for _, g := range e.growers {
		g.begin(e.rows)
	}
}

// plant adds the trees that have grown to the model.
func (f *fitting) plant(e *ensemble) {
	width := len(e.growers)
	for i, g := range e.growers {
		e.model.trees = append(e.model.trees, g.tree)
		for _, leaf := range g.leaves {
			for _, row := range leaf.rows {
				e.margins[int(row)*width+i] += g.tree[leaf.node].value
			}
		}
		for _, row := range e.watched {
			e.margins[int(row)*width+i] += g.tree.predict(f.Columns, int(row))
		}
	}
}

// loss is a scout's log loss or squared error on this site's held-out rows.
func (f *fitting) loss(e *ensemble) (total float64) {
	width, predictions := outputs(f.Classes), make([]float64, max(f.Classes, 1))
	for _, row := range e.watched {
		if respond(predictions, e.margins[int(row)*width:][:width]); f.Classes == 0 {
			miss := predictions[0] - f.Outcome[row]
			total += miss * miss
		} else {
			total -= math.Log(max(predictions[int(f.Outcome[row])], 1e-16))
		}
	}
	return total
}

// judge takes a scout's pooled loss after so many rounds. When that has long stopped
// falling, the ensemble that it scouts for goes back to the best round.
func (f *fitting) judge(scout *ensemble, loss float64, round int) {
	if round > 0 && loss < scout.bestLoss {
		scout.bestLoss, scout.bestRound = loss, round
	}
	if e := scout.scouts; round == f.Rounds || round-scout.bestRound >= f.Patience {
		e.model.trees = e.model.trees[:scout.bestRound*outputs(f.Classes)]
		e.growers, scout.growers = nil, nil
	}
}

func parallel[T any](items []T, do func(T)) {
	if len(items) == 1 {
		do(items[0])
		return
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, item := range items {
		group.Go(func() error { do(item); return nil })
	}
	_ = group.Wait() // none fails
}
