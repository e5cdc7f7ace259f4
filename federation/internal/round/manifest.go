package round

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// Hash names a manifest, a model or a spec by its content.
type Hash = codec.Hash

const manifestVersion = 1

// Manifest is the value that a round agrees on.
type Manifest struct {
	Version int    `cbor:"1,keyasint"`
	Job     string `cbor:"2,keyasint"`
	JobID   string `cbor:"3,keyasint"`
	Round   int    `cbor:"4,keyasint"`
	// Parent is the ID of the manifest before, and Base the hash of its model.
	Parent Hash `cbor:"5,keyasint,omitzero"`
	Base   Hash `cbor:"6,keyasint,omitzero"`
	// Spec names the job's layout and settings.
	Spec Hash `cbor:"7,keyasint"`
	// Model is zero in a plan's draft, and in round 0 without a starting model.
	Model        Hash          `cbor:"8,keyasint,omitzero"`
	Contributors []Contributor `cbor:"9,keyasint,omitempty"` // sorted by peer
	Roster       []Seat        `cbor:"10,keyasint"`          // sorted by peer
	// Samples counts the samples of all rounds so far, and stops at its maximum.
	Samples uint64             `cbor:"11,keyasint,omitempty"`
	Metrics map[string]float64 `cbor:"12,keyasint,omitempty"`
	// Bases is sorted by peer. It leaves out contributors that brought one update
	// to a synchronous round.
	Bases []Base `cbor:"13,keyasint,omitempty"`
	// State names the outer optimizer's state, if there is any yet.
	State Hash `cbor:"14,keyasint,omitzero"`

	// Sealing is set in the manifest that a secure round votes on. Its Model is the
	// sealed sum, and it has no Base, Metrics or State.
	Sealing *Sealing `cbor:"15,keyasint,omitempty"`
	// Opens is the ID of that manifest, in the one that is made from it and committed.
	// Salt keeps those who see this one's ID from testing guesses at the rest.
	Opens Hash `cbor:"16,keyasint,omitzero"`
	Salt  Hash `cbor:"17,keyasint,omitzero"`

	// The encoding is kept as it came, so that fields which a later version adds
	// still count toward the ID.
	encoded []byte
	id      Hash
}

// Contributor names one offer that a round counted.
type Contributor struct {
	Peer    peer.ID `cbor:"1,keyasint"`
	Offer   uint64  `cbor:"2,keyasint"`
	Samples int64   `cbor:"3,keyasint"`
}

// Seat is a place in the roster. It belongs to one term of a peer: a peer that
// says goodbye and comes back votes again only once a manifest seats it anew,
// because the others may have gone on with a smaller quorum.
type Seat struct {
	Peer peer.ID `cbor:"1,keyasint"`
	Term uint64  `cbor:"2,keyasint"`
	// Key is set in a secure job. A peer that shows another has lost its record of
	// votes, and is a stranger to the seat.
	Key secure.PublicKey `cbor:"3,keyasint,omitzero"`
}

// Seal returns the finished manifest for a draft and its model.
func (m Manifest) Seal(model Hash) *Manifest {
	m.Model = model
	m.encoded = codec.Marshal(m)
	m.id = codec.Sum(m.encoded)
	return &m
}

// DecodeManifest is the inverse of Encoded.
func DecodeManifest(b []byte) (*Manifest, error) {
	m := &Manifest{encoded: b, id: codec.Sum(b)}
	if err := codec.Unmarshal(b, m); err != nil {
		return nil, fmt.Errorf("damaged manifest: %w", err)
	}
	return m, m.check()
}

func (m *Manifest) check() error {
	switch {
	case m.Version != manifestVersion:
		return fmt.Errorf("the manifest has format %d and this p2pnode reads format %d; upgrade it", m.Version, manifestVersion)
	case m.Round < 0 || m.Spec.IsZero() || len(m.Roster) == 0:
		return errors.New("the manifest lacks its round, spec or roster")
	}
	return m.checkSecure()
}

// Encoded is a sealed manifest as it is stored and sent.
func (m *Manifest) Encoded() []byte { return m.encoded }

// ID is the hash of a sealed manifest, or zero for nil.
func (m *Manifest) ID() Hash {
	if m == nil {
		return Hash{}
	}
	return m.id
}

// Ref summarizes m. For nil it is the zero Ref.
func (m *Manifest) Ref() Ref {
	if m == nil {
		return Ref{}
	}
	return Ref{Round: m.Round, Samples: m.Samples, ID: m.id, JobID: m.JobID}
}

// Trainers lists the peers of the roster.
func (m *Manifest) Trainers() []peer.ID { return peersOf(m.Roster) }

// Contribution finds p among the contributors.
func (m *Manifest) Contribution(p peer.ID) (Contributor, bool) {
	i, ok := slices.BinarySearchFunc(m.Contributors, p, func(c Contributor, p peer.ID) int { return cmp.Compare(c.Peer, p) })
	if !ok {
		return Contributor{}, false
	}
	return m.Contributors[i], true
}

// Seat finds p in the roster.
func (m *Manifest) Seat(p peer.ID) (Seat, bool) {
	if m == nil {
		return Seat{}, false
	}
	i, ok := slices.BinarySearchFunc(m.Roster, p, bySeat)
	if !ok {
		return Seat{}, false
	}
	return m.Roster[i], true
}

func bySeat(s Seat, p peer.ID) int { return cmp.Compare(s.Peer, p) }

func peersOf(seats []Seat) []peer.ID {
	ids := make([]peer.ID, len(seats))
	for i, s := range seats {
		ids[i] = s.Peer
	}
	return ids
}

// Ref is enough of a manifest to compare two histories.
type Ref struct {
	Round   int    `cbor:"1,keyasint"`
	Samples uint64 `cbor:"2,keyasint"`
	ID      Hash   `cbor:"3,keyasint"`
	JobID   string `cbor:"4,keyasint"`
}

// IsZero reports whether r names no manifest.
func (r Ref) IsZero() bool { return r.ID.IsZero() }

// Beats reports whether r's history wins over o's: by more rounds, then more
// samples, then the lower hash.
func (r Ref) Beats(o Ref) bool {
	if r.IsZero() || o.IsZero() {
		return !r.IsZero()
	}
	return cmp.Or(cmp.Compare(r.Round, o.Round), cmp.Compare(r.Samples, o.Samples), bytes.Compare(o.ID[:], r.ID[:])) > 0
}
