package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// The file of votes has two slots, which are written over in turn. That changes
// neither its name nor its size, so its sync does not wait for the file system's
// journal, nor for the models that are being written. A write that a loss of power
// tears spoils only its own slot.
//
// In a secure job each record goes to both slots, one after the other. The loss of either
// then loses no vote, where otherwise the peer could not vote again in that round.
const (
	votesName    = "votes"
	votesVersion = 1
	slotSize     = 4096
)

// votes is one slot: all that others may have been told, and must still hold.
type votes struct {
	Version int `cbor:"1,keyasint"`
	// Serial is higher in the newer slot.
	Serial uint64 `cbor:"2,keyasint"`
	Job    string `cbor:"3,keyasint"`
	Pledge pledge `cbor:"4,keyasint"`
	// Synced is as in the state file.
	Synced []codec.Hash `cbor:"5,keyasint,omitempty"`
	// Confirmed is the anchor's round, if there is one. Without it, the loss of the state
	// file would make a minority's history pass for a majority's.
	Confirmed *round.Ref `cbor:"6,keyasint,omitempty"`
}

// pledge has the fields of round.Saved that safety rests on.
type pledge struct {
	// Reached is the last round that the peer has committed or voted in.
	Reached      int               `cbor:"1,keyasint"`
	Head         codec.Hash        `cbor:"2,keyasint,omitzero"`
	Parent       codec.Hash        `cbor:"3,keyasint,omitzero"`
	Vote         round.Vote        `cbor:"4,keyasint,omitzero"`
	Term         uint64            `cbor:"5,keyasint,omitempty"`
	Left         bool              `cbor:"6,keyasint,omitempty"`
	Epoch        uint64            `cbor:"7,keyasint"`
	ForgotBefore int               `cbor:"8,keyasint,omitempty"`
	Key          secure.PrivateKey `cbor:"9,keyasint,omitzero"`
}

func (p pledge) secure() bool { return p.Key != secure.PrivateKey{} }

// votesFile is what the store knows of the file.
type votesFile struct {
	// exists says that the file has both slots, and a name on stable storage.
	exists bool
	// last is the newest slot that is known to be on stable storage.
	last votes
	// unsure says that a write has failed since, and may or may not be there.
	unsure bool
}

func pledgeOf(r round.Record) pledge {
	s := r.Saved
	return pledge{r.Reached(), s.Head, s.Parent, s.Vote, s.Term, s.Left, s.Epoch, s.ForgotBefore, s.Key}
}

// covers reports whether p need not be replaced by next. That is so when next only
// commits what p has voted for: the manifest voted, of which next's head is made.
func (p pledge) covers(next pledge, voted codec.Hash) bool {
	if p.Vote.Value == voted && next.Vote == (round.Vote{}) && next.Parent == p.Head {
		next.Head, next.Parent, next.Vote = p.Head, p.Parent, p.Vote
	}
	return p == next
}

func (s *Store) saveVotes(c Contents, synced []codec.Hash) error {
	f := &s.votes
	next := votes{votesVersion, f.last.Serial + 1, c.Job, pledgeOf(c.Record), synced, nil}
	if anchor := c.Saved.Anchor; anchor != nil {
		next.Confirmed = &anchor.Round
	}
	if f.exists && !f.unsure && f.last.Pledge.covers(next.Pledge, c.History.Head().Voted()) {
		return nil
	}
	if next.Pledge.secure() {
		if err := s.pledgeBlobs(c.Record); err != nil {
			return err
		}
	}
	record := sealed(next)
	slot := binary.BigEndian.AppendUint16(make([]byte, 0, slotSize), uint16(len(record)))
	slot = append(slot, record...)[:slotSize]

	f.unsure = true
	var err error
	if f.exists && next.Pledge.secure() {
		if err = s.folder.Overwrite(votesName, slot, 0); err == nil {
			err = s.folder.Overwrite(votesName, slot, slotSize)
		}
	} else if f.exists {
		err = s.folder.Overwrite(votesName, slot, int64(next.Serial%2)*slotSize)
	} else if err = s.replace(votesName, writing(slices.Concat(slot, slot))); err == nil {
		err = s.syncNames()
	}
	if err != nil {
		return err
	}
	if *f = (votesFile{exists: true, last: next}); next.Pledge.secure() {
		s.keepPledged(c.Record)
	}
	return nil
}

// readVotes returns the newest whole slot, if there is one. An error that is lost
// says that a newer one may have been.
func (s *Store) readVotes() (newest *votes, err error) {
	data, err := s.readFile(votesName, 2*slotSize)
	if err != nil {
		return nil, err
	}
	if len(data) != 2*slotSize {
		return nil, fmt.Errorf("%s: %w", s.folder.Path(votesName), ErrDamaged)
	}
	for slot := range slices.Chunk(data, slotSize) {
		var v votes
		size := min(int(binary.BigEndian.Uint16(slot)), slotSize-2)
		switch slotErr := s.unseal(votesName, slot[2:2+size], votesVersion, &v); {
		case errors.Is(slotErr, ErrDamaged):
			err = slotErr
		case slotErr != nil:
			return nil, slotErr
		case newest == nil || v.Serial > newest.Serial:
			newest = &v
		}
	}
	if newest != nil && newest.Pledge.secure() {
		return newest, nil
	}
	return newest, err
}
