package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"lukechampine.com/blake3"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
)

// Kind is a kind of blob. It is also the ending of its file's name.
type Kind string

// The kinds of blob.
const (
	Manifest Kind = ".manifest"
	Spec     Kind = ".spec"
	Model    Kind = ".safetensors"
)

// Blob names a file by the hash of its content.
type Blob struct {
	Kind Kind       `cbor:"1,keyasint"`
	Hash codec.Hash `cbor:"2,keyasint"`
}

func (b Blob) name() string { return b.Hash.String() + string(b.Kind) }

// ErrDamaged means that a blob's content does not have its hash.
var ErrDamaged = errors.New("its content does not match its hash")

// WriteError is a failure of the folder itself, such as a full disk.
type WriteError struct{ error }

func (e WriteError) Unwrap() error { return e.error }

func (s *Store) writeError(name string, err error) error {
	return WriteError{disk.Explain(s.folder.Path(name), err)}
}

// Lease keeps blobs from being deleted while they are written, read or sent.
type Lease struct {
	store *Store
	blobs []Blob // guarded by store.mu
}

// Lease returns a lease that holds nothing yet.
func (s *Store) Lease() *Lease { return &Lease{store: s} }

// Hold reports whether b is stored, and keeps it so.
func (l *Lease) Hold(b Blob) bool {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.blobs[b]; !ok {
		return false
	}
	l.hold(b)
	return true
}

// HoldRound returns a lease on the checkpoint of m, which may be nil.
func (s *Store) HoldRound(m *round.Manifest) *Lease {
	lease := s.Lease()
	for _, b := range s.checkpoint(m) {
		lease.Hold(b)
	}
	return lease
}

func (l *Lease) hold(b Blob) {
	if !slices.Contains(l.blobs, b) {
		l.blobs = append(l.blobs, b)
		l.store.leased[b]++
	}
}

// Release lets go of all that the lease holds. A nil lease holds nothing.
func (l *Lease) Release() {
	if l == nil {
		return
	}
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range l.blobs {
		if s.leased[b]--; s.leased[b] == 0 {
			delete(s.leased, b)
		}
	}
	l.blobs, s.untidy = nil, s.untidy || len(l.blobs) > 0
}

// Put stores what fill writes, and holds it. If fill fails, nothing is stored.
// progress, if not nil, is told of each piece written.
func (l *Lease) Put(kind Kind, progress func(int), fill func(io.Writer) error) (Blob, error) {
	s := l.store
	draft, err := s.create(kind)
	if err != nil {
		return Blob{}, s.writeError("", err)
	}
	defer draft.Discard()
	w := &hashingWriter{store: s, file: io.NewOffsetWriter(draft, 0), hash: blake3.New(32, nil), progress: progress}
	if err := fill(w); err != nil {
		return Blob{}, err
	}
	return l.commit(draft, Blob{kind, codec.Hash(w.hash.Sum(nil))})
}

func (l *Lease) commit(draft Draft, b Blob) (Blob, error) {
	s := l.store
	s.renaming.RLock()
	defer s.renaming.RUnlock()
	// A file that may be on stable storage is never replaced by one that is not.
	if l.Hold(b) {
		return b, nil
	}
	if err := draft.Commit(b.name()); err != nil {
		return Blob{}, s.writeError(b.name(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blobs[b] = &file{}
	s.tellArrived()
	l.hold(b)
	return b, nil
}

// PutBytes is Put for a blob that is in memory. It writes none that is stored.
func (l *Lease) PutBytes(kind Kind, data []byte) (Blob, error) {
	if b := (Blob{kind, codec.Sum(data)}); l.Hold(b) {
		return b, nil
	}
	return l.Put(kind, nil, writing(data))
}

type hashingWriter struct {
	store    *Store
	file     io.Writer
	hash     *blake3.Hasher // or nil
	progress func(int)
}

// Write works in pieces, so that each is hashed while it is in the cache.
func (w *hashingWriter) Write(p []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(p, 1<<20) {
		if _, err := w.file.Write(piece); err != nil {
			return written, w.store.writeError("", err)
		}
		if w.hash != nil {
			_, _ = w.hash.Write(piece)
		}
		if written += len(piece); w.progress != nil {
			w.progress(len(piece))
		}
	}
	return written, nil
}

// Open returns a blob and its size, unchecked.
func (s *Store) Open(b Blob) (io.ReadCloser, int64, error) {
	s.mu.Lock()
	_, ok := s.blobs[b]
	s.mu.Unlock()
	if !ok {
		return nil, 0, fmt.Errorf("%.80q: %w", b.name(), fs.ErrNotExist)
	}
	return s.folder.Open(b.name())
}

// Path returns the name of a blob's file, or "" if the store is not on disk.
func (s *Store) Path(b Blob) string {
	if dir, onDisk := s.folder.(Dir); onDisk {
		return dir.Path(b.name())
	}
	return ""
}

// Read passes a blob to use, and then checks its hash.
func (s *Store) Read(b Blob, use func(io.Reader) error) error {
	r, _, err := s.Open(b)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := Verify(r, b.Hash, use); err != nil {
		return fmt.Errorf("%s: %w", s.folder.Path(b.name()), err)
	}
	return nil
}

// ReadBytes is Read into memory.
func (s *Store) ReadBytes(b Blob) (data []byte, err error) {
	err = s.Read(b, func(r io.Reader) error {
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

// Verify passes r to use, which reads all of it, and then checks its hash.
func Verify(r io.Reader, want codec.Hash, use func(io.Reader) error) error {
	h := blake3.New(32, nil)
	if err := use(io.TeeReader(r, h)); err != nil {
		return err
	}
	if codec.Hash(h.Sum(nil)) != want {
		return ErrDamaged
	}
	return nil
}
