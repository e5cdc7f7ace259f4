package federation

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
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

// handed is the round that this peer's trainer was last given. An asynchronous
// job needs its model until the update that was trained from it has counted.
type handed struct {
	round *round.Manifest
	lease *store.Lease
	// before is set until round is known to have arrived.
	before *unconfirmed
}

func (e *engine) hand(m *round.Manifest, keep bool) {
	if before := e.handed.before; before != nil {
		before.handed.lease.Release()
	}
	e.handed.lease.Release()
	if e.handed = (handed{round: m}); keep {
		e.handed.lease = e.store.Lease()
		e.handed.lease.Hold(store.Blob{Kind: store.Model, Hash: m.Model})
	}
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
	err = e.readBlob(hash, func(r io.Reader) error {
		model, err = weights.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return model, nil
}

// headModel reads the newest model that this peer stores, less its frozen tensors.
func (e *engine) headModel() (*weights.Model, error) {
	e.lock.Lock()
	head := e.machine.Head()
	lease := e.hold(head)
	e.lock.Unlock()
	defer lease.Release()
	return e.read(head.Model)
}

// readData fills data from a stored model. For the zero hash it fills it with zeros.
func (e *engine) readData(sp *spec.Spec, hash round.Hash, data []byte, progress func(int)) error {
	return e.readBlob(hash, func(r io.Reader) error {
		if r == nil {
			clear(data)
			return nil
		}
		if _, err := io.CopyN(io.Discard, r, int64(len(sp.Header))); err != nil {
			return err
		}
		for piece := range slices.Chunk(data, 1<<20) {
			if _, err := io.ReadFull(r, piece); err != nil {
				return err
			}
			if progress != nil {
				progress(len(piece))
			}
		}
		return nil
	})
}

// readBlob passes use a stored model's file, or nil for the zero hash.
func (e *engine) readBlob(hash round.Hash, use func(io.Reader) error) error {
	if hash.IsZero() {
		return use(nil)
	}
	err := e.store.Read(store.Blob{Kind: store.Model, Hash: hash}, use)
	if _, unstorable := errors.AsType[store.WriteError](err); err == nil || unstorable || errors.Is(err, spec.ErrNaN) {
		return err
	}
	return fmt.Errorf("%w; restart the peer, which replaces a damaged checkpoint", err)
}

// fetchModel is load from a holder, and stores nothing.
func fetchModel(s *fetch.Session, m *round.Manifest, t *transfer) (*weights.Model, error) {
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
		err := s.Read(store.Blob{Kind: store.Model, Hash: hash}, layout.MaxBytes, func(r io.Reader, size int64) error {
			t.total.Store(t.fetched.Load() + size)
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
