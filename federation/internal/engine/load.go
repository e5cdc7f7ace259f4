package engine

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// Everything in this file reads the disk, and so is work for the background.

// frozen is a job's frozen tensors, which every round's model shares.
type frozen struct {
	hash  round.Hash
	model *weights.Model
}

func (f frozen) addTo(m *weights.Model) *weights.Model {
	if f.model != nil {
		maps.Copy(m.Tensors, f.model.Tensors)
	}
	return m
}

// loading brings a round's model into memory.
type loading struct {
	round *round.Manifest
	spec  *spec.Spec
	// lease holds the round until load returns.
	lease *store.Lease
	// data is the model's, and frozen the job's, if they are in memory already.
	data   []byte
	frozen frozen
	// model is the result, which is nil if the round has none.
	model *weights.Model
}

func (l *loading) load(st *store.Store) (err error) {
	defer l.lease.Release()
	if l.data != nil {
		l.model = l.spec.Model(l.data)
	} else if l.model, err = readModel(st, l.round.Model); l.model == nil {
		return err
	}
	if l.frozen.hash != l.spec.Frozen {
		fixed, err := readModel(st, l.spec.Frozen)
		if err != nil {
			return err
		}
		l.frozen = frozen{l.spec.Frozen, fixed}
	}
	l.frozen.addTo(l.model)
	return nil
}

// headModel reads the newest model that is saved, less its frozen tensors.
func headModel(st *store.Store) func() (*weights.Model, error) {
	return func() (*weights.Model, error) {
		head := st.History().Head()
		defer st.HoldRound(head).Release()
		return readModel(st, head.Model)
	}
}

// readModel returns a stored model, or nil for the zero hash.
func readModel(st *store.Store, hash round.Hash) (model *weights.Model, err error) {
	if hash.IsZero() {
		return nil, nil
	}
	err = readBlob(st, hash, func(r io.Reader) error {
		model, err = weights.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return model, nil
}

// readData fills data from a stored model. For the zero hash it fills it with zeros.
func readData(st *store.Store, sp *spec.Spec, hash round.Hash, data []byte, progress func(int)) error {
	return readAfter(st, hash, len(sp.Header), data, progress)
}

// loadAfter is readAfter into memory of its own.
func loadAfter(st *store.Store, hash round.Hash, header, size int, progress func(int)) ([]byte, error) {
	data, err := heap.Take(size)
	if err != nil {
		return nil, err
	}
	return data, readAfter(st, hash, header, data, progress)
}

// readAfter is readData for a file whose header has the given size.
func readAfter(st *store.Store, hash round.Hash, header int, data []byte, progress func(int)) error {
	return readBlob(st, hash, func(r io.Reader) error {
		if r == nil {
			clear(data)
			return nil
		}
		if _, err := io.CopyN(io.Discard, r, int64(header)); err != nil {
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
func readBlob(st *store.Store, hash round.Hash, use func(io.Reader) error) error {
	if hash.IsZero() {
		return use(nil)
	}
	err := st.Read(store.Blob{Kind: store.Model, Hash: hash}, use)
	if _, unstorable := errors.AsType[store.WriteError](err); err == nil || unstorable || errors.Is(err, spec.ErrNaN) {
		return err
	}
	return fmt.Errorf("%w; restart the peer, which replaces a damaged checkpoint", err)
}
