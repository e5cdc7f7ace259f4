package round

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// In a secure job a round votes on a sealed sum, and opens it only once it is chosen.
// Two opened sums of one round would give away whoever is in just one of them, so here
// a round is never run again. That takes these rules, besides those of the package:
//
//   - The quorum is a majority, whatever MinPeers says.
//   - A seat that may have lost a vote does not count. One that has lost all record of
//     them has lost its key too, and is a stranger until a round seats it anew.
//   - The sealed sum is on stable storage before the vote for it is: see package store.
//
// A sum that is chosen can never be replaced, so it must be possible to open it:
//
//   - It is chosen only once a majority of its holders has accepted it too.
//   - A trainer that has accepted a sum says no goodbye. If it goes, it has crashed.
//   - Goodbyes are final, so once too many holders have said one, the sum can never be
//     chosen. Those who have accepted it then retract their votes, and the round goes on.

const (
	// MinHidden is the fewest updates that a secure round sums.
	MinHidden = 3
	// MaxHidden is the most. With more, their rounding errors
	// could exceed a millionth of the largest change.
	MaxHidden = 1024
)

// Nonce makes an offer's masks unlike those of any other.
type Nonce [16]byte

// Sealing is what the keys of a secure attempt are derived from.
type Sealing struct {
	Ballot Ballot `cbor:"1,keyasint"`
	// Holders get shares of the seals. They are the seats that have not been given up
	// and all who receive the sum, sorted by peer.
	Holders []Seat `cbor:"2,keyasint"`
	// Nonces has one for each contributor.
	Nonces []Nonce `cbor:"3,keyasint"`
	// Metrics has, for each one in the sum, the samples of those who report it.
	Metrics map[string]int64 `cbor:"4,keyasint,omitempty"`
}

// Opening carries a holder's shares of the seals to one that collects them, or the seeds
// back. Box is for that one peer.
type Opening struct {
	Of    Hash   `cbor:"1,keyasint"`
	Seeds bool   `cbor:"2,keyasint,omitempty"`
	Box   []byte `cbor:"3,keyasint"`
}

// maxBox bounds Opening.Box.
const maxBox = 1024

// Holder finds p among the holders.
func (s *Sealing) Holder(p peer.ID) (int, bool) { return slices.BinarySearchFunc(s.Holders, p, bySeat) }

func (s *Sealing) threshold() int { return len(s.Holders)/2 + 1 }

// checkSecure refuses a manifest that is secure only in part.
func (m *Manifest) checkSecure() error {
	for i, seat := range m.Roster {
		if (seat.Key != secure.PublicKey{}) != m.Secure() || m.Secure() && i > 0 && seat.Peer <= m.Roster[i-1].Peer {
			return errors.New("the manifest's roster is malformed")
		}
	}
	if m.Sealing == nil {
		return nil
	}
	if !m.Secure() || m.Round == 0 {
		return errors.New("the manifest is sealed, and is of no secure round")
	}
	return m.Sealing.check(m.Contributors)
}

func (s *Sealing) check(contributors []Contributor) error {
	stranger := func(c Contributor) bool { _, ok := s.Holder(c.Peer); return !ok }
	if len(contributors) < MinHidden || len(s.Nonces) != len(contributors) || len(s.Holders) > MaxPeers || len(s.Metrics) > 4*MaxMetrics ||
		!slices.IsSorted(peersOf(s.Holders)) || slices.ContainsFunc(contributors, stranger) {
		return errors.New("the manifest's sealing is malformed")
	}
	return nil
}

// Secure reports whether m is of a secure job.
func (m *Manifest) Secure() bool { return m != nil && m.Roster[0].Key != secure.PublicKey{} }

// Voted is the ID of the manifest that the vote for m's round was on.
func (m *Manifest) Voted() Hash {
	if m != nil && !m.Opens.IsZero() {
		return m.Opens
	}
	return m.ID()
}

// Outline is what a peer that does not train may know of a secure round. It has another ID.
func (m *Manifest) Outline() *Manifest {
	return Manifest{
		Version: m.Version, Job: m.Job, JobID: m.JobID, Round: m.Round, Parent: m.Parent, Spec: m.Spec,
		Contributors: m.Contributors, Roster: m.Roster, Samples: m.Samples, Bases: m.Bases,
	}.Seal(Hash{})
}

func (s *Status) secure() bool { return s.Key != secure.PublicKey{} }

func (m *Machine) secure() bool { return m.me.secure() }

// Party has this peer's key in a secure job, and is nil in any other.
func (m *Machine) Party() *secure.Party { return m.party }

// SetKey must come before Join, unless the peer has a key just if the job is secure.
func (m *Machine) SetKey(key secure.PrivateKey) {
	m.setKey(key)
	m.unsaved = true
}

func (m *Machine) setKey(key secure.PrivateKey) {
	if m.key, m.party, m.me.Key = key, nil, (secure.PublicKey{}); key != (secure.PrivateKey{}) {
		m.party = PartyOf(m.me.Peer, key)
		m.me.Key = m.party.Public
	}
}

// PartyOf mixes the peer's ID into its stored key, so that two peers with copies of one
// folder do not share their masks.
func PartyOf(self peer.ID, key secure.PrivateKey) *secure.Party {
	return secure.NewParty(secure.PrivateKey(codec.Sum(append(key[:], self...))))
}

func withSamples(offers []*Status) int {
	return len(filter(offers, func(s *Status) bool { return s.Offer.Samples > 0 }))
}

// tooFewToHide is false where no offer has samples, as the trainers are to be told of that.
func (m *Machine) tooFewToHide(offers []*Status) bool {
	if !m.secure() {
		return false
	}
	n := withSamples(offers)
	return n > 0 && n < MinHidden
}

// seal makes a plan that sums into a secure one, and reports whether it can be.
func (m *Machine) seal(p *Plan, receivers []*Status) bool {
	d, sealing := p.Draft, &Sealing{Ballot: p.Ballot, Metrics: map[string]int64{}}
	for _, s := range receivers {
		sealing.Holders = append(sealing.Holders, s.seat())
	}
	for _, seat := range m.head.Roster {
		i, receives := sealing.Holder(seat.Peer)
		if s := m.statuses[seat.Peer]; !receives && (s == nil || !seat.vacatedBy(s)) {
			sealing.Holders = slices.Insert(sealing.Holders, i, seat)
		}
	}
	reporters := map[string]int{}
	for _, c := range d.Contributors {
		offer := m.statuses[c.Peer].Offer
		sealing.Nonces = append(sealing.Nonces, offer.Nonce)
		for name := range offer.Metrics {
			if _, kept := d.Metrics[name]; kept {
				sealing.Metrics[name] += c.Samples
				reporters[name]++
			}
		}
	}
	for name, n := range reporters {
		if n < MinHidden {
			delete(sealing.Metrics, name)
		}
	}
	if len(d.Contributors) < MinHidden {
		return false
	}
	d.Sealing, d.Base, d.Metrics = sealing, Hash{}, nil
	p.Runs, p.Scales = m.method.Sealed(d)
	return true
}

// mayMask reports whether this contributor may follow a plan. In a secure job that must
// be sealed, with masks that it has never used.
func (m *Machine) mayMask(p *Plan) bool {
	s := p.Draft.Sealing
	if s == nil || !m.secure() {
		return s == nil && !m.secure()
	}
	holder, _ := s.Holder(m.me.Peer)
	at := slices.IndexFunc(p.Draft.Contributors, func(c Contributor) bool { return c.Peer == m.me.Peer })
	if s.Ballot != p.Ballot || !m.open.masked.Less(p.Ballot) || s.Holders[holder].Key != m.me.Key || s.Nonces[at] != m.me.Offer.Nonce {
		return false
	}
	m.open.masked = p.Ballot
	return true
}

// openable reports whether enough holders have accepted a value under one ballot.
func (m *Machine) openable(b Ballot, value Hash) bool {
	var sealing *Sealing
	switch a := m.open.attempt; {
	case !m.secure() || m.head == nil:
		return true
	case m.accepted.ID() == value:
		sealing = m.accepted.Sealing
	case a != nil && a.ballot == b && a.plan != nil && a.plan.Draft != nil:
		sealing = a.plan.Draft.Sealing
	}
	return sealing != nil && m.countHolders(sealing, func(holder Seat, s *Status) bool {
		return s.seat() == holder && m.current(s) && s.Vote.Accepted == b && s.Vote.Value == value
	}) >= sealing.threshold()
}

func (m *Machine) countHolders(sealing *Sealing, counts func(Seat, *Status) bool) (n int) {
	for _, holder := range sealing.Holders {
		if s := m.statuses[holder.Peer]; s != nil && counts(holder, s) {
			n++
		}
	}
	return n
}

// retract takes back a vote for a sum that can never be chosen, and reports whether it did.
func (m *Machine) retract() bool {
	if m.accepted == nil || m.accepted.Sealing == nil {
		return false
	}
	sealing := m.accepted.Sealing
	gone := m.countHolders(sealing, func(holder Seat, s *Status) bool {
		return holder.vacatedBy(s) && !s.Amnesia && (m.current(s) || s.Head.Round < m.head.Round)
	})
	if len(sealing.Holders)-gone >= sealing.threshold() {
		return false
	}
	m.accepted, m.me.Vote, m.unsaved = nil, Vote{Promised: m.me.Vote.Promised}, true
	return true
}

// maySayGoodbye is false where a secure round may yet need this peer's shares, or could
// not rely on its word that it has voted for nothing.
func (m *Machine) maySayGoodbye() bool {
	return !m.secure() || m.round() >= m.forgotBefore && (m.head == nil || m.accepted == nil && m.seated(&m.me))
}

// mayPassOn keeps a peer that only carries from shrinking a secure job's quorum.
func (m *Machine) mayPassOn(from peer.ID) bool {
	s := m.statuses[from]
	return !m.head.Secure() || s != nil && s.secure()
}

// pinnedAgainst reports whether r is another opening of the head's round. A strategy
// that differs by machine gives those, and no seat may vote on top of two.
func (m *Machine) pinnedAgainst(r Ref) bool {
	return m.accepted != nil && m.head.Secure() && r.Round == m.head.Round && r.JobID == m.head.JobID && r.ID != m.head.ID()
}

func (m *Machine) startOpening() {
	// Any other waits until it can fetch the round.
	holds := slices.ContainsFunc(m.accepted.Sealing.Holders, func(holder Seat) bool { return holder.Key == m.me.Key })
	if holds && m.opening == nil && m.now >= m.retryOpening {
		m.opening = &Task{Opens: m.accepted, Receives: true, started: m.now, progress: m.now}
		m.out.Start = append(m.out.Start, m.opening)
	}
}

func (m *Machine) stopOpening() {
	m.stop(m.opening)
	m.opening = nil
}

// Collectors lists, in the order in which they are to be asked, the live holders that
// may open a manifest for the others. The first is the same for all, as a rule.
func (m *Machine) Collectors(sealed *Manifest) []peer.ID {
	holders := slices.DeleteFunc(peersOf(sealed.Sealing.Holders), func(p peer.ID) bool {
		s := m.statuses[p]
		return s == nil || !m.live(p) || s.Role != Trainer && s.Opened != sealed.ID()
	})
	first, _ := slices.BinarySearch(holders, sealed.Sealing.Ballot.Proposer)
	return slices.Concat(holders[first:], holders[:first])
}

// explainSealed says why the sum that this peer has accepted is not chosen.
func (m *Machine) explainSealed() (blocked bool, text string) {
	sealing := m.accepted.Sealing
	away := slices.DeleteFunc(slices.Clone(sealing.Holders), func(holder Seat) bool {
		s := m.statuses[holder.Peer]
		return s != nil && s.seat() == holder && m.trains(s) && !s.Amnesia
	})
	if len(sealing.Holders)-len(away) >= sealing.threshold() {
		return false, "a quorum to store the round's sealed sum"
	}
	return true, fmt.Sprintf("trainers: it takes %d to open the round's sum, and %s cannot help", sealing.threshold(), Names(peersOf(away))) + m.explainLostVotes()
}

// explainLostVotes names the trainers that are here and do not count.
func (m *Machine) explainLostVotes() string {
	lost := idsOf(filter(m.trainers(), func(s *Status) bool {
		seat, had := m.head.Seat(s.Peer)
		return had && (s.Key != seat.Key || m.current(s) && s.Amnesia)
	}))
	if len(lost) == 0 {
		return ""
	}
	return "; files are lost on " + Names(lost) + ", which therefore cannot vote in this secure round. If too few are left, start a job of another name from this one's model"
}
