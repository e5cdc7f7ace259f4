package round

import (
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
)

// recoverVote reads the promises to a ballot, and returns the vote whose value the
// attempt must adopt, or a zero one if it is free to sum. ok is false while the
// promises are too few to tell.
func (m *Machine) recoverVote(b Ballot, promisers []*Status) (highest Vote, ok bool) {
	for _, s := range m.peers {
		// A peer that has said goodbye still serves its model while it lingers.
		lingers := m.live(s.Peer) && m.current(s) && m.vacated(s) && s.Vote.Accepted.Less(b)
		if (lingers || includes(promisers, s)) && highest.Accepted.Less(s.Vote.Accepted) {
			highest = s.Vote
		}
	}
	promised := m.count(question{
		agrees:  func(s *Status) bool { return includes(promisers, s) },
		excused: func(s *Status) bool { return !b.Less(s.Vote.Promised) && !highest.Accepted.Less(s.Vote.Accepted) },
	})
	if !promised.Reached() || highest.Accepted.IsZero() {
		return highest, promised.Reached()
	}

	values := m.valuesOf(highest.Accepted)
	if len(values) == 1 || m.head == nil {
		return highest, true
	}
	values = slices.DeleteFunc(values, func(v Hash) bool { return !m.mayHaveChosen(highest.Accepted, v, promisers) })
	if len(values) == 1 {
		highest.Value = values[0]
	}
	// Once every seat has answered, only votes that are lost could tell them apart.
	silent := slices.ContainsFunc(m.head.Roster, func(seat Seat) bool {
		s := m.statuses[seat.Peer]
		return s == nil || !includes(promisers, s)
	})
	return highest, len(values) <= 1 || !silent || m.rule().quorum.AllowsForks()
}

// mayHaveChosen reports whether value is chosen under b, or can still come to be.
// Only promisers and those that have said goodbye have given their last word on b.
func (m *Machine) mayHaveChosen(b Ballot, value Hash, promisers []*Status) bool {
	var perhapsFor, against int
	for _, seat := range m.head.Roster {
		switch s := m.statuses[seat.Peer]; {
		case s == nil || !m.current(s) || s.Amnesia && s.Vote.Accepted != b:
			perhapsFor++
		case s.Vote.Accepted == b && s.Vote.Value == value, b.Less(s.Vote.Accepted):
			perhapsFor++
		case seat.vacatedBy(s):
		case s.Vote.Accepted == b || includes(promisers, s):
			against++
		default:
			perhapsFor++
		}
	}
	return quorum.MayHaveChosen(perhapsFor, against)
}
