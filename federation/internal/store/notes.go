package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// The file of notes has what a trainer has said of rounds after they were committed. No
// vote rests on it, so it is apart from Save. It is on stable storage when it is replaced.
const (
	notesName    = "notes"
	notesVersion = 1
)

// MaxKept bounds the rounds that are kept.
const MaxKept = 256

// Scores has, by the manifest's ID, how each round's model was evaluated. It is shared, so
// nobody changes it.
type Scores map[codec.Hash]map[string]float64

type notes struct {
	Version int          `cbor:"1,keyasint"`
	Kept    []codec.Hash `cbor:"2,keyasint,omitempty"`
	Scores  Scores       `cbor:"3,keyasint,omitempty"`
}

// Kept lists the rounds that stay whatever the head, in the order in which they were kept.
// Nobody changes it.
func (s *Store) Kept() []*round.Manifest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept
}

// Scores returns all evaluations.
func (s *Store) Scores() Scores {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scores
}

// modelOf lists the blobs that it takes to read a round's model.
func (s *Store) modelOf(m *round.Manifest) []Blob {
	return slices.DeleteFunc(s.checkpoint(m), func(b Blob) bool { return b == Blob{Model, m.State} })
}

// HoldModel returns a lease on a round's model, or nil if that is not stored.
func (s *Store) HoldModel(m *round.Manifest) *Lease {
	lease := s.Lease()
	if m == nil || m.Model.IsZero() || slices.ContainsFunc(s.modelOf(m), func(b Blob) bool { return !lease.Hold(b) }) {
		lease.Release()
		return nil
	}
	return lease
}

// HoldAt finds a round of the saved history whose model is stored, and holds that.
func (s *Store) HoldAt(at int) (*round.Manifest, *Lease) {
	history := s.History()
	for _, m := range append([]*round.Manifest{history.At(at)}, s.Kept()...) {
		if m == nil || m.Round != at || history == nil || history.Drops(m) {
			continue
		}
		if lease := s.HoldModel(m); lease != nil {
			return m, lease
		}
	}
	return nil, nil
}

// Keep puts a round whose model the caller holds on stable storage for good. With only,
// the rounds that were kept before are kept no more.
func (s *Store) Keep(m *round.Manifest, only bool) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	kept := append(slices.DeleteFunc(slices.Clone(s.Kept()), func(other *round.Manifest) bool { return only || other.ID() == m.ID() }), m)
	if len(kept) > MaxKept {
		return fmt.Errorf("%d rounds are kept, which is the limit; keep only this one", MaxKept)
	}
	for _, b := range s.modelOf(m) {
		if err := s.syncBlob(b); err != nil {
			return s.writeError(b.name(), err)
		}
	}
	return s.writeNotes(kept, s.Scores())
}

// Score adds to a round's evaluation. It forgets those of rounds that are in the history
// no more, and not kept.
func (s *Store) Score(id codec.Hash, values map[string]float64) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	old, kept, scores := s.Scores(), s.Kept(), Scores{}
	for _, m := range slices.Concat(s.History(), kept) {
		if values := old[m.ID()]; values != nil {
			scores[m.ID()] = values
		}
	}
	merged := maps.Clone(values)
	for _, name := range slices.Sorted(maps.Keys(old[id])) {
		if _, replaced := merged[name]; !replaced && len(merged) < round.MaxMetrics {
			merged[name] = old[id][name]
		}
	}
	scores[id] = merged
	return s.writeNotes(kept, scores)
}

func (s *Store) writeNotes(kept []*round.Manifest, scores Scores) error {
	n := notes{Version: notesVersion, Scores: scores}
	for _, m := range kept {
		n.Kept = append(n.Kept, m.ID())
	}
	// Until the file is known to be replaced, either list may be the one that lasts.
	s.setNotes(s.Kept(), s.Scores(), kept)
	err := s.syncNames()
	if err == nil {
		err = s.replace(notesName, writing(sealed(n)))
	}
	if err == nil {
		err = s.syncNames()
	}
	if err != nil {
		return s.writeError(notesName, err)
	}
	s.setNotes(kept, scores, nil)
	return nil
}

func (s *Store) setNotes(kept []*round.Manifest, scores Scores, perhaps []*round.Manifest) {
	var blobs []Blob
	for _, m := range slices.Concat(kept, perhaps) {
		blobs = append(blobs, s.modelOf(m)...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept, s.scores, s.keptBlobs, s.untidy = kept, scores, blobs, true
}

func (s *Store) readNotes() (n notes, err error) {
	data, err := s.readFile(notesName, maxState)
	if err == nil {
		err = s.unseal(notesName, data, notesVersion, &n)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return n, err
}

// findKept takes up the notes. If they are damaged, it keeps each round that has its model.
func (s *opening) findKept(n notes, damage error, history round.History) {
	if damage != nil {
		s.warn(fmt.Errorf("the list of kept rounds is damaged, so every round that is stored is kept, and evaluations are lost: %w", damage))
		for _, m := range history {
			if s.blobs[Blob{Model, m.Model}] != nil {
				n.Kept = append(n.Kept, m.ID())
			}
		}
	}
	var kept []*round.Manifest
	for _, id := range n.Kept {
		m, _ := s.Manifest(id)
		lease := s.HoldModel(m)
		if lease.Release(); lease == nil {
			s.warn(errors.New("a round that was kept is damaged, so it must come from another trainer that has kept it"))
			continue
		}
		kept = append(kept, m)
	}
	s.setNotes(kept, n.Scores, nil)
}
