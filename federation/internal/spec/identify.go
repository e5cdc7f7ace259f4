package spec

import (
	"errors"
	"maps"
	"slices"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

// Identify gives the hash that a manifest of this job would have for a model's weights, and
// says whether the model has the job's metadata too. It may leave all frozen tensors out.
func (s *Spec) Identify(m *weights.Model) (hash codec.Hash, sameMetadata bool, err error) {
	var frozen []string
	if slices.ContainsFunc(s.frozen, func(e layout.Entry) bool { _, has := m.Tensors[e.Name]; return has }) {
		for _, e := range s.frozen {
			frozen = append(frozen, e.Name)
		}
	}
	trained, fixed, err := Split(m, frozen)
	if err != nil {
		return hash, false, err
	} else if fixed != nil && codec.ParseHash(fixed.Hash()) != s.Frozen {
		return hash, false, errors.New("its frozen tensors are not the job's")
	}
	hash = codec.ParseHash((&weights.Model{Tensors: trained.Tensors, Metadata: s.metadata}).Hash())
	return hash, maps.Equal(WithoutContributors(m).Metadata, WithoutContributors(&weights.Model{Metadata: s.metadata}).Metadata), nil
}

// WithoutContributors returns a model as its job had it, sharing its tensors.
func WithoutContributors(m *weights.Model) *weights.Model {
	if _, has := m.Metadata[layout.ContributorsKey]; !has {
		return m
	}
	bare := &weights.Model{Tensors: m.Tensors, Metadata: maps.Clone(m.Metadata)}
	delete(bare.Metadata, layout.ContributorsKey)
	return bare
}
