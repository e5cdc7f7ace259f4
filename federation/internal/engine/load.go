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
	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// Everything in this file reads the disk, and so is work for the background.

// frozen is a job's frozen tensors, which every round's model shares.
type frozen struct {
	hash  round.Hash
	model *weights.Model
	// block is a file's only if all the trainer's calls have a loan.
	block heap.Block
}

func (f frozen) addTo(m *weights.Model, loan *heap.Loan) *weights.Model {
	if f.model != nil {
		loan.Hold(f.block)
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
	loan   *heap.Loan
	// model is the result, which is nil if the round has none.
	model *weights.Model
}

func (l *loading) load(st *store.Store) (err error) {
	defer l.lease.Release()
	if l.data != nil {
		l.model = l.spec.Model(l.data)
	} else {
		var block heap.Block
		if l.model, block, err = readModel(st, l.round.Model, l.loan != nil); l.model == nil {
			return err
		}
		l.loan.Hold(block)
	}
	if l.frozen.hash != l.spec.Frozen {
		fixed, block, err := readModel(st, l.spec.Frozen, l.loan != nil)
		if err != nil {
			return err
		}
		l.frozen = frozen{l.spec.Frozen, fixed, block}
	}
	l.frozen.addTo(l.model, l.loan)
	return nil
}

// headModel reads the newest model that is saved, less its frozen tensors. That is valid
// for as long as the function can be reached.
func headModel(st *store.Store) func() (*weights.Model, error) {
	block := new(heap.Block)
	return func() (model *weights.Model, err error) {
		head := st.History().Head()
		defer st.HoldRound(head).Release()
		model, *block, err = readModel(st, head.Model, true)
		return model, err
	}
}

// readModel returns a stored model, or nil for the zero hash. With spill it may lie in block.
func readModel(st *store.Store, hash round.Hash, spill bool) (model *weights.Model, block heap.Block, err error) {
	if hash.IsZero() {
		return nil, block, nil
	}
	file := &heap.Reader{Size: -1, Spill: spill}
	err = readBlob(st, hash, func(r io.Reader) error {
		file.Reader = r
		model, err = weights.Read(file)
		return err
	})
	if err != nil {
		return nil, block, err
	}
	return model, file.Block, nil
}

// verify checks a stored model against its hash.
func verify(st *store.Store, hash round.Hash) error {
	return readBlob(st, hash, func(r io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, 256<<10))
		return err
	})
}

// loadAfter is readAfter into memory of its own.
func loadAfter(st *store.Store, hash round.Hash, header, size int, progress func(int)) (heap.Block, error) {
	block, err := heap.Place(size)
	if err == nil {
		err = readAfter(st, hash, header, block.Data, progress)
	}
	return block, err
}

// readAfter fills data from a stored model whose header has the given size. For the zero
// hash it fills it with zeros.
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
	if _, unstorable := errors.AsType[store.WriteError](err); err == nil || unstorable || errors.Is(err, spec.ErrNaN) || errno.DiskFull(err) {
		return err
	}
	return fmt.Errorf("%w; restart the peer, which replaces a damaged checkpoint", err)
}
