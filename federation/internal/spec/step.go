package spec

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/strategy"
)

// ErrNaN means that a strategy computed NaN.
var ErrNaN = errors.New("computed NaN; mend it, or lower its learning rate")

// stateKind is the kind in which the state of a weight is stored.
func stateKind(k mean.Kind) mean.Kind {
	if k == mean.F64 {
		return k
	}
	return mean.F32
}

// state is the layout of an optimizer's state. It has a row for each weight, in
// the order of the model's data, so that the two can be read side by side.
func (s *Spec) state() layout.Layout {
	weights := map[mean.Kind]int{}
	for _, r := range s.runs {
		if !r.Plain {
			weights[stateKind(r.Kind)] += r.Size / r.Kind.Width()
		}
	}
	var l layout.Layout
	for _, k := range []mean.Kind{mean.F64, mean.F32} {
		l = append(l, layout.Entry{Name: k.String(), Kind: k, Shape: []int{weights[k], s.Mode.Slots}})
	}
	return l
}

// StateSize is the size of the file that holds an optimizer's state.
func (s *Spec) StateSize() int { return len(s.state().Header(nil)) + s.state().Size() }

// Step turns data from a round's mean into its model, and writes the file of the
// next state. It reads the files of the last round's model and state, which may
// be nil, to their ends, and holds only a stretch of each.
func (s *Spec) Step(o strategy.Optimizer, round int, data []byte, model, state io.Reader, next io.Writer) error {
	header := s.state().Header(nil)
	if _, err := next.Write(header); err != nil {
		return err
	}
	if state == nil {
		state = zeros{}
	}
	var buf []byte
	read := func(r io.Reader, n int) error {
		buf = slices.Grow(buf[:0], n)[:n]
		_, err := io.ReadFull(r, buf)
		return err
	}
	if err := errors.Join(read(model, len(s.Header)), read(state, len(header))); err != nil {
		return err
	}

	var weights, means, rows []float64
	slots := make([][]float64, s.Mode.Slots)
	for _, r := range s.runs {
		for part := range slices.Chunk(data[:r.Size], stretch) {
			if err := read(model, len(part)); err != nil {
				return err
			}
			if r.Plain {
				continue
			}
			weights, means = mean.Load(weights, r.Kind, buf), mean.Load(means, r.Kind, part)
			kind := stateKind(r.Kind)
			if err := read(state, len(weights)*len(slots)*kind.Width()); err != nil {
				return err
			}
			rows = mean.Load(rows, kind, buf)
			split(rows, slots, len(weights))
			o.Step(round, weights, means, slots)
			interleave(rows, slots)
			if !mean.Clamp(r.Kind, weights) || !mean.Clamp(kind, rows) {
				return fmt.Errorf("strategy %q %w", o.Name(), ErrNaN)
			}
			mean.Store(part, r.Kind, weights)
			mean.Store(buf, kind, rows)
			if _, err := next.Write(buf); err != nil {
				return err
			}
		}
		data = data[r.Size:]
	}
	return nil
}

func split(rows []float64, slots [][]float64, n int) {
	for k := range slots {
		slots[k] = slices.Grow(slots[k][:0], n)[:n]
		for i := range n {
			slots[k][i] = rows[i*len(slots)+k]
		}
	}
}

func interleave(rows []float64, slots [][]float64) {
	for k, slot := range slots {
		for i, v := range slot {
			rows[i*len(slots)+k] = v
		}
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
