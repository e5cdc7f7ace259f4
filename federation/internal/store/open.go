package store

import (
	"cmp"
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

// Open reads a job's folder, and checks its checkpoint against its hashes. Where that
// is damaged it falls back to the newest whole one, and tells warn. It changes nothing
// in a folder that a later version wrote, and returns an error.
func Open(folder Folder, warn func(error)) (*Store, Contents, error) {
	s := &opening{Store: New(folder), warn: warn, damaged: map[Blob]error{}}
	st, stateErr := s.readState()
	v, votesErr := s.readVotes()
	if !st.HasVotes && errors.Is(votesErr, fs.ErrNotExist) || v != nil && v.Pledge.Epoch < st.Saved.Epoch {
		v, votesErr = nil, nil // the first release, which has no such file, was the last to run
	}
	n, notesErr := s.readNotes()
	// A file that cannot be read just now, or is of a later format, is not damaged.
	if err := cmp.Or(unlessLost(stateErr), unlessLost(votesErr), unlessLost(notesErr)); err != nil {
		return nil, Contents{}, err
	}
	if err := s.list(); err != nil {
		return nil, Contents{}, err
	}

	c := Contents{Job: st.Job, Record: round.Record{Saved: st.Saved}, Resident: st.Resident, Open: st.Open, Delivered: st.Delivered}
	committed := append([]codec.Hash{st.Saved.Head, st.Saved.Parent}, st.Synced...)
	if v != nil {
		c.Job, committed = v.Job, slices.Concat(committed, v.Synced, []codec.Hash{v.Pledge.Head, v.Pledge.Parent})
		if stateErr != nil && v.Confirmed != nil {
			c.Saved.Anchor = &round.Anchor{Round: *v.Confirmed}
		}
	}
	head, headErr := s.whole(st.Saved.Head)
	if err := unlessLost(headErr); err != nil {
		return nil, Contents{}, err
	}
	if cause := errors.Join(stateErr, headErr); cause != nil {
		head = s.fallBack(&c, committed, v == nil || votesErr != nil, cause)
	}
	if v != nil && v.Pledge.secure() {
		head = s.pledgedHead(&c, head, v)
	}
	if head != nil {
		c.History = s.Ancestry(head)
		if oldest := c.History[0]; s.damaged[Blob{Manifest, oldest.Parent}] != nil {
			warn(fmt.Errorf("the manifest of round %d is damaged, so this peer drops its history before round %d: %w", oldest.Round-1, oldest.Round, s.damaged[Blob{Manifest, oldest.Parent}]))
		}
	}
	if v != nil {
		c.honor(v.Pledge)
		s.votes = votesFile{last: *v}
	}
	if votesErr != nil {
		warn(fmt.Errorf("the record of this peer's votes is damaged, so for a round or two it counts only if all trainers are here: %w", votesErr))
		c.forgetUpTo(c.Reached() + 1)
		if v != nil {
			c.forgetUpTo(v.Pledge.Reached + 1)
		}
	}
	if err := s.findAccepted(&c); err != nil {
		return nil, Contents{}, err
	}

	for _, b := range slices.SortedFunc(maps.Keys(s.blobs), compare) {
		if b.Kind == Spec {
			_, _ = s.LoadSpec(b.Hash) // for Private, even if no round is whole
		}
	}
	s.findKept(n, notesErr, c.History)
	s.advance(c.Record, false)
	s.found, s.durable = head.ID(), s.inherited(c.History)
	const named = 16 // keeps a vote within its slot
	for _, m := range c.History {
		if slices.Contains(committed, m.ID()) && s.blobs[Blob{Model, m.Model}] != nil && len(s.synced) < named {
			s.synced = append(s.synced, m.ID())
		}
	}
	return s.Store, c, nil
}

func unlessLost(err error) error {
	if errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// opening is a store that is being read.
type opening struct {
	*Store
	warn func(error)
	// damaged has the blobs that did not match their hashes, and are gone.
	damaged map[Blob]error
}

// list finds the blobs. It removes what was being written, and any blob that is
// damaged, so that a good copy can take its place.
func (s *opening) list() error {
	names, err := s.folder.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		kind := Kind(path.Ext(name))
		b := Blob{kind, codec.ParseHash(strings.TrimSuffix(name, string(kind)))}
		if kind == draftSuffix {
			_ = s.folder.Remove(name)
		}
		if b.Hash.IsZero() || !slices.Contains([]Kind{Manifest, Spec, Model}, kind) {
			continue
		}
		switch err := s.check(b); {
		case err == nil:
			s.blobs[b] = &file{}
		case errors.Is(err, ErrDamaged):
			s.damaged[b] = fmt.Errorf("%s: %w", s.folder.Path(name), err)
			_ = s.folder.Remove(name)
		default:
			return err
		}
	}
	return nil
}

func (s *opening) check(b Blob) error {
	r, size, err := s.folder.Open(b.name())
	if err != nil {
		return err
	}
	defer r.Close()
	return Verify(r, b.Hash, func(r io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, min(size+1, 1<<20)))
		return err
	})
}

// whole returns a manifest if all of its checkpoint is there.
func (s *opening) whole(id codec.Hash) (*round.Manifest, error) {
	if id.IsZero() {
		return nil, nil
	}
	m, err := s.Manifest(id)
	if err != nil {
		return nil, cmp.Or(s.damaged[Blob{Manifest, id}], err)
	}
	if _, err := s.LoadSpec(m.Spec); err != nil {
		return nil, cmp.Or(s.damaged[Blob{Spec, m.Spec}], err)
	}
	for _, b := range s.checkpoint(m) {
		if s.blobs[b] == nil {
			return nil, cmp.Or(s.damaged[b], fmt.Errorf("%s: %w", s.folder.Path(b.name()), fs.ErrNotExist))
		}
	}
	return m, nil
}

// inherited lists the blobs that may be the only ones on stable storage: any of a
// committed round, or with no such round all, since they may be of use to a person.
func (s *Store) inherited(history round.History) []Blob {
	if history == nil {
		return slices.Collect(maps.Keys(s.blobs))
	}
	var blobs []Blob
	for _, m := range history {
		if s.blobs[Blob{Model, m.Model}] != nil {
			blobs = append(blobs, s.checkpoint(m)...)
		}
	}
	return blobs
}

// pledgedHead is the head of a secure job. The state file may be older than the votes,
// and to forget what those say would cost this peer its vote in the round.
func (s *opening) pledgedHead(c *Contents, found *round.Manifest, v *votes) *round.Manifest {
	if found.ID() == v.Pledge.Head || found != nil && found.Voted() == v.Pledge.Vote.Value {
		return found
	}
	head, _ := s.whole(v.Pledge.Head)
	if head == nil {
		return found
	}
	if c.Saved.Head, c.Saved.Parent, c.Saved.Anchor = head.ID(), head.Parent, nil; v.Confirmed != nil {
		c.Saved.Anchor = &round.Anchor{Round: *v.Confirmed}
	}
	return head
}

// honor brings c in line with what the peer has pledged, which may be much newer
// than the state file.
func (c *Contents) honor(p pledge) {
	saved := &c.Saved
	if p.Term > saved.Term || p.Term == saved.Term && p.Left {
		saved.Term, saved.Left = p.Term, p.Left
	}
	saved.Key = p.Key
	saved.Epoch, saved.ForgotBefore, saved.Vote = p.Epoch, max(saved.ForgotBefore, p.ForgotBefore), round.Vote{}
	// After a fork, the state file may name a longer history than the pledge was made on.
	passed := p.Head.IsZero() || slices.ContainsFunc(c.History, func(m *round.Manifest) bool { return m.ID() == p.Head })
	if p.Head == saved.Head {
		saved.Vote = p.Vote
	} else if p.Reached > c.Reached() || !passed {
		c.forgetUpTo(p.Reached)
	}
}

// forgetUpTo notes that votes may have been lost in all rounds up to last.
func (c *Contents) forgetUpTo(last int) { c.Saved.ForgotBefore = max(c.Saved.ForgotBefore, last+1) }

func (s *opening) findAccepted(c *Contents) (err error) {
	if c.Accepted, err = s.whole(c.Saved.Vote.Value); err == nil || unlessLost(err) != nil {
		return err
	}
	s.warn(fmt.Errorf("a checkpoint that was not yet committed is damaged, and is dropped: %w", err))
	c.forgetUpTo(c.Reached())
	c.Saved.Vote = round.Vote{Promised: c.Saved.Vote.Promised}
	return nil
}

// fallBack returns the newest whole checkpoint that is known to be committed. blind
// says that no whole record of votes tells how far the peer had got.
func (s *opening) fallBack(c *Contents, committed []codec.Hash, blind bool, cause error) (head *round.Manifest) {
	var manifests []*round.Manifest
	for _, b := range slices.SortedFunc(maps.Keys(s.blobs), compare) {
		if b.Kind != Manifest {
			continue
		}
		if m, err := s.Manifest(b.Hash); err == nil {
			// A round is proposed only on top of one that is committed.
			manifests, committed = append(manifests, m), append(committed, m.Parent)
			if !m.Opens.IsZero() { // and a sum is opened only once it is chosen
				committed = append(committed, m.ID())
			}
		}
	}
	slices.SortStableFunc(manifests, func(a, b *round.Manifest) int { return b.Round - a.Round })
	if len(manifests) > 0 {
		newest := manifests[0]
		c.Job = newest.Job
		if blind {
			c.forgetUpTo(newest.Round + 2) // its successor may be the manifest that is lost
		}
		// The model of the round before is deleted only once a later one is committed,
		// which must then be the damaged one.
		before := Blob{Model, newest.Base}
		deleted := !newest.Base.IsZero() && s.blobs[before] == nil && s.damaged[before] == nil
		later := slices.ContainsFunc(slices.Collect(maps.Keys(s.damaged)), func(b Blob) bool {
			return b.Kind == Manifest && !slices.ContainsFunc(manifests, func(m *round.Manifest) bool { return m.Parent == b.Hash })
		})
		if blind && deleted && later {
			committed = append(committed, newest.ID())
		}
	}
	for _, m := range manifests {
		if head == nil && slices.Contains(committed, m.ID()) {
			head, _ = s.whole(m.ID())
		}
	}

	saved := &c.Saved
	hadHead := !saved.Head.IsZero()
	saved.Head, saved.Parent, saved.Vote, saved.Anchor = head.ID(), codec.Hash{}, round.Vote{}, saved.Anchor.For(head)
	switch {
	case head != nil:
		saved.Parent = head.Parent
		s.warn(fmt.Errorf("the checkpoint is damaged, so this peer goes back to round %d and fetches a newer one if a peer has it: %w", head.Round, cause))
	case hadHead || len(manifests) > 0:
		s.warn(fmt.Errorf("the checkpoint is damaged and no earlier one is whole, so the model must come from a peer: %w", cause))
	}
	return head
}
