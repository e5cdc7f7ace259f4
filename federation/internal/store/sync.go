package store

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// file is what is known of a stored blob.
type file struct {
	// synced says that it is on stable storage.
	synced bool
	// failed says that a sync of it has failed. The system may then have dropped the
	// pages, so that the next one would succeed with nothing written.
	failed bool
}

// Due reports whether Sync and Tidy have something to do.
func (s *Store) Due() (sync, tidy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unsynced, s.untidy
}

// Sync puts all that the last Save needs on stable storage. Only if it succeeds does
// the checkpoint of the Sync before become obsolete. Calls must not overlap.
func (s *Store) Sync() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	lease := s.Lease()
	defer lease.Release()
	s.mu.Lock()
	if !s.unsynced {
		s.mu.Unlock()
		return nil
	}
	current, head, reached := s.current, s.history.Head().ID(), s.history.Head().Ref().Round
	s.unsynced, s.syncing = false, head
	var due []Blob
	for _, b := range slices.Concat(current, s.manifests()) {
		if f := s.blobs[b]; f != nil && !f.synced && !slices.Contains(due, b) {
			due = append(due, b)
		}
	}
	for _, b := range slices.Concat(current, due) {
		lease.hold(b)
	}
	s.mu.Unlock()

	err := s.syncAll(due)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.unsynced = true
		return err
	}
	if head == s.found {
		current = slices.Concat(current, s.durable)
		slices.SortFunc(current, compare)
		current = slices.Compact(current)
	} else {
		s.synced = []codec.Hash{head}
		if reached > s.pledgedAfter {
			s.pledged, s.untidy = nil, s.untidy || s.pledged != nil
		}
	}
	s.durable = current
	return nil
}

// pledgeBlobs puts the checkpoints of r's head and vote on stable storage, and keeps them.
func (s *Store) pledgeBlobs(r round.Record) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	blobs := s.rests(r)
	s.mu.Lock()
	// Those of the last pledge stay too, as writing the next may fail.
	s.pledged = slices.Concat(s.pledged, blobs)
	s.pledgedAfter = r.History.Head().Ref().Round
	due := slices.DeleteFunc(slices.Clone(blobs), func(b Blob) bool { return s.blobs[b] == nil || s.blobs[b].synced })
	s.mu.Unlock()
	for _, b := range due {
		if err := s.syncBlob(b); err != nil {
			return err
		}
	}
	return s.syncNames()
}

// keepPledged lets go of all that earlier pledges have named, once r's is written.
func (s *Store) keepPledged(r round.Record) {
	blobs := s.rests(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pledged = blobs
}

func (s *Store) manifests() []Blob {
	blobs := make([]Blob, len(s.history))
	for i, m := range s.history {
		blobs[i] = Blob{Manifest, m.ID()}
	}
	return blobs
}

func (s *Store) syncAll(blobs []Blob) error {
	for _, b := range blobs {
		if err := s.syncBlob(b); err != nil {
			return s.writeError(b.name(), err)
		}
	}
	// Should this fail, the next Save writes the file anew, and Open can do without it.
	if err := s.folder.Sync(stateName); unlessLost(err) != nil {
		return s.writeError(stateName, err)
	}
	if err := s.syncNames(); err != nil {
		return s.writeError("", err)
	}
	return nil
}

func (s *Store) syncBlob(b Blob) (err error) {
	s.mu.Lock()
	f := s.blobs[b]
	failed := f.failed
	s.mu.Unlock()
	if failed {
		err = s.replace(b.name(), func(w io.Writer) error {
			return s.Read(b, func(r io.Reader) error {
				_, err := io.Copy(w, r)
				return err
			})
		})
	} else {
		err = s.folder.Sync(b.name())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	*f = file{synced: err == nil, failed: err != nil}
	return err
}

// syncNames puts the names of the files on stable storage, and that of the folder.
func (s *Store) syncNames() error {
	if err := s.folder.Sync(""); err != nil {
		return err
	}
	s.mu.Lock()
	placed := s.placed
	s.mu.Unlock()
	if placed {
		return nil
	}
	err := s.folder.SyncParents()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.placed = err == nil
	return err
}

// Tidy deletes the blobs that nothing needs at this moment: neither the last Save,
// nor the last Sync, nor a lease.
func (s *Store) Tidy() (err error) {
	s.renaming.Lock()
	defer s.renaming.Unlock()
	s.mu.Lock()
	s.untidy = false
	unneeded := maps.Clone(s.blobs)
	for _, b := range slices.Concat(s.manifests(), s.current, s.before, s.durable, s.pledged, s.keptBlobs) {
		delete(unneeded, b)
	}
	maps.DeleteFunc(unneeded, func(b Blob, _ *file) bool { return s.leased[b] > 0 || s.unsaved })
	for b := range unneeded {
		delete(s.blobs, b)
		delete(s.specs, b.Hash)
	}
	s.mu.Unlock()
	for _, b := range slices.SortedFunc(maps.Keys(unneeded), compare) {
		if !s.keepSpare(b) {
			err = errors.Join(err, s.folder.Remove(b.name()))
		}
	}
	return err
}

func compare(a, b Blob) int {
	if a.Kind != b.Kind {
		return strings.Compare(string(a.Kind), string(b.Kind))
	}
	return slices.Compare(a.Hash[:], b.Hash[:])
}
