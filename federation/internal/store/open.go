package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

const maxState = 16 << 20

// Found is what a folder held, once anything damaged is set aside.
type Found struct {
	State
	Head, Accepted *round.Manifest
}

// Open reads a job's folder, and checks its checkpoint against its hashes. Where
// that is damaged it falls back to the newest whole one, and tells warn. It
// changes nothing in a folder that a later version wrote, and returns an error.
func Open(folder Folder, warn func(error)) (*Store, Found, error) {
	s := newStore(folder, warn)
	var found Found
	stateErr := s.readState(&found.State)
	if stateErr == nil && found.Version != stateVersion {
		return nil, Found{}, fmt.Errorf("%s has format %d and this p2pnode reads format %d; upgrade it", folder.Path(stateName), found.Version, stateVersion)
	}
	if stateErr != nil && !lost(stateErr) {
		return nil, Found{}, stateErr
	}
	names, err := folder.List()
	if err != nil {
		return nil, Found{}, err
	}
	for _, name := range names {
		kind := Kind(path.Ext(name))
		if hash := codec.ParseHash(strings.TrimSuffix(name, string(kind))); !hash.IsZero() && slices.Contains([]Kind{Manifest, Spec, Model}, kind) {
			s.blobs[Blob{kind, hash}] = true
		} else if kind == draftSuffix {
			_ = folder.Remove(name)
		}
	}

	saved := &found.Saved
	var headErr, acceptedErr error
	found.Head, headErr = s.whole(saved.Head)
	found.Accepted, acceptedErr = s.whole(saved.Vote.Value)
	// A file that cannot be read just now, or is of a later format, is not damaged.
	for _, err := range []error{headErr, acceptedErr} {
		if err != nil && !lost(err) {
			return nil, Found{}, err
		}
	}
	switch {
	case stateErr != nil || headErr != nil:
		s.fallBack(&found, errors.Join(stateErr, headErr))
	case acceptedErr != nil:
		warn(fmt.Errorf("a checkpoint that was not yet committed is damaged, and is dropped: %w", acceptedErr))
		saved.Vote, saved.Forgot = round.Vote{Promised: saved.Vote.Promised}, max(saved.Forgot, found.Head.Ref().Round+2)
	}
	s.advance(found.Head, found.Accepted)
	s.durable = s.current
	s.start()
	return s, found, nil
}

func lost(err error) bool { return errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) }

func (s *Store) readState(state *State) error {
	r, _, err := s.folder.Open(stateName)
	if err != nil {
		return err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxState))
	if err != nil {
		return err
	}
	end := len(data) - len(codec.Hash{})
	if end < 0 || codec.Sum(data[:end]) != codec.Hash(data[end:]) {
		return fmt.Errorf("%s: %w", s.folder.Path(stateName), ErrDamaged)
	}
	// A later format may give the other fields other types.
	var head struct {
		Version int `cbor:"1,keyasint"`
	}
	if err := codec.Unmarshal(data[:end], &head); err != nil || head.Version != stateVersion {
		state.Version = head.Version
		return err
	}
	return codec.Unmarshal(data[:end], state)
}

// whole returns a manifest if all of its checkpoint matches its hashes. It
// removes a blob that does not, so that a good copy can take its place.
func (s *Store) whole(id codec.Hash) (*round.Manifest, error) {
	if id.IsZero() {
		return nil, nil
	}
	if err := s.check(Blob{Manifest, id}); err != nil {
		return nil, err
	}
	m, err := s.Manifest(id)
	if err != nil {
		return nil, err
	}
	for _, b := range s.Checkpoint(m) {
		if err := s.check(b); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (s *Store) check(b Blob) error {
	err := s.Read(b, func(r io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, 1<<20))
		return err
	})
	if errors.Is(err, ErrDamaged) {
		delete(s.blobs, b)
		_ = s.folder.Remove(b.name())
	}
	return err
}

// fallBack takes the newest whole checkpoint that is known to be committed, and
// notes that votes in all later rounds on record are lost.
func (s *Store) fallBack(found *Found, cause error) {
	var manifests []*round.Manifest
	committed := map[codec.Hash]bool{found.Saved.Parent: true}
	for b := range s.blobs {
		if s.check(b) != nil || b.Kind != Manifest {
			continue
		}
		if m, err := s.Manifest(b.Hash); err == nil {
			// A round is proposed only on top of one that is committed.
			manifests, committed[m.Parent] = append(manifests, m), true
		}
	}
	slices.SortFunc(manifests, func(a, b *round.Manifest) int { return b.Round - a.Round })
	saved := &found.Saved
	lostHead := !saved.Head.IsZero()
	found.Head, found.Accepted, saved.Head, saved.Vote = nil, nil, codec.Hash{}, round.Vote{}
	if len(manifests) == 0 && !lostHead {
		return
	}
	for _, m := range manifests {
		found.Job = m.Job
		// Its own successor may be the manifest that is lost.
		saved.Forgot = max(saved.Forgot, m.Round+3)
		if found.Head == nil && committed[m.ID()] {
			found.Head, _ = s.whole(m.ID())
		}
	}
	if saved.Head = found.Head.ID(); found.Head == nil {
		s.salvage = slices.Collect(maps.Keys(s.blobs))
		s.warn(fmt.Errorf("the checkpoint is damaged and no earlier one is whole, so the model must come from a peer: %w", cause))
		return
	}
	s.warn(fmt.Errorf("the checkpoint is damaged, so this peer goes back to round %d and fetches a newer one if a peer has it: %w", found.Head.Round, cause))
}
