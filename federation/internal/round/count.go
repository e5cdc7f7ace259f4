package round

import (
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
)

// rule is the strictest of the live trainers' policies.
type rule struct {
	peers  int
	wait   time.Duration
	quorum quorum.Rule
}

func (m *Machine) rule() rule {
	mine := m.me.Policy
	r := rule{mine.Peers, mine.Wait, quorum.Rule{Min: mine.MinPeers}}
	r.quorum.Majority = m.secure()
	for _, s := range m.peers {
		if !m.trains(s) {
			continue
		}
		r.peers, r.quorum = max(r.peers, s.Policy.Peers), r.quorum.With(s.Policy.MinPeers)
		if r.wait == 0 || s.Policy.Wait > 0 && s.Policy.Wait < r.wait {
			r.wait = s.Policy.Wait
		}
	}
	return r
}

// question is what a count asks of each peer's status.
type question struct {
	// agrees is asked of trainers.
	agrees func(*Status) bool
	// excused says whether the last vote of a peer that has said goodbye in this
	// round leaves the outcome as it is.
	excused func(*Status) bool
}

// count counts by the trainers' own rule.
func (m *Machine) count(q question) quorum.Count {
	return m.rule().quorum.Count(m.agreeing(q), m.countMajority(q))
}

func (m *Machine) agreeing(q question) (trainers int) {
	for _, s := range m.peers {
		if s.Role == Trainer && q.agrees(s) {
			trainers++
		}
	}
	return trainers
}

// countMajority counts by the default rule. A job that has yet to start has no
// seats, so there it takes a majority of the trainers that it waits for.
func (m *Machine) countMajority(q question) quorum.Count {
	if m.head == nil {
		return quorum.Count{Have: m.agreeing(q), Need: quorum.Majority(max(m.rule().peers, len(m.trainers())))}
	}
	seats := quorum.Seats{Total: len(m.head.Roster)}
	for _, seat := range m.head.Roster {
		switch s := m.statuses[seat.Peer]; {
		case s == nil, s.Amnesia && m.secure():
		case seat.vacatedBy(s):
			// One that went on to a later round may have helped to choose this one.
			wentOn := s.Head.Beats(m.me.Head) || m.isAhead(s)
			if !s.Amnesia && !wentOn && (!m.current(s) || q.excused(s)) {
				seats.Excused++
			}
			if s.Role == Trainer && q.agrees(s) {
				seats.Returned++
			}
		case s.Role != Trainer || s.seat() != seat || !q.agrees(s):
		case s.Amnesia:
			seats.Forgetful++
		default:
			seats.Yes++
		}
	}
	return seats.Count()
}

// forecast counts the given trainers, which are in order, as if they had voted.
func (m *Machine) forecast(trainers []*Status) quorum.Count {
	return m.count(question{
		agrees:  func(s *Status) bool { return includes(trainers, s) },
		excused: func(*Status) bool { return true },
	})
}
