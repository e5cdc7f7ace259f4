package store

import (
	"fmt"
	"io"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

const (
	stateName    = "state"
	stateVersion = 1
	// secureVersion differs only in its number. The first release, which would serve a
	// secure job's models to anyone, does not start on it.
	secureVersion = 2
	maxState      = 16 << 20
)

// Contents is all that a peer keeps of a job, besides blobs.
type Contents struct {
	Job string
	round.Record
	// Resident is set if the peer stays a trainer between calls, and so across restarts.
	Resident *round.Policy
	// Open is what a call that may be repeated after a restart has offered.
	Open []Offer
	// Delivered is, in a secure job, the last round that is known to have reached the trainer.
	Delivered int
}

// Offer is one that this peer has made, for a call whose result is not known to have arrived.
type Offer struct {
	// After is the round before the one that it was made to.
	After round.Ref `cbor:"1,keyasint"`
	ID    uint64    `cbor:"2,keyasint"`
	// Fingerprint is that of its update, and never leaves the peer.
	Fingerprint uint64 `cbor:"3,keyasint"`
}

// state is the content of the state file.
type state struct {
	Version  int           `cbor:"1,keyasint"`
	Job      string        `cbor:"2,keyasint"`
	Saved    round.Saved   `cbor:"3,keyasint"`
	Resident *round.Policy `cbor:"4,keyasint,omitempty"`
	Open     []Offer       `cbor:"5,keyasint,omitempty"`
	// HasVotes says that there is a file of votes, so that its loss shows.
	HasVotes bool `cbor:"6,keyasint,omitempty"`
	// Synced names committed rounds to fall back on after a loss of power.
	Synced    []codec.Hash `cbor:"7,keyasint,omitempty"`
	Delivered int          `cbor:"8,keyasint,omitempty"`
	// Signs says that the writer's release keeps signatures beside the manifests, so that
	// their loss shows.
	Signs bool `cbor:"20,keyasint,omitempty"`
}

func stateOf(c Contents) state {
	version := stateVersion
	if pledgeOf(c.Record).secure() || c.History.Head().Secure() {
		version = secureVersion
	}
	return state{Version: version, Job: c.Job, Saved: c.Saved, Resident: c.Resident, Open: c.Open, Delivered: c.Delivered, HasVotes: true, Signs: true}
}

// lessVote leaves out what changes too often to be worth a write of this file.
func (s state) lessVote() state {
	s.Saved.Vote, s.Synced = round.Vote{}, nil
	return s
}

// sealed encodes a record, and adds its hash.
func sealed(record any) []byte {
	body := codec.Marshal(record)
	sum := codec.Sum(body)
	return append(body, sum[:]...)
}

// unseal is the inverse of sealed, for a record whose key 1 must be from 1 to version.
func (s *Store) unseal(name string, data []byte, version int, record any) error {
	end := len(data) - len(codec.Hash{})
	if end < 0 || codec.Sum(data[:end]) != codec.Hash(data[end:]) {
		return fmt.Errorf("%s: %w", s.folder.Path(name), ErrDamaged)
	}
	// A later format may give the other fields other types.
	var head struct {
		Version int `cbor:"1,keyasint"`
	}
	if err := codec.Unmarshal(data[:end], &head); err != nil {
		return err
	}
	if head.Version < 1 || head.Version > version {
		return fmt.Errorf("%s has format %d and this p2pnode reads format %d; upgrade it", s.folder.Path(name), head.Version, version)
	}
	return codec.Unmarshal(data[:end], record)
}

func (s *Store) readFile(name string, limit int64) ([]byte, error) {
	r, _, err := s.folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, limit))
}

func (s *Store) readState() (st state, err error) {
	data, err := s.readFile(stateName, maxState)
	if err == nil {
		err = s.unseal(stateName, data, secureVersion, &st)
	}
	return st, err
}
