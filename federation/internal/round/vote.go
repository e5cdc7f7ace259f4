package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// promise joins the highest ballot that any peer has joined in this round.
func (m *Machine) promise() {
	for _, s := range m.peers {
		if m.current(s) {
			m.promiseTo(s.Vote.Promised)
		}
	}
}

func (m *Machine) promiseTo(b Ballot) {
	if !m.me.Vote.Promised.Less(b) {
		return
	}
	m.me.Vote.Promised, m.open.quiet = b, since{}
	// A promise to the first attempt shuts nothing out, so it need not outlast a crash.
	m.unsaved = m.unsaved || b.Attempt > firstAttempt
	if w := m.work; w != nil && w.Plan.Base == m.me.Head && w.Plan.Ballot.Less(b) {
		m.stop(w)
	}
}

func (m *Machine) accept(b Ballot, manifest *Manifest) {
	m.accepted, m.unsaved, m.voteUnsaved = manifest, true, true
	m.me.Vote.Accepted, m.me.Vote.Value = b, manifest.ID()
}

// learn commits the manifest that this peer has accepted, once it is known that a
// quorum has.
func (m *Machine) learn() {
	if m.voteUnsaved || m.retract() {
		return
	}
	if b := m.me.Vote.Accepted; !b.IsZero() {
		m.decide(b, m.me.Vote.Value)
	}
	if a := m.open.attempt; a != nil && a.plan != nil {
		// The proposer need not be among those that store the model.
		for _, value := range m.valuesOf(a.ballot) {
			m.decide(a.ballot, value)
		}
	}
	if m.accepted == nil {
		return
	}
	switch chosen, byMajority := m.chosen(m.accepted.ID()); {
	case !chosen:
	case m.accepted.Sealing != nil:
		m.startOpening()
	default:
		m.commit(m.lineage.extend(m.accepted, byMajority))
		m.listMissed()
	}
}

// valuesOf lists what peers have voted for under a ballot, which is seldom more than one.
func (m *Machine) valuesOf(b Ballot) (values []Hash) {
	for _, s := range m.peers {
		if s.Vote.Accepted == b && m.current(s) && !slices.Contains(values, s.Vote.Value) {
			values = append(values, s.Vote.Value)
		}
	}
	return values
}

func (m *Machine) decide(b Ballot, value Hash) {
	if !m.me.Decided.IsZero() {
		return
	}
	accepted := question{
		agrees:  func(s *Status) bool { return m.current(s) && s.Vote.Accepted == b && s.Vote.Value == value },
		excused: func(s *Status) bool { return !b.Less(s.Vote.Promised) },
	}
	if m.count(accepted).Reached() && m.openable(b, value) {
		m.me.Decided, m.me.DecidedByFew = value, !m.countMajority(accepted).Reached()
		// A peer that only overheard the votes leaves the word to the proposer.
		m.toAll = m.toAll || m.proposer() == m.me.Peer
	}
}

// chosen reports whether any peer has said that id is.
func (m *Machine) chosen(id Hash) (chosen, byMajority bool) {
	for _, s := range m.peers {
		chosen = chosen || s.Head.ID == id || s.Decided == id || s.Opened == id
		byMajority = byMajority || s.Head.ID == id && !s.Unconfirmed || s.Decided == id && !s.DecidedByFew
	}
	return chosen, byMajority
}

// commit makes l this peer's history.
func (m *Machine) commit(l lineage) {
	if w := m.work; w != nil && w.Receives {
		m.stop(w)
	}
	m.stopOpening()
	first, head := m.head == nil, l.Head()
	if l.Drops(m.head) && m.me.Term != 0 {
		m.lost, m.out.Dropped = true, m.head
	}
	if !first && head.JobID != m.head.JobID {
		m.me.Final = 0
	}
	m.setLineage(l)
	m.accepted, m.open, m.refusals = nil, openRound{}, nil
	s := &m.me
	s.Vote, s.Decided, s.DecidedByFew = Vote{}, Hash{}, false
	s.Offer, s.Founder, s.Cleared, s.Missed = nil, nil, Hash{}, nil
	if _, counted := head.Contribution(s.Peer); counted {
		s.Holding = false
	}
	m.out.Commit, m.unsaved = head, true
	// Rounds begin to wait for a newcomer now, and peers that have finished wait
	// to hear from each other before they exit.
	if first && !m.seated(s) || m.finished(s) {
		m.tellAllIfCheap()
	}
}

// best is the standing of the winning history among the members.
func (m *Machine) best() Standing {
	best := m.me.Standing()
	for _, s := range m.peers {
		if (s.Head.ID != best.Head.ID || s.Unconfirmed || best.Confirmed.ID != best.Head.ID) && s.Standing().Beats(best) && m.live(s.Peer) && !m.pinnedAgainst(s.Head) {
			best = s.Standing()
		}
	}
	return best
}

// holdersOf lists the members whose head is r.
func (m *Machine) holdersOf(r Ref) []peer.ID {
	return idsOf(filter(m.peers, func(s *Status) bool { return !r.IsZero() && s.Head == r && m.live(s.Peer) }))
}

// Behind reports whether a member has a history that wins over this peer's.
func (m *Machine) Behind() bool {
	best := m.best()
	return best.Beats(m.me.Standing()) && !m.lineage.leadsThrough(best.Head)
}
