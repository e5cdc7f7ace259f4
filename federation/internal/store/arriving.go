package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
)

// arrival is a blob that is being written in order, and can be read as far as it has got.
type arrival struct {
	store *Store
	blob  Blob
	size  int64

	mu      sync.Mutex
	draft   io.ReaderAt
	written int64
	ended   bool
	// changed is closed and replaced with each change.
	changed chan struct{}
}

func (a *arrival) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	close(a.changed)
	a.changed = make(chan struct{})
}

// Receive is Put for a blob whose hash is known, and which fill checks. That begins by giving
// its size. Until it returns, Await gives what has been written.
func (l *Lease) Receive(b Blob, progress func(int), fill func(begin func(size int64) io.Writer) error) error {
	s := l.store
	draft, err := s.create(b.Kind)
	if err != nil {
		return s.writeError("", err)
	}
	defer draft.Discard()
	a := &arrival{store: s, blob: b, changed: make(chan struct{})}
	defer a.update(func() { a.ended = true })
	defer s.setArriving(b, a, nil)
	err = fill(func(size int64) io.Writer {
		if a.draft, _ = draft.(io.ReaderAt); a.draft != nil {
			a.size = size
			s.setArriving(b, nil, a)
		}
		return &hashingWriter{store: s, file: io.NewOffsetWriter(draft, 0), progress: func(n int) {
			a.update(func() { a.written += int64(n) })
			progress(n)
		}}
	})
	if err != nil {
		return err
	}
	_, err = l.commit(draft, b)
	return err
}

func (s *Store) setArriving(b Blob, from, to *arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.arriving[b] != from {
		return
	}
	if s.arriving[b] = to; to == nil {
		delete(s.arriving, b)
	}
	s.tellArrived()
}

// tellArrived needs mu.
func (s *Store) tellArrived() {
	close(s.arrived)
	s.arrived = make(chan struct{})
}

// Await is Open for a blob that may be on its way. It waits for that to begin until start
// ends, and its reader waits for more until ctx does.
func (l *Lease) Await(ctx, start context.Context, b Blob) (io.ReadCloser, int64, error) {
	s := l.store
	for _, onDisk := s.folder.(Dir); ; {
		s.mu.Lock()
		a, arrived := s.arriving[b], s.arrived
		s.mu.Unlock()
		if l.Hold(b) || !onDisk {
			return s.Open(b)
		}
		if a != nil {
			return &follower{arrival: a, ctx: ctx, lease: l}, a.size, nil
		}
		select {
		case <-arrived:
		case <-start.Done():
			return nil, 0, fs.ErrNotExist
		}
	}
}

// follower reads an arrival, and the rest from its file once that is stored.
type follower struct {
	*arrival
	ctx    context.Context
	lease  *Lease
	at     int64
	stored io.ReadCloser
}

func (f *follower) Read(p []byte) (int, error) {
	for f.stored == nil {
		f.mu.Lock()
		written, ended, changed := f.written, f.ended, f.changed
		f.mu.Unlock()
		switch {
		case f.at == f.size:
			return 0, io.EOF
		case ended:
			if err := f.reopen(); err != nil {
				return 0, err
			}
			continue
		case f.at < written:
			// This fails if the draft has just been closed, and the end then follows.
			if n, _ := f.draft.ReadAt(p[:min(int64(len(p)), written-f.at)], f.at); n > 0 {
				f.at += int64(n)
				return n, nil
			}
		}
		select {
		case <-changed:
		case <-f.ctx.Done():
			return 0, f.ctx.Err()
		}
	}
	return f.stored.Read(p)
}

func (f *follower) reopen() (err error) {
	if !f.lease.Hold(f.blob) {
		return errors.New("the blob has not arrived here")
	}
	if f.stored, _, err = f.store.Open(f.blob); err == nil {
		err = Skip(f.stored, f.at)
	}
	return err
}

func (f *follower) Close() error {
	if f.stored == nil {
		return nil
	}
	return f.stored.Close()
}

// Skip passes over the first bytes of a blob that has just been opened.
func Skip(r io.Reader, n int64) (err error) {
	if s, ok := r.(io.Seeker); ok {
		_, err = s.Seek(n, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, r, n)
	}
	return err
}
