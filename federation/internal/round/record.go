package round

import (
	"slices"

	"github.com/p2pnode/p2pnode/internal/secure"
)

// Record is what a machine needs again after a restart. The models of History's head
// and of Accepted are stored.
type Record struct {
	Saved   Saved
	History History
	// Accepted is the manifest that Saved.Vote names, or nil.
	Accepted *Manifest
}

// Saved is the part of a Record that is not manifests.
type Saved struct {
	// Head names the newest committed manifest, and Parent the one before, to fall
	// back on if the head is damaged.
	Head   Hash `cbor:"1,keyasint,omitzero"`
	Parent Hash `cbor:"9,keyasint,omitzero"`
	// Vote is for the round after Head.
	Vote Vote `cbor:"2,keyasint,omitzero"`
	// Term is 0 if this peer has never trained. Left says that it may have sent a
	// goodbye, and so must never vote again in this term.
	Term uint64 `cbor:"3,keyasint,omitempty"`
	Left bool   `cbor:"4,keyasint,omitempty"`
	// Epoch is at least that of any ballot that this peer has proposed.
	Epoch uint64 `cbor:"5,keyasint"`
	// ForgotBefore is the first round from which on no vote can have been lost.
	ForgotBefore int `cbor:"6,keyasint,omitempty"`
	// Goodbyes holds the last status of each peer that gave up a seat.
	Goodbyes []Status `cbor:"7,keyasint,omitempty"`
	// Last is the last round that this peer's trainer asked for.
	Last int `cbor:"8,keyasint,omitempty"`
	// Anchor is set if the head is not confirmed.
	Anchor *Anchor `cbor:"10,keyasint,omitempty"`
	// Lost says that the trainer has yet to learn that it lost rounds in a fork.
	Lost bool `cbor:"11,keyasint,omitempty"`
	// KeptFor lists the trainers for whose sake this peer, which is none, has the head.
	KeptFor Peers `cbor:"12,keyasint,omitempty"`
	// Final is as in Status.
	Final int `cbor:"13,keyasint,omitempty"`
	// Key is set in a secure job. It is stored with the votes alone, so that a peer that
	// has lost those is known by its new key.
	Key secure.PrivateKey `cbor:"-"`
}

// Reached is the last round that the peer has committed or voted in, or -1.
func (r Record) Reached() int {
	reached := -1
	if head := r.History.Head(); head != nil {
		reached = head.Round
	}
	if r.Saved.Vote != (Vote{}) {
		reached++
	}
	return reached
}

func (m *Machine) record() *Record {
	r := &Record{History: m.lineage.History, Accepted: m.accepted, Saved: Saved{
		Head: m.head.ID(), Vote: m.me.Vote, Term: m.me.Term, Left: m.left,
		Epoch: m.me.Epoch, ForgotBefore: m.forgotBefore, Goodbyes: m.goodbyes(), Last: m.me.Policy.Last,
		Anchor: m.lineage.anchor, Lost: m.lost, KeptFor: m.keptFor, Key: m.key, Final: m.me.Final,
	}}
	if m.head != nil {
		r.Saved.Parent = m.head.Parent
	}
	return r
}

// Revert goes back to the last record that was saved, so that no peer counts on
// anything that a restart would not find.
func (m *Machine) Revert(r Record) {
	if m.head != r.History.Head() {
		m.keptFor, m.keeper = r.Saved.KeptFor, len(r.Saved.KeptFor) > 0
	}
	m.setLineage(lineage{slices.Clip(r.History), r.Saved.Anchor})
	m.accepted, m.open = r.Accepted, openRound{}
	m.me.Term, m.left = r.Saved.Term, r.Saved.Left
	m.setKey(r.Saved.Key)
	m.me.Final = r.Saved.Final
	m.me.Vote, m.me.Decided, m.me.DecidedByFew = r.Saved.Vote, Hash{}, false
	m.out.Commit, m.out.Dropped = nil, nil
}

// Doubt says that the record which Revert went back to was found on a disk that has
// saved nothing since, and so may not be on stable storage. Until a save succeeds, this
// peer then tells only which round it holds.
func (m *Machine) Doubt() { m.doubted = true }

// Scored says that the store has one more evaluation, which others may want to show.
func (m *Machine) Scored() { m.me.Scored++ }

// Resave has the next Advance ask for a save, for what the engine stores beside the record.
func (m *Machine) Resave() { m.unsaved = true }
