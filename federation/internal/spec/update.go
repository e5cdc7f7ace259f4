package spec

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/weights"
)

func nanError(tensor string, index int) error {
	return fmt.Errorf("tensor %q holds NaN at index %d; training may have diverged, so try a lower learning rate", tensor, index)
}

func infinityError(tensor string, index int, v float64) error {
	return fmt.Errorf("tensor %q holds %v at index %d, where the job's model has no such infinity; training may have diverged, and a mask belongs in the starting model", tensor, v, index)
}

// fits checks an update's layout.
func (s *Spec) fits(update *weights.Model) error {
	differs := func(e layout.Entry) bool {
		t := update.Tensors[e.Name]
		return string(t.DType) != e.Kind.String() || !slices.Equal(t.Shape, e.Shape) || len(t.Data) != e.Size()
	}
	// The rest sorts the names, which takes long where there are very many.
	if update != nil && len(update.Tensors) == len(s.layout) && !slices.ContainsFunc(s.layout, differs) {
		return nil
	}
	l, err := describe(update)
	if err != nil {
		return err
	}
	if len(s.frozen) > 0 {
		frozen := make(map[string]bool, len(s.frozen))
		for _, e := range s.frozen {
			frozen[e.Name] = true
		}
		l = slices.DeleteFunc(l, func(e layout.Entry) bool { return frozen[e.Name] })
	}
	if err := l.Diff(s.layout, "in this update", "in the job"); err != nil {
		return fmt.Errorf("%w: %w", weights.ErrMismatch, err)
	}
	return nil
}

// Data checks an update's layout and values, and returns its tensors' data in
// the job's order. An infinity is allowed only where the job's model has it.
// model loads that model, or gives nil if the job has none yet; it is called only
// for a tensor whose infinities are not those of the job's start. copyTo, if
// not nil, is written all the data while that is in the cache.
func (s *Spec) Data(update *weights.Model, model func() (*weights.Model, error), copyTo io.Writer) ([][]byte, error) {
	if err := s.fits(update); err != nil {
		return nil, err
	}
	data := make([][]byte, len(s.layout))
	for i, e := range s.layout {
		data[i] = update.Tensors[e.Name].Data
		mask, err := maskOf(e, data[i], copyTo)
		if err != nil {
			return nil, err
		}
		if mask.IsZero() || mask == s.Masks[e.Name] {
			continue
		}
		base, err := model()
		if err != nil {
			return nil, err
		}
		for at, v := range mean.NonFinite(e.Kind, data[i]) {
			if base == nil || mean.At(e.Kind, base.Tensors[e.Name].Data, at) != v {
				return nil, infinityError(e.Name, at, v)
			}
		}
	}
	return data, nil
}

// CheckUnmasked refuses +Inf in an update that stands in for a starting model.
// Masks are -Inf, and the founders of the job vote on where those are.
func (s *Spec) CheckUnmasked(update *weights.Model) error {
	for _, e := range s.layout {
		if s.Masks[e.Name].IsZero() {
			continue
		}
		for at, v := range mean.NonFinite(e.Kind, update.Tensors[e.Name].Data) {
			if math.IsInf(v, 1) {
				return infinityError(e.Name, at, v)
			}
		}
	}
	return nil
}
