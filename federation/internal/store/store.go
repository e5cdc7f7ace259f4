// Package store keeps one job's checkpoints: blobs named by their hash, and a
// small state file that says which of them is the head.
//
// A write returns once the file is renamed into place, which outlasts a crash of
// the process. Syncing, which outlasts a loss of power, runs in the background,
// and the last synced checkpoint is kept until a newer one is.
package store

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/codec"
)

const (
	stateName    = "state"
	stateVersion = 1
	draftSuffix  = ".tmp"

	// MaxHistory and MaxHistoryBytes bound the manifests that are kept.
	MaxHistory      = 1000
	MaxHistoryBytes = 16 << 20
	// Rounds that follow each other closely are not all synced: after a sync the
	// disk rests for restFactor times as long, within these bounds.
	restFactor       = 20
	minRest, maxRest = time.Second, 30 * time.Second
	tidyEvery        = 200 * time.Millisecond
)

// State is the content of the state file.
type State struct {
	Version int         `cbor:"1,keyasint"`
	Job     string      `cbor:"2,keyasint"`
	Saved   round.Saved `cbor:"3,keyasint"`
	// Resident is set if the peer stays a trainer between calls, and so across restarts.
	Resident *round.Policy `cbor:"4,keyasint,omitempty"`
}

// Store is safe for concurrent use.
type Store struct {
	folder Folder
	warn   func(error)
	// renaming keeps a blob from being deleted just after it is written again.
	renaming sync.RWMutex

	mu      sync.Mutex
	blobs   map[Blob]bool // whether each is synced
	leased  map[Blob]int
	specs   map[codec.Hash]*spec.Spec
	history []*round.Manifest // oldest first, ending in the head
	// current is what the state file needs, and durable what the last synced one did.
	current, durable []Blob
	// salvage is what was whole in a damaged folder. It is kept until there is a head again.
	salvage []Blob

	spares chan string
	spared int // counts them, for their names. Only tidy uses it

	untidy, unsynced chan struct{}
	stop             chan struct{}
	background       sync.WaitGroup
}

// New returns a store for an empty folder. warn is told of errors in the background.
func New(folder Folder, warn func(error)) *Store {
	s := newStore(folder, warn)
	s.start()
	return s
}

func newStore(folder Folder, warn func(error)) *Store {
	return &Store{
		folder: folder, warn: warn,
		blobs: map[Blob]bool{}, leased: map[Blob]int{}, specs: map[codec.Hash]*spec.Spec{},
		spares: make(chan string, maxSpares),
		untidy: make(chan struct{}, 1), unsynced: make(chan struct{}, 1), stop: make(chan struct{}),
	}
}

func (s *Store) start() {
	every := func(wake chan struct{}, do func() (pause time.Duration)) {
		for {
			select {
			case <-wake:
			case <-s.stop:
				return
			}
			select {
			case <-time.After(do()):
			case <-s.stop:
				return
			}
		}
	}
	s.background.Go(func() {
		every(s.untidy, func() time.Duration {
			s.tidy()
			return tidyEvery
		})
	})
	s.background.Go(func() {
		every(s.unsynced, func() time.Duration {
			began := time.Now()
			s.sync()
			return min(max(restFactor*time.Since(began), minRest), maxRest)
		})
	})
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Close syncs what is not yet synced, and ends the background work.
func (s *Store) Close() {
	close(s.stop)
	s.background.Wait()
	if len(s.unsynced) > 0 {
		s.sync()
	}
	s.tidy()
	s.dropSpares()
}

// Destroy is Close for a job that is to be forgotten. It removes every file.
func (s *Store) Destroy() error {
	close(s.stop)
	s.background.Wait()
	names, err := s.folder.List()
	for _, name := range names {
		// NFS keeps a removed file under such a name until it has been freed.
		if !strings.HasPrefix(name, ".nfs") {
			err = errors.Join(err, s.folder.Remove(name))
		}
	}
	if dir, ok := s.folder.(Dir); ok {
		_ = dir.Remove("") // it may never have been made
	}
	return err
}

// Spec returns a stored spec.
func (s *Store) Spec(hash codec.Hash) (*spec.Spec, error) {
	s.mu.Lock()
	sp := s.specs[hash]
	s.mu.Unlock()
	if sp != nil {
		return sp, nil
	}
	data, err := s.ReadBytes(Blob{Spec, hash})
	if err != nil {
		return nil, err
	}
	if sp, err = spec.Decode(data); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs[hash] = sp
	return sp, nil
}

// Manifest returns a stored manifest.
func (s *Store) Manifest(id codec.Hash) (*round.Manifest, error) {
	data, err := s.ReadBytes(Blob{Manifest, id})
	if err != nil {
		return nil, err
	}
	return round.DecodeManifest(data)
}

// Checkpoint lists the blobs that make up a round.
func (s *Store) Checkpoint(m *round.Manifest) []Blob {
	if m == nil {
		return nil
	}
	blobs := []Blob{{Manifest, m.ID()}, {Spec, m.Spec}, {Model, m.Model}, {Model, m.State}}
	if sp, err := s.Spec(m.Spec); err == nil {
		blobs = append(blobs, Blob{Model, sp.Frozen})
	}
	return slices.DeleteFunc(blobs, func(b Blob) bool { return b.Hash.IsZero() })
}

// History returns the kept manifests, oldest first. The caller must not change it.
func (s *Store) History() []*round.Manifest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history
}

// Save writes the state file. head and accepted are the manifests that it
// names, whose checkpoints must be stored. Calls must not overlap.
func (s *Store) Save(state State, head, accepted *round.Manifest) error {
	state.Version = stateVersion
	body := codec.Marshal(state)
	sum := codec.Sum(body)
	draft, err := s.folder.Create()
	if err != nil {
		return s.writeError(stateName, err)
	}
	defer draft.Discard()
	if _, err = draft.WriteAt(append(body, sum[:]...), 0); err == nil {
		err = draft.Commit(stateName)
	}
	if err != nil {
		return s.writeError(stateName, err)
	}
	s.advance(head, accepted)
	signal(s.untidy)
	signal(s.unsynced)
	return nil
}

// advance makes head the end of the history, and keeps its checkpoint, the one
// before and the accepted one.
func (s *Store) advance(head, accepted *round.Manifest) {
	history := s.History()
	switch last := len(history) - 1; {
	case head == nil:
		history = nil
	case last >= 0 && history[last].ID() == head.ID():
	case last >= 0 && history[last].ID() == head.Parent:
		history = append(history, head)
	default:
		history = s.Ancestry(head)
	}
	size := 0
	for i, m := range slices.Backward(history) {
		if size += len(m.Encoded()); len(history)-i > MaxHistory || size > MaxHistoryBytes {
			history = history[i+1:]
			break
		}
	}
	current := slices.Concat(s.Checkpoint(head), s.Checkpoint(accepted))
	if head != nil {
		current = append(current, Blob{Model, head.Base})
		if len(history) > 1 {
			current = append(current, Blob{Model, history[len(history)-2].State})
		}
	} else {
		current = append(current, s.salvage...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history, s.current = history, current
}

// Ancestry follows parents as far as they are stored.
func (s *Store) Ancestry(head *round.Manifest) []*round.Manifest {
	known := map[codec.Hash]*round.Manifest{}
	for _, m := range s.History() {
		known[m.ID()] = m
	}
	var chain []*round.Manifest
	for m := head; m != nil && len(chain) < MaxHistory; {
		chain = append(chain, m)
		parent := m.Parent
		if m = known[parent]; m == nil {
			if stored, err := s.Manifest(parent); err == nil {
				m = stored
			}
		}
	}
	slices.Reverse(chain)
	return chain
}

func (s *Store) sync() {
	lease := s.Lease()
	defer lease.Release()
	s.mu.Lock()
	current := s.current
	var names []string
	for b, synced := range s.blobs {
		if !synced && (b.Kind == Manifest || slices.Contains(current, b)) {
			names, s.blobs[b] = append(names, b.name()), true
			lease.hold(b)
		}
	}
	for _, b := range current {
		lease.hold(b)
	}
	s.mu.Unlock()

	for _, name := range append(names, stateName, "") {
		if err := s.folder.Sync(name); err != nil {
			s.warn(s.writeError(name, err))
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.durable = current
}

// tidy deletes the blobs that nothing needs.
func (s *Store) tidy() {
	s.renaming.Lock()
	defer s.renaming.Unlock()
	s.mu.Lock()
	unneeded := maps.Clone(s.blobs)
	for _, m := range s.history {
		delete(unneeded, Blob{Manifest, m.ID()})
	}
	maps.DeleteFunc(unneeded, func(b Blob, _ bool) bool {
		return s.leased[b] > 0 || slices.Contains(s.current, b) || slices.Contains(s.durable, b)
	})
	for b := range unneeded {
		delete(s.blobs, b)
		delete(s.specs, b.Hash)
	}
	s.mu.Unlock()
	for b := range unneeded {
		if s.keepSpare(b) {
			continue
		}
		if err := s.folder.Remove(b.name()); err != nil {
			s.warn(err)
		}
	}
}
