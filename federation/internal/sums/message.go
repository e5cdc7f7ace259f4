package sums

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// MaxMessage bounds an encoded message. The largest is a part in wide lanes.
const MaxMessage = 48 << 20

// maxText bounds what a peer says in words.
const maxText = 2000

// Key names one sum of a job.
type Key struct {
	// Base is the ID of the manifest of Round, which its callers hold.
	Base  codec.Hash `cbor:"1,keyasint"`
	Round int        `cbor:"2,keyasint"`
	// Count is how many sums they have made since.
	Count int `cbor:"3,keyasint"`
	// Wide marks the second pass of a sum whose numbers did not fit narrow lanes.
	Wide bool `cbor:"4,keyasint,omitempty"`
}

func (k Key) before(o Key) bool {
	order := cmp.Or(cmp.Compare(k.Round, o.Round), cmp.Compare(k.Count, o.Count))
	return order < 0 || order == 0 && !k.Wide && o.Wide
}

// context keeps a box for one purpose in one sum from serving any other.
func (k Key) context(purpose string) []byte { return append(codec.Marshal(k), purpose...) }

// terms is what the callers of a sum must agree on.
type terms struct {
	Sites  []peer.ID    `cbor:"1,keyasint"` // sorted
	Every  bool         `cbor:"2,keyasint,omitempty"`
	Secure bool         `cbor:"3,keyasint,omitempty"`
	Layout lanes.Layout `cbor:"4,keyasint"`
	Noise  Noise        `cbor:"5,keyasint,omitzero"`
}

func (t *terms) format(k Key) lanes.Format { return lanes.Format{Layout: t.Layout, Wide: k.Wide} }

func (t *terms) malformed() bool {
	return len(t.Sites) == 0 || len(t.Sites) > lanes.MaxTerms || !slices.IsSorted(t.Sites) || t.Layout.Check() != nil
}

type (
	nonce [16]byte
	// fingerprint tells whether a site gives the same numbers to a sum as before.
	fingerprint [16]byte
)

// caller is a site in one of its sessions.
type caller struct {
	Peer  peer.ID          `cbor:"1,keyasint"`
	Key   secure.PublicKey `cbor:"2,keyasint"`
	Nonce nonce            `cbor:"3,keyasint"`
}

// ballot orders the attempts at a sum. Draw is random, so no two attempts share one.
type ballot struct {
	Attempt uint64 `cbor:"1,keyasint"`
	Draw    uint64 `cbor:"2,keyasint"`
}

func (b ballot) less(o ballot) bool {
	return cmp.Or(cmp.Compare(b.Attempt, o.Attempt), cmp.Compare(b.Draw, o.Draw)) < 0
}

// firstAttempt is for the first of the sites alone, in a plan that it contributes to.
const firstAttempt = 1

// rulesOut reports whether a site that has promised b takes no part under o.
func (b ballot) rulesOut(o ballot) bool {
	return o.less(b) || o.Attempt == firstAttempt && b != o && b != ballot{}
}

// Message is what machines exchange. One field after Seq is set.
type Message struct {
	Key Key `cbor:"1,keyasint"`
	// Process tells the sender's machines apart, and Seq orders the messages of one.
	Process uint64 `cbor:"2,keyasint"`
	Seq     uint64 `cbor:"3,keyasint"`

	// These go to a leader.
	Report *report `cbor:"4,keyasint,omitempty"`
	Answer *answer `cbor:"5,keyasint,omitempty"`

	// These come from one.
	Ask    *ask    `cbor:"6,keyasint,omitempty"`
	Plan   *plan   `cbor:"7,keyasint,omitempty"`
	Accept *vote   `cbor:"8,keyasint,omitempty"`
	Open   *open   `cbor:"9,keyasint,omitempty"`
	Notice *notice `cbor:"10,keyasint,omitempty"`

	// Delivery goes either way.
	Delivery *delivery `cbor:"11,keyasint,omitempty"`
}

// report is all that a caller has to say. Part, Vote and Shares are large, so each is sent
// only when the leader asks for it.
type report struct {
	Caller      caller        `cbor:"1,keyasint"`
	Terms       terms         `cbor:"2,keyasint"`
	Fingerprint fingerprint   `cbor:"3,keyasint"`
	Wait        time.Duration `cbor:"4,keyasint,omitempty"`
	MinPeers    int           `cbor:"5,keyasint,omitempty"`
	// Changed says that the caller may have given other numbers to this sum before.
	Changed bool `cbor:"6,keyasint,omitempty"`
	// Barred says that it may have voted on this sum, and no longer knows how.
	Barred   bool   `cbor:"7,keyasint,omitempty"`
	Promised ballot `cbor:"8,keyasint,omitzero"`
	Accepted ballot `cbor:"9,keyasint,omitzero"`
	// Repeat says that the caller has heard nothing for a beat.
	Repeat bool `cbor:"10,keyasint,omitempty"`

	Part   *part   `cbor:"11,keyasint,omitempty"`
	Vote   *vote   `cbor:"12,keyasint,omitempty"`
	Shares *shares `cbor:"13,keyasint,omitempty"`

	// Call tells apart the caller's calls of this sum.
	Call uint64 `cbor:"14,keyasint"`
}

// part is a caller's numbers, masked for one plan if the job is secure.
type part struct {
	Plan codec.Hash `cbor:"1,keyasint"`
	Data []byte     `cbor:"2,keyasint"`
	// Envelope has the boxed keys to the caller's veil or seal, if it has added one.
	Envelope []byte `cbor:"3,keyasint,omitempty"`
}

// shares is a holder's shares of the seals of one plan, boxed for the leader.
type shares struct {
	Plan codec.Hash `cbor:"1,keyasint"`
	Box  []byte     `cbor:"2,keyasint"`
}

// ask wants a site's report, or the result if it has that, or else an answer.
type ask struct {
	Leader caller `cbor:"1,keyasint"`
	// For has the nonces of those who wait.
	For []nonce `cbor:"2,keyasint"`
}

// answer says that a site does not call the sum, or not with this leader.
type answer struct {
	Key secure.PublicKey `cbor:"1,keyasint"`
	// Trains says that it may yet, unless it has Passed: gone on without.
	Trains bool `cbor:"2,keyasint,omitempty"`
	Passed bool `cbor:"3,keyasint,omitempty"`
}

// plan is one attempt at a sum. With no contributors it asks only for promises.
type plan struct {
	// Ballot is zero where every site must contribute.
	Ballot       ballot   `cbor:"1,keyasint,omitzero"`
	Contributors []caller `cbor:"2,keyasint,omitempty"` // sorted by peer
	// Holders has a key for each site, if the sum is to be sealed.
	Holders []secure.PublicKey `cbor:"3,keyasint,omitempty"`
	// Changed lists, sorted, the contributors whose reports say so.
	Changed []peer.ID `cbor:"4,keyasint,omitempty"`
}

// id leaves out Changed, which a caller that needs no word from the leader cannot know.
func (p *plan) id(k Key, t *terms) codec.Hash {
	return codec.Sum(codec.Marshal([]any{"p2pnode sum 1", k, t, p.Ballot, p.Contributors, p.Holders}))
}

func (p *plan) attempt(id codec.Hash) *secure.Attempt {
	a := &secure.Attempt{ID: id, Holders: p.Holders}
	for _, c := range p.Contributors {
		a.Contributors = append(a.Contributors, c.Key)
	}
	if a.Holders == nil {
		a.Holders = a.Contributors
	}
	return a
}

// value is the sum of all the parts of a plan.
type value struct {
	Terms        terms         `cbor:"1,keyasint"`
	Plan         plan          `cbor:"2,keyasint"`
	Fingerprints []fingerprint `cbor:"3,keyasint"` // one for each contributor
	Sum          []byte        `cbor:"4,keyasint"`
	Envelopes    []byte        `cbor:"5,keyasint,omitempty"`
}

func (v *value) attempt(k Key) *secure.Attempt { return v.Plan.attempt(v.Plan.id(k, &v.Terms)) }

// vote is a value under a ballot, which may be later than that of its plan.
type vote struct {
	Ballot ballot `cbor:"1,keyasint"`
	Value  *value `cbor:"2,keyasint"`
}

func (v *vote) malformed(k Key) bool {
	return v != nil && (v.Value == nil || v.Value.Terms.malformed() || len(v.Value.Sum) != v.Value.Terms.format(k).Size() ||
		len(v.Value.Fingerprints) != len(v.Value.Plan.Contributors))
}

// open says that the value of a plan is chosen, and for which key to box the shares.
type open struct {
	Plan codec.Hash       `cbor:"1,keyasint"`
	For  secure.PublicKey `cbor:"2,keyasint"`
}

// notice says what the sum waits for, or with Missed why it cannot be made.
type notice struct {
	Call   uint64 `cbor:"1,keyasint"`
	Text   string `cbor:"2,keyasint"`
	Missed bool   `cbor:"3,keyasint,omitempty"`
}

// delivery holds an encoded result, which in a secure job is boxed with the key From.
type delivery struct {
	To     nonce             `cbor:"1,keyasint"`
	From   *secure.PublicKey `cbor:"2,keyasint,omitempty"`
	Result []byte            `cbor:"3,keyasint"`
}

// Check refuses a message that a machine could not safely act on.
func (m *Message) Check() error {
	bad := m.Accept.malformed(m.Key) || m.Plan != nil && max(len(m.Plan.Contributors), len(m.Plan.Holders)) > round.MaxPeers
	if r := m.Report; r != nil {
		bad = bad || r.Terms.malformed() || r.Vote.malformed(m.Key) || r.Part != nil && len(r.Part.Data) != r.Terms.format(m.Key).Size()
	}
	if bad {
		return errors.New("a message about a sum is malformed")
	}
	return nil
}

// printable makes a peer's words fit for a log or a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text[:min(len(text), maxText)])
}

func has(sorted []peer.ID, p peer.ID) bool {
	_, ok := slices.BinarySearch(sorted, p)
	return ok
}
