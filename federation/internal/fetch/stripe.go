package fetch

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/federation/internal/store"
)

const (
	// MaxHelpers bounds Request.Helpers.
	MaxHelpers = 3
	// piece is what is asked of one holder at a time. It takes longer than a round trip.
	piece = 4 << 20
	// worthStriping is the size of a model that is.
	worthStriping = 4 * piece
)

// stripe is a model that comes in pieces from several holders, each as fast as it can.
type stripe struct {
	blob  store.Blob
	size  int64
	file  *store.Assembly
	next  atomic.Int64
	taken []atomic.Bool
}

// errMixed means that one of the holders has sent something wrong.
var errMixed = errors.New("the pieces do not have the model's hash")

// copyStriped is Copy with the session's helpers. It relies on none of them.
func (s *session) copyStriped(b store.Blob, limit int64, lease *store.Lease, stored func(int)) error {
	buf := make([]byte, piece)
	first, size, err := s.readPiece(b, 0, limit, buf)
	if err != nil {
		return err
	}
	pieces := (size + piece - 1) / piece
	st := &stripe{blob: b, size: size, file: lease.Assemble(nil, int(size), nil, stored), taken: make([]atomic.Bool, pieces)}
	st.put(0, first)

	ctx, cancel := context.WithCancel(s.ctx)
	var helping sync.WaitGroup
	for _, helper := range s.helpers {
		helping.Go(func() { _ = helper(ctx, func(h *session) error { return st.share(h, make([]byte, piece)) }) })
	}
	err = st.share(s, buf)
	for i := range pieces { // those of helpers that are slow, or have failed
		if err == nil {
			err = st.get(s, i, buf)
		}
	}
	cancel()
	helping.Wait()
	if err != nil {
		st.file.Drop()
		return err
	}
	got, err := st.file.Finish()
	if err == nil && got != b {
		return errMixed
	}
	return err
}

// share gets pieces that nobody else has asked for, until there are none.
func (st *stripe) share(s *session, buf []byte) error {
	for i := st.next.Add(1); i < int64(len(st.taken)); i = st.next.Add(1) {
		if err := st.get(s, i, buf); err != nil {
			return err
		}
	}
	return nil
}

func (st *stripe) get(s *session, i int64, buf []byte) error {
	if st.taken[i].Load() {
		return nil
	}
	data, size, err := s.readPiece(st.blob, i*piece, st.size, buf)
	if err == nil && size != st.size {
		return errMixed
	} else if err == nil {
		st.put(i, data)
	}
	return err
}

func (st *stripe) put(i int64, data []byte) {
	if !st.taken[i].Swap(true) {
		st.file.Filled(int(i*piece), data)
	}
}

// readPiece returns the piece of a blob from a byte on, and the blob's size.
func (s *session) readPiece(b store.Blob, from, limit int64, buf []byte) ([]byte, int64, error) {
	answer, err := s.ask(wanted{b, from, piece})
	if err != nil {
		return nil, 0, err
	}
	if answer.Whole <= from || answer.Whole > limit || answer.Size != min(piece, answer.Whole-from) {
		return nil, 0, errors.New("the holder offers another piece than was asked for")
	}
	_, err = io.ReadFull(s.stream, buf[:answer.Size])
	return buf[:answer.Size], answer.Whole, err
}
