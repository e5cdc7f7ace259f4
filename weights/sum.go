package weights

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
)

var (
	// ErrOverlap means that a contributor would have been counted twice.
	ErrOverlap = errors.New("a contributor would be counted twice")
	// ErrMismatch means that two models, or two peers' settings, do not fit
	// together. The error names the tensor or setting, and both forms.
	ErrMismatch = errors.New("mismatch")
	// ErrNoSamples means that there is no mean because every count was 0.
	ErrNoSamples = errors.New("no samples: every contributor's sample count is 0")
)

// Contributor is a peer whose update is part of a mean.
type Contributor struct {
	ID      peer.ID `json:"id"`
	Samples int64   `json:"samples"`
}

// Partial is the sample-weighted mean of some contributors' updates. With one
// contributor it is simply that peer's update.
type Partial struct {
	Model        *Model
	Contributors []Contributor
}

// Samples is the sum of the contributors' sample counts.
func (p Partial) Samples() int64 {
	var total int64
	for _, c := range p.Contributors {
		total += c.Samples
	}
	return total
}

// Sum merges partial means in float64, so that it rounds only once. The zero
// value is an empty sum. It is not safe for concurrent use.
type Sum struct {
	layout   layout.Layout
	metadata map[string]string
	tensors  []mean.Acc
	counted  map[peer.ID]int64
	samples  int64
}

// Add merges p. It refuses a contributor that is already counted, a model of
// another layout, a negative sample count and NaN, and then changes nothing.
func (s *Sum) Add(p Partial) error {
	l, err := s.check(p)
	if err != nil {
		return err
	}
	if s.counted == nil {
		s.layout, s.metadata = l, maps.Clone(p.Model.Metadata)
		s.tensors, s.counted = make([]mean.Acc, len(l)), map[peer.ID]int64{}
		for i := range s.tensors {
			s.tensors[i].Reset()
		}
	}
	for _, c := range p.Contributors {
		s.counted[c.ID] = c.Samples
	}
	before, added := s.samples, p.Samples()
	if added == 0 {
		return nil
	}
	s.samples += added
	for i, e := range s.layout {
		s.tensors[i].Scale(float64(before) / float64(s.samples))
		s.tensors[i].Add(e.Kind, p.Model.Tensors[e.Name].Data, float64(added)/float64(s.samples))
	}
	return nil
}

func (s *Sum) check(p Partial) (layout.Layout, error) {
	if len(p.Contributors) == 0 {
		return nil, errors.New("the partial mean lists no contributor")
	}
	total, listed := s.samples, map[peer.ID]bool{}
	for _, c := range p.Contributors {
		if _, counted := s.counted[c.ID]; counted || listed[c.ID] {
			return nil, fmt.Errorf("%w: %s", ErrOverlap, c.ID)
		}
		if c.Samples < 0 || c.Samples > math.MaxInt64-total {
			return nil, fmt.Errorf("the sample count %d of %s is negative, or takes the total past 64 bits", c.Samples, c.ID)
		}
		listed[c.ID] = true
		total += c.Samples
	}
	l, err := p.Model.layout()
	if err != nil {
		return nil, err
	}
	if s.counted != nil {
		if err := l.Diff(s.layout, "here", "in the sum"); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrMismatch, err)
		}
	}
	for _, e := range l {
		for i, v := range mean.NonFinite(e.Kind, p.Model.Tensors[e.Name].Data) {
			if math.IsNaN(v) {
				return nil, fmt.Errorf("tensor %q holds NaN at index %d", e.Name, i)
			}
		}
	}
	return l, nil
}

// Mean returns the mean so far, in the dtypes that went in, with the metadata
// of the first model. Contributors are sorted by ID.
func (s *Sum) Mean() (Partial, error) {
	if s.samples == 0 {
		return Partial{}, ErrNoSamples
	}
	p := Partial{Model: &Model{Tensors: make(map[string]Tensor, len(s.layout)), Metadata: maps.Clone(s.metadata)}}
	for i, e := range s.layout {
		data := make([]byte, e.Size())
		s.tensors[i].Store(e.Kind, data)
		p.Model.Tensors[e.Name] = Tensor{DType: DType(e.Kind.String()), Shape: slices.Clone(e.Shape), Data: data}
	}
	for id, samples := range s.counted {
		p.Contributors = append(p.Contributors, Contributor{id, samples})
	}
	slices.SortFunc(p.Contributors, func(a, b Contributor) int { return cmp.Compare(a.ID, b.ID) })
	return p, nil
}
