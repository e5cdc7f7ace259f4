package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
)

// Trainers that set MinPeers can commit rounds without a majority, so a job can
// fork. This file decides which side wins.
//
// A round is confirmed when a majority stands behind it and all rounds before it.
// With the default quorum every round is, as it is committed. A round that fewer
// committed is confirmed later, if most of the trainers come to hold it. The history
// with the later confirmed round wins, and only between equals the longer one.

// Standing is what two peers' histories are compared by.
type Standing struct {
	// Confirmed is Head, an ancestor of it, or zero.
	Confirmed, Head Ref
}

// Beats reports whether s wins over o.
func (s Standing) Beats(o Standing) bool {
	if s.Confirmed.ID != o.Confirmed.ID {
		return s.Confirmed.Beats(o.Confirmed)
	}
	return s.Head.Beats(o.Head)
}

// Standing takes the head of a peer that predates confirmation for confirmed, since
// such a peer yields only to a longer history.
func (s *Status) Standing() Standing {
	if s.Unconfirmed {
		return Standing{s.Confirmed, s.Head}
	}
	return Standing{s.Head, s.Head}
}

// maxNext bounds Anchor.Next. Peers learn of a confirmation within a few rounds of
// each other.
const maxNext = 256

// Anchor is the last confirmed round of a history whose head is not confirmed.
type Anchor struct {
	// Round is zero if not even the job's start is confirmed.
	Round Ref `cbor:"1,keyasint,omitzero"`
	// Roster is that round's, less those that have said goodbye since. It is nil
	// if this peer never held the round, and must then wait for the word of others.
	Roster []peer.ID `cbor:"2,keyasint"`
	// Next holds the IDs of the first rounds after it. A peer that returns after
	// more rounds than a history keeps may know one of them to be confirmed.
	Next []Hash `cbor:"3,keyasint,omitempty"`
}

// For is the anchor that holds once a peer has fallen back to an earlier head.
func (a *Anchor) For(head *Manifest) *Anchor {
	if a == nil || head == nil || head.Round < a.firstAfter() {
		return nil
	}
	return &Anchor{a.Round, a.Roster, a.Next[:min(len(a.Next), head.Round+1-a.firstAfter())]}
}

// lineage is a history, and how much of it is confirmed. It is a value: its methods
// leave what they were called on as it was.
type lineage struct {
	History
	anchor *Anchor // nil if the head is confirmed
}

func (l lineage) standing() Standing {
	head := l.Head().Ref()
	if l.anchor != nil {
		return Standing{l.anchor.Round, head}
	}
	return Standing{head, head}
}

// extend adds a round on top. byMajority says that a majority of the seats chose it.
func (l lineage) extend(m *Manifest, byMajority bool) lineage {
	a := l.anchor
	if a == nil && !byMajority {
		a = &Anchor{Round: l.Head().Ref(), Roster: []peer.ID{}}
		if head := l.Head(); head != nil {
			a.Roster = head.Trainers()
		}
	}
	if a != nil && len(a.Next) < maxNext && m.Round == a.firstAfter()+len(a.Next) {
		a = &Anchor{a.Round, a.Roster, append(slices.Clip(a.Next), m.ID())}
	}
	return lineage{append(l.History, m).Trim(), a}
}

func (a *Anchor) firstAfter() int {
	if a.Round.IsZero() {
		return 0
	}
	return a.Round.Round + 1
}

// leadsThrough reports whether r is known to be the head, or an ancestor that is
// not before the anchor.
func (l lineage) leadsThrough(r Ref) bool {
	if a := l.anchor; a != nil && !r.IsZero() {
		if i := r.Round - a.firstAfter(); r == a.Round || i >= 0 && i < len(a.Next) && a.Next[i] == r.ID {
			return true
		}
	}
	return l.Has(r)
}

// confirm moves the anchor up to r, which the history leads through.
func (l lineage) confirm(r Ref) lineage {
	switch old := l.anchor; {
	case old == nil || !r.Beats(old.Round) || r.Round > l.Head().Round:
	case r.ID == l.Head().ID():
		l.anchor = nil
	default:
		a := &Anchor{Round: r}
		if i := r.Round + 1 - old.firstAfter(); i <= len(old.Next) {
			a.Roster, a.Next = old.Roster, slices.Clone(old.Next[i:])
		}
		if l.Has(r) {
			a.Roster = l.At(r.Round).Trainers()
		}
		for m := l.At(r.Round + 1 + len(a.Next)); m != nil && len(a.Next) < maxNext; m = l.At(m.Round + 1) {
			a.Next = append(a.Next, m.ID())
		}
		l.anchor = a
	}
	return l
}

// hearsay confirms what any peer knows to be confirmed of l.
func (m *Machine) hearsay(l lineage) lineage {
	for _, status := range m.peers {
		if s := status.Standing(); l.anchor != nil && (l.leadsThrough(s.Confirmed) || l.leadsThrough(s.Head)) {
			l = l.confirm(s.Confirmed)
		}
	}
	return l
}

// fetched is the lineage that a history from another peer would have here. confirmed
// is the best known when it was asked for, as all who know of one may have moved on since.
func (m *Machine) fetched(h History, confirmed Ref) lineage {
	if !h.Has(m.me.Head) {
		unknown := &Anchor{}
		if h[0].Round == 0 {
			unknown.Roster = []peer.ID{}
		}
		l := lineage{h, unknown}
		if h.Has(confirmed) {
			l = l.confirm(confirmed)
		}
		return m.hearsay(l)
	}
	l := m.lineage
	for _, next := range h[m.me.Head.Round+1-h[0].Round:] {
		l = l.extend(next, false)
	}
	return m.hearsay(l)
}

// updateAnchor confirms the rounds that have gained a majority since they were committed.
func (m *Machine) updateAnchor() {
	old := m.lineage.anchor
	if old == nil {
		return
	}
	l := m.hearsay(m.lineage)
	if a := l.anchor; a != nil && a.Roster != nil {
		left := func(p peer.ID) bool { s := m.statuses[p]; return s != nil && s.Role == Left && l.leadsThrough(s.Head) }
		if slices.ContainsFunc(a.Roster, left) {
			l.anchor = &Anchor{a.Round, slices.DeleteFunc(slices.Clone(a.Roster), left), a.Next}
		}
		l = l.confirm(m.heldByMost(l))
	}
	if l.anchor != old {
		m.setLineage(l)
		m.unsaved = m.unsaved || m.me.Role == Trainer // any other may have halted for its disk
	}
}

// heldByMost is the newest round of l that a majority holds, of the anchor's roster
// and the head's together.
func (m *Machine) heldByMost(l lineage) Ref {
	head := l.Head()
	voters := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.anchor.Roster, head.Trainers()))))
	need := quorum.Majority(len(voters))
	if l.anchor.Round.IsZero() {
		need = max(need, quorum.Majority(m.rule().peers))
	}
	var held []int
	for _, p := range voters {
		newest := -1
		if _, contributed := head.Contribution(p); contributed {
			newest = head.Round - 1
		}
		if s := m.statuses[p]; s != nil && l.Has(s.Head) {
			newest = max(newest, s.Head.Round)
		}
		held = append(held, newest)
	}
	if slices.Sort(held); len(held) < need {
		return Ref{}
	}
	return l.At(held[len(held)-need]).Ref()
}

func (m *Machine) setLineage(l lineage) {
	m.lineage, m.head = l, l.Head()
	m.me.Head, m.me.Unconfirmed, m.me.Confirmed = m.head.Ref(), l.anchor != nil, Ref{}
	if l.anchor != nil {
		m.me.Confirmed = l.anchor.Round
	}
	if m.me.Opened = (Hash{}); m.head != nil {
		m.me.Opened = m.head.Opens
	}
}

// isAhead reports whether s has a history that wins over this peer's.
func (m *Machine) isAhead(s *Status) bool { return s.Standing().Beats(m.me.Standing()) }

// Lost reports whether this peer has given up rounds for another history, and has
// yet to be Told.
func (m *Machine) Lost() bool { return m.lost }

// Told says that the trainer has learned of the lost rounds.
func (m *Machine) Told() { m.unsaved, m.lost = m.unsaved || m.lost, false }
