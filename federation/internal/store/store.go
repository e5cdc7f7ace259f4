// Package store keeps one job's checkpoints: blobs named by their hash, a state file
// that says which of them is the head, and a small record of this peer's votes.
//
// The votes are on stable storage when Save returns. Everything else has only been
// renamed into place, which outlasts a crash of the process, and is on stable storage
// after the next Sync. When to sync and to tidy is left to the engine, except
// that a large model tidies first, to be written over an obsolete one.
//
// A secure round cannot be run again, so there the blobs that a vote rests on go to
// stable storage before it does.
package store

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/codec"
)

const draftSuffix = ".tmp"

// Store is safe for concurrent use.
type Store struct {
	folder Folder
	// renaming keeps a blob from being deleted just after it is written again.
	renaming sync.RWMutex

	// Only Save uses these. state is the content of that file, less the vote.
	state []byte
	votes votesFile

	// flushing is held by whoever syncs blobs.
	flushing sync.Mutex

	// mu guards the rest, and is never held while the disk works.
	mu     sync.Mutex
	blobs  map[Blob]*file
	leased map[Blob]int
	// arrived is closed and replaced when arriving changes, or a blob is stored.
	arriving map[Blob]*arrival
	arrived  chan struct{}
	// specs has the spec of every stored manifest that the engine has been given.
	specs   map[codec.Hash]*spec.Spec
	history round.History
	// current is what the last Save needs. durable is what the last Sync that succeeded
	// has put on stable storage or, before that, whatever may be there from an earlier
	// process. No blob in either is deleted.
	current, durable []Blob
	// before is the round before the head. It is kept against damage, and not synced.
	before []Blob
	// pledged is what the votes of a secure job may name. It is on stable storage, and
	// stays until a Sync has put a later round there.
	pledged      []Blob
	pledgedAfter int // the round of the head among them
	// These are what the file of notes says. They change only under flushing too.
	kept      []*round.Manifest
	keptBlobs []Blob
	scores    Scores
	// synced names the heads that durable has, oldest first, and syncing that of the last
	// Sync that began. After a loss of power, nothing else may show them to be committed.
	synced  []codec.Hash
	syncing codec.Hash
	// found is the head that Open found. A sync of it proves nothing, since a failed
	// one of the earlier process may have dropped its pages without a trace.
	found codec.Hash
	// unsaved says that no Save has succeeded since. The next Open may then need any
	// blob to find that head again.
	unsaved bool
	// placed says that the folder's own name is on stable storage.
	placed bool
	// unsynced and untidy say that Sync and Tidy have something to do.
	unsynced, untidy bool

	spares chan string
	spared int // counts them, for their names. Only Tidy uses it
}

// New returns a store for an empty folder.
func New(folder Folder) *Store {
	return &Store{
		folder: folder, blobs: map[Blob]*file{}, leased: map[Blob]int{}, specs: map[codec.Hash]*spec.Spec{},
		spares: make(chan string, maxSpares), arriving: map[Blob]*arrival{}, arrived: make(chan struct{}),
	}
}

// Close syncs what is not yet synced, and deletes what is not needed.
func (s *Store) Close() error {
	err := errors.Join(s.Sync(), s.Tidy())
	s.dropSpares()
	return err
}

// Destroy is Close for a job that is to be forgotten. It removes every file.
func (s *Store) Destroy() error {
	names, err := s.folder.List()
	for _, name := range names {
		// NFS keeps a removed file under such a name until it has been freed.
		if !strings.HasPrefix(name, ".nfs") {
			err = errors.Join(err, s.folder.Remove(name))
		}
	}
	_ = s.folder.Remove("") // it may never have been made
	return err
}

// LoadSpec reads a stored spec, unless it is in memory.
func (s *Store) LoadSpec(hash codec.Hash) (*spec.Spec, error) {
	if sp := s.Spec(hash); sp != nil {
		return sp, nil
	}
	data, err := s.ReadBytes(Blob{Spec, hash})
	if err != nil {
		return nil, err
	}
	sp, err := spec.Decode(data)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs[hash] = sp
	return sp, nil
}

// Spec returns a spec that has been loaded and is still stored, or nil. It does not
// touch the disk.
func (s *Store) Spec(hash codec.Hash) *spec.Spec {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.specs[hash]
}

// Private returns the spec of a secure job that anything in the store may belong to, or nil.
func (s *Store) Private() *spec.Spec {
	s.mu.Lock()
	defer s.mu.Unlock()
	if head := s.history.Head(); head.Secure() {
		return s.specs[head.Spec]
	}
	for _, hash := range slices.SortedFunc(maps.Keys(s.specs), func(a, b codec.Hash) int { return bytes.Compare(a[:], b[:]) }) {
		if sp := s.specs[hash]; sp.Mode.Secure() {
			return sp
		}
	}
	return nil
}

// Manifest reads a stored manifest.
func (s *Store) Manifest(id codec.Hash) (*round.Manifest, error) {
	data, err := s.ReadBytes(Blob{Manifest, id})
	if err != nil {
		return nil, err
	}
	return round.DecodeManifest(data)
}

// checkpoint lists the blobs that make up a round whose spec is loaded.
func (s *Store) checkpoint(m *round.Manifest) []Blob {
	if m == nil {
		return nil
	}
	blobs := []Blob{{Manifest, m.ID()}, {Spec, m.Spec}, {Model, m.Model}, {Model, m.State}, {}}
	if sp := s.Spec(m.Spec); sp != nil {
		blobs[4] = Blob{Model, sp.Frozen}
	}
	return slices.DeleteFunc(blobs, func(b Blob) bool { return b.Hash.IsZero() })
}

// History is that of the last Save.
func (s *Store) History() round.History {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history
}

// Ancestry follows a manifest's parents as far as they are stored.
func (s *Store) Ancestry(head *round.Manifest) round.History {
	known := s.History()
	var chain round.History
	for m := head; m != nil && len(chain) < round.MaxHistory; {
		chain = append(chain, m)
		if parent := known.At(m.Round - 1); parent != nil && parent.ID() == m.Parent {
			m = parent
		} else if parent, err := s.Manifest(m.Parent); err == nil && parent.Round == m.Round-1 {
			m = parent
		} else {
			break
		}
	}
	slices.Reverse(chain)
	return chain.Trim()
}

// Save stores c, whose checkpoints must be stored already. It writes only what has
// changed, so a vote costs one small synced write, and a commit one rename. Calls must
// not overlap.
func (s *Store) Save(c Contents) error {
	s.mu.Lock()
	synced := append(slices.Clip(s.synced), s.syncing)
	s.mu.Unlock()
	if err := s.saveVotes(c, synced); err != nil {
		return s.writeError(votesName, err)
	}
	state := stateOf(c)
	if changed := codec.Marshal(state.lessVote()); !bytes.Equal(changed, s.state) {
		state.Synced = synced
		if err := s.write(stateName, writing(sealed(state))); err != nil {
			return s.writeError(stateName, err)
		}
		s.state = changed
	}
	s.advance(c.Record, true)
	return nil
}

func writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// write gives a name to what fill writes.
func (s *Store) write(name string, fill func(io.Writer) error) error {
	draft, err := s.folder.Create()
	if err != nil {
		return err
	}
	defer draft.Discard()
	if err := fill(io.NewOffsetWriter(draft, 0)); err != nil {
		return err
	}
	return draft.Commit(name)
}

// replace is write for a file that may be on stable storage. It keeps its name until
// the new one is there too.
func (s *Store) replace(name string, fill func(io.Writer) error) error {
	draft := name + draftSuffix
	if err := s.write(draft, fill); err != nil {
		return err
	}
	if err := s.folder.Sync(draft); err != nil {
		return errors.Join(err, s.folder.Remove(draft))
	}
	return s.folder.Rename(draft, name)
}

// rests lists the blobs that r rests on.
func (s *Store) rests(r round.Record) []Blob {
	return slices.Concat(s.checkpoint(r.History.Head()), s.checkpoint(r.Accepted))
}

// advance keeps the checkpoints of the head, of the round before and of the vote.
func (s *Store) advance(r round.Record, saved bool) {
	current, before := s.rests(r), s.checkpoint(r.History.At(r.History.Head().Ref().Round-1))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history, s.current, s.before, s.unsynced, s.untidy = r.History, current, before, true, true
	s.unsaved = !saved
}
