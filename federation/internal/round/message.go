package round

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// Limits on what a message holds.
const (
	MaxPeers      = 4096
	MaxMetrics    = 32
	MaxMetricName = 64
	MaxRuns       = 1 << 14
)

// Message is what machines exchange. One field besides Job is set. Each is
// repeated while it matters, so any may be lost, repeated or reordered.
type Message struct {
	Job    string  `cbor:"1,keyasint"`
	Status *Status `cbor:"2,keyasint,omitempty"`
	Plan   *Plan   `cbor:"3,keyasint,omitempty"`
	Report *Report `cbor:"4,keyasint,omitempty"`
	Notice *Notice `cbor:"5,keyasint,omitempty"`
	// Opening is for the engine, and not the machine.
	Opening *Opening `cbor:"6,keyasint,omitempty"`
}

// Ballot orders the attempts at one round. Attempt 1 belongs to the peer that
// the last manifest picks, and needs no promises since none can precede it.
type Ballot struct {
	Attempt  uint32  `cbor:"1,keyasint"`
	Proposer peer.ID `cbor:"2,keyasint"`
	Epoch    uint64  `cbor:"3,keyasint"` // keeps a restarted proposer from reusing a ballot
}

const firstAttempt = 1

// IsZero reports whether b is lower than any attempt.
func (b Ballot) IsZero() bool { return b.Attempt == 0 }

// Less reports whether b precedes o.
func (b Ballot) Less(o Ballot) bool {
	return cmp.Or(cmp.Compare(b.Attempt, o.Attempt), cmp.Compare(b.Proposer, o.Proposer), cmp.Compare(b.Epoch, o.Epoch)) < 0
}

// Role is a peer's part in a job.
type Role uint8

// The roles.
const (
	Holder  Role = iota // serves what it stores; its seat, if any, stays empty
	Trainer             // votes, and is waited for
	Left                // has said goodbye, so its seat no longer counts
)

// Status is all that a peer has to say about a job. Offering, promising,
// acknowledging, committing and saying goodbye are each a change of status.
type Status struct {
	Peer peer.ID `cbor:"1,keyasint"`
	// Epoch grows with each start of the peer, and Seq with each status since.
	Epoch uint64 `cbor:"2,keyasint"`
	Seq   uint64 `cbor:"3,keyasint"`
	Role  Role   `cbor:"4,keyasint,omitempty"`
	// Term grows each time that the peer joins after a goodbye. It is 0 until it first joins.
	Term uint64 `cbor:"5,keyasint,omitempty"`
	// Head is the newest committed round that the peer stores. The fields below
	// Policy concern the round after it.
	Head   Ref    `cbor:"6,keyasint,omitzero"`
	Policy Policy `cbor:"7,keyasint,omitzero"`

	Founder *Founder `cbor:"8,keyasint,omitempty"`
	Offer   *Offer   `cbor:"9,keyasint,omitempty"`
	Vote    Vote     `cbor:"10,keyasint,omitzero"`
	// Amnesia says that the peer may have voted in this round and lost the record.
	Amnesia bool `cbor:"11,keyasint,omitempty"`
	// Decided is a manifest that the peer has seen a quorum acknowledge.
	Decided Hash `cbor:"12,keyasint,omitzero"`
	// Leading says that the peer takes itself for the proposer.
	Leading bool `cbor:"13,keyasint,omitempty"`
	// Cleared is the hash of the next roster for which the peer's barrier has run.
	Cleared Hash `cbor:"14,keyasint,omitzero"`
	// Holding says that an asynchronous trainer has an update that is yet to count,
	// and offers it as soon as it has carried it over to the head's model.
	Holding bool `cbor:"15,keyasint,omitempty"`
	// Unconfirmed says that no majority is known to stand behind Head. Confirmed is
	// then the last round before it that has one, if any has.
	Unconfirmed bool `cbor:"16,keyasint,omitempty"`
	Confirmed   Ref  `cbor:"17,keyasint,omitzero"`
	// DecidedByFew says that the quorum of Decided was less than a majority.
	DecidedByFew bool `cbor:"18,keyasint,omitempty"`
	// Missed lists former trainers that lack Head, which is the job's last round.
	Missed *Peers `cbor:"19,keyasint,omitempty"`
	// Refused says why this peer did not fit the job.
	Refused string `cbor:"20,keyasint,omitempty"`
	// Key is set once the peer has joined a secure job, and Opened is Head's Opens.
	Key    secure.PublicKey `cbor:"21,keyasint,omitzero"`
	Opened Hash             `cbor:"22,keyasint,omitzero"`
	// Ended is what a peer that does not train knows of a secure job that has finished.
	Ended *Ended `cbor:"23,keyasint,omitempty"`
	// Final is the round at which a trainer has ended Head's job, or 0.
	Final int `cbor:"24,keyasint,omitempty"`
	// Scored counts the evaluations that this process has recorded.
	Scored int `cbor:"25,keyasint,omitempty"`
	// Disk says how this peer's disk keeps it from training.
	Disk string `cbor:"26,keyasint,omitempty"`
}

func (s *Status) newer(o *Status) bool {
	return cmp.Or(cmp.Compare(s.Epoch, o.Epoch), cmp.Compare(s.Seq, o.Seq)) > 0
}

// Policy is a trainer's wishes on when rounds start. A proposer meets the
// strictest, so the outcome does not depend on who proposes.
type Policy struct {
	Peers    int           `cbor:"1,keyasint,omitempty"`
	MinPeers int           `cbor:"2,keyasint,omitempty"` // 0 asks for a majority
	Wait     time.Duration `cbor:"3,keyasint,omitempty"`
	Last     int           `cbor:"4,keyasint,omitempty"` // the trainer's last round, or 0
	Barrier  bool          `cbor:"5,keyasint,omitempty"`
}

// Founder is what a trainer would start a new job with.
type Founder struct {
	Form  Hash `cbor:"1,keyasint"` // equal for trainers that can work together
	Spec  Hash `cbor:"2,keyasint"`
	Model Hash `cbor:"3,keyasint,omitzero"`
	Init  bool `cbor:"4,keyasint,omitempty"`
	// Arrival exceeds that of every founder that this one found waiting.
	Arrival uint32 `cbor:"5,keyasint,omitempty"`
}

// Offer says that a trainer holds an update to its head's model.
type Offer struct {
	ID      uint64             `cbor:"1,keyasint"`
	Samples int64              `cbor:"2,keyasint"`
	Metrics map[string]float64 `cbor:"3,keyasint,omitempty"`
	// Bases tells of the updates that it is made of. The engine has carried those
	// from older rounds over to the head's model, so rounds sum all offers alike.
	Bases []Base `cbor:"4,keyasint,omitempty"`
	// Nonce is set in a secure job, where the values of Metrics are all 0. It is new
	// in each offer, even of the same update.
	Nonce Nonce `cbor:"5,keyasint,omitzero"`
	// Rates tells of the trainer's links, if its sums have been slow.
	Rates []Rate `cbor:"6,keyasint,omitempty"`
}

// Vote is a Paxos acceptor's state for one round.
type Vote struct {
	// Promised is the highest ballot seen. No lower one is acknowledged again.
	Promised Ballot `cbor:"1,keyasint,omitzero"`
	// Accepted is the ballot under which the manifest Value, with its model, was
	// stored and acknowledged.
	Accepted Ballot `cbor:"2,keyasint,omitzero"`
	Value    Hash   `cbor:"3,keyasint,omitzero"`
}

// Plan is one attempt at a round. It either sums offers over Links, or has
// everyone fetch the finished manifest Adopt from Holders.
type Plan struct {
	Base   Ref    `cbor:"1,keyasint,omitzero"`
	Ballot Ballot `cbor:"2,keyasint"`
	// Draft lacks only the model's hash. With Adopt it is set in round 0 alone,
	// where no peer stores the manifest yet.
	Draft *Manifest `cbor:"3,keyasint,omitempty"`
	// Peers is sorted. Links and Receives have an entry for each, and Links
	// names each link once, at its lower end.
	Peers    []peer.ID `cbor:"4,keyasint"`
	Receives []bool    `cbor:"5,keyasint"`
	Links    [][]int   `cbor:"6,keyasint,omitempty"`
	Runs     []Run     `cbor:"7,keyasint,omitempty"`
	Adopt    Hash      `cbor:"8,keyasint,omitzero"`
	Holders  []peer.ID `cbor:"9,keyasint,omitempty"`
	Suspects []Suspect `cbor:"10,keyasint,omitempty"`
	// Gather sends each update to the root apart, and Pack compresses changes in
	// place of weights. Both concern only the float runs that are not Plain.
	Gather bool        `cbor:"11,keyasint,omitempty"`
	Pack   pack.Format `cbor:"12,keyasint,omitempty"`
	// Needs is the level below which a peer would misread the plan.
	Needs Level `cbor:"13,keyasint,omitempty"`
	// Scales is the size in bytes of the sum that comes first in a secure round.
	Scales int `cbor:"14,keyasint,omitempty"`
	// Shape, if set, fits the trees to the links. It needs the level Shaping.
	Shape *tree.Shape `cbor:"15,keyasint,omitempty"`
}

// Run is a stretch of a model's data that has one kind. The runs are all that a
// peer needs to know of a model to sum it.
type Run = treesum.Run

// Key names an attempt.
type Key struct {
	Base   Hash   `cbor:"1,keyasint,omitzero"`
	Ballot Ballot `cbor:"2,keyasint"`
}

// Key names the attempt that p is.
func (p *Plan) Key() Key { return Key{p.Base.ID, p.Ballot} }

// Index finds id among the plan's peers.
func (p *Plan) Index(id peer.ID) (int, bool) { return slices.BinarySearch(p.Peers, id) }

// Size is the size of the model's data in bytes.
func (p *Plan) Size() int {
	size := 0
	for _, r := range p.Runs {
		size += r.Size
	}
	return size
}

// Report tells the proposer how a peer's part in an attempt is going.
type Report struct {
	Key   Key    `cbor:"1,keyasint"`
	Moved int64  `cbor:"2,keyasint,omitempty"` // grows with any progress
	Waits []Wait `cbor:"3,keyasint,omitempty"`
	// Failed ends the attempt. Broken is the neighbor whose stream failed, if one did.
	Failed bool    `cbor:"4,keyasint,omitempty"`
	Broken peer.ID `cbor:"5,keyasint,omitempty"`
}

// Wait says whom one direction of one shard's tree is blocked on. A root that is
// blocked in the other direction names itself.
type Wait = treesum.Wait

// Notice tells trainers why the proposer makes no plan.
type Notice struct {
	Base Hash `cbor:"1,keyasint"`
	// Void lists offers that together have no samples.
	Void []Contributor `cbor:"2,keyasint,omitempty"`
	// Next is a changed roster that waits for the trainers' barriers.
	Next []peer.ID `cbor:"3,keyasint,omitempty"`
	// Called lists the trainers whose updates it waits for, where they are not
	// those that everyone derives.
	Called []peer.ID `cbor:"4,keyasint,omitempty"`
}

// Check refuses a message that a machine or a reducer could not safely act on.
func (m *Message) Check() error {
	if m.Status != nil {
		return m.Status.Check()
	}
	if m.Plan != nil {
		return m.Plan.check()
	}
	if m.Opening != nil && len(m.Opening.Box) > maxBox {
		return errors.New("malformed shares")
	}
	return nil
}

// Check refuses a status whose numbers are out of range.
func (s *Status) Check() error {
	if s.Peer == "" || s.Head.Round < 0 || s.Confirmed.Round < 0 || s.Confirmed.Round > s.Head.Round || s.Vote.Promised.Attempt == math.MaxUint32 {
		return errors.New("malformed status")
	}
	if s.Missed != nil && (len(*s.Missed) > MaxMissed || !slices.IsSorted(*s.Missed)) {
		return errors.New("malformed list of trainers")
	}
	if e := s.Ended; e != nil && (len(e.Missed) > MaxMissed || len(e.Holders) > MaxMissed) {
		return errors.New("malformed word of a job's end")
	}
	if o := s.Offer; o != nil && (o.Samples < 0 || CheckMetrics(o.Metrics) != nil || len(o.Bases) > MaxBases || len(o.Rates) > MaxRates || slices.ContainsFunc(o.Bases, Base.malformed)) {
		return errors.New("malformed offer")
	}
	return nil
}

// CheckMetrics keeps metrics small enough to ride on an announcement.
func CheckMetrics(metrics map[string]float64) error {
	if len(metrics) > MaxMetrics {
		return fmt.Errorf("%d metrics are more than the limit of %d", len(metrics), MaxMetrics)
	}
	for name, v := range metrics {
		if len(name) > MaxMetricName || !utf8.ValidString(name) {
			return fmt.Errorf("metric name %.80q must be UTF-8 of at most %d bytes", name, MaxMetricName)
		}
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Errorf("metric %q is %v; report only finite numbers", name, v)
		}
	}
	return nil
}

func (p *Plan) check() error {
	malformed := errors.New("malformed plan")
	n := len(p.Peers)
	if n > MaxPeers || len(p.Receives) != n || !slices.IsSorted(p.Peers) || !slices.Contains(p.Receives, true) || p.Ballot.Attempt == math.MaxUint32 {
		return malformed
	}
	if p.Draft != nil && (p.Draft.check() != nil || p.Draft.Parent != p.Base.ID) {
		return malformed
	}
	if !p.Adopt.IsZero() {
		if slices.Contains(p.Receives, false) || p.Draft != nil && p.Draft.Sealing != nil {
			return malformed
		}
		return nil
	}
	if p.Base.IsZero() || p.Draft == nil || p.Draft.Round != p.Base.Round+1 || len(p.Links) != n || len(p.Draft.Contributors) == 0 {
		return malformed
	}
	for a, links := range p.Links {
		if slices.ContainsFunc(links, func(b int) bool { return b <= a || b >= n }) {
			return malformed
		}
	}
	// A receiver outside a tree would take an untouched buffer for the result.
	if !tree.Connected(p.adjacency()) || p.Shape != nil && !p.Shape.Fits(p.Receives) {
		return malformed
	}
	var total int64
	for i, c := range p.Draft.Contributors {
		at, ok := p.Index(c.Peer)
		if !ok || !p.Receives[at] || c.Samples <= 0 || c.Samples > math.MaxInt64-total || i > 0 && c.Peer <= p.Draft.Contributors[i-1].Peer {
			return malformed
		}
		total += c.Samples
	}
	if len(p.Runs) > MaxRuns || !p.Pack.Valid() || p.Scales < 0 || p.Scales > layout.MaxBytes || p.Scales%4 != 0 {
		return malformed
	}
	at := 0
	for _, r := range p.Runs {
		if !r.Kind.Valid() || r.Size < 0 || r.Size > layout.MaxBytes || (at|r.Size)%r.Kind.Width() != 0 || r.Wraps && r.Kind.Width() < 4 {
			return malformed
		}
		at += r.Size
	}
	return nil
}

// Round is the round that m concerns, for logs, or 0 if it does not say.
func (m *Message) Round() int {
	switch {
	case m.Status != nil && !m.Status.Head.IsZero():
		return m.Status.Head.Round + 1
	case m.Plan != nil && !m.Plan.Base.IsZero():
		return m.Plan.Base.Round + 1
	}
	return 0
}
