package spec

import (
	"bytes"
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/weights"
)

// Copy returns a copy of an update's tensors that are not frozen.
func (s *Spec) Copy(update *weights.Model) (*weights.Model, error) {
	if err := s.fits(update); err != nil {
		return nil, err
	}
	own := &weights.Model{Tensors: make(map[string]weights.Tensor, len(s.layout))}
	for _, e := range s.layout {
		own.Tensors[e.Name] = update.Tensors[e.Name]
	}
	return own.Clone(), nil
}

// Carry adds to a round's model what training has changed since an update was offered.
// A sum of changes could make a variance negative, so integers and the buffers, whose
// names are sorted, take their trained values, unless those are the offered ones.
func (s *Spec) Carry(model, offered, trained *weights.Model, buffers []string) error {
	if err := s.fits(trained); err != nil {
		return err
	}
	var values, before, after []float64
	for _, e := range s.layout {
		data, from, to := model.Tensors[e.Name].Data, offered.Tensors[e.Name].Data, trained.Tensors[e.Name].Data
		if bytes.Equal(from, to) {
			continue
		}
		if _, buffer := slices.BinarySearch(buffers, e.Name); buffer || !e.Kind.Float() {
			copy(data, to)
			continue
		}
		for at := 0; at < len(data); at += stretch {
			end := min(at+stretch, len(data))
			values, before, after = mean.Load(values, e.Kind, data[at:end]), mean.Load(before, e.Kind, from[at:end]), mean.Load(after, e.Kind, to[at:end])
			for i := range values {
				if after[i] != before[i] { // a mask's infinities have no difference
					values[i] += after[i] - before[i]
				}
			}
			mean.Store(data[at:end], e.Kind, values)
		}
	}
	return nil
}
