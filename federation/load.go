package federation

import (
	"fmt"
	"io"
	"maps"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

// hold keeps a round's checkpoint from being deleted.
func (e *engine) hold(m *round.Manifest) *store.Lease {
	lease := e.store.Lease()
	for _, b := range e.store.Checkpoint(m) {
		lease.Hold(b)
	}
	return lease
}

// frozen keeps a job's frozen tensors, which every round's model shares.
type frozen struct {
	hash  round.Hash
	model *weights.Model
}

// load returns a round's model, or nil if it has none. data, if not nil, is its
// data already in memory.
func (e *engine) load(m *round.Manifest, data []byte, cache *frozen) (*weights.Model, error) {
	sp, err := e.store.Spec(m.Spec)
	if err != nil {
		return nil, err
	}
	var model *weights.Model
	if data != nil {
		model = sp.Model(data)
	} else if model, err = e.read(m.Model); model == nil {
		return nil, err
	}
	if cache.hash != sp.Frozen {
		fixed, err := e.read(sp.Frozen)
		if err != nil {
			return nil, err
		}
		*cache = frozen{sp.Frozen, fixed}
	}
	if cache.model != nil {
		maps.Copy(model.Tensors, cache.model.Tensors)
	}
	return model, nil
}

// read returns a stored model, or nil for the zero hash.
func (e *engine) read(hash round.Hash) (model *weights.Model, err error) {
	if hash.IsZero() {
		return nil, nil
	}
	err = e.store.Read(store.Blob{Kind: store.Model, Hash: hash}, func(r io.Reader) error {
		model, err = weights.Read(r)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w; restart the peer, which replaces a damaged checkpoint", err)
	}
	return model, nil
}

// fetchModel is load from a holder, and stores nothing.
func fetchModel(s *fetch.Session, m *round.Manifest) (*weights.Model, error) {
	if m.Model.IsZero() {
		return nil, nil
	}
	sp, err := readSpec(s, m.Spec)
	if err != nil {
		return nil, err
	}
	model := &weights.Model{Tensors: map[string]weights.Tensor{}}
	for _, hash := range []round.Hash{sp.Frozen, m.Model} {
		if hash.IsZero() {
			continue
		}
		err := s.Read(store.Blob{Kind: store.Model, Hash: hash}, layout.MaxBytes, func(r io.Reader, _ int64) error {
			part, err := weights.Read(r)
			if err == nil {
				maps.Copy(model.Tensors, part.Tensors)
				model.Metadata = part.Metadata
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return model, nil
}
