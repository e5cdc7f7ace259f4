package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// round is the number of the round being decided.
func (m *Machine) round() int {
	if m.head == nil {
		return 0
	}
	return m.head.Round + 1
}

// current reports whether s speaks of the round being decided.
func (m *Machine) current(s *Status) bool { return s.Head.ID == m.me.Head.ID }

func (m *Machine) live(p peer.ID) bool {
	_, member := m.links[p]
	if s := m.statuses[p]; len(m.foreign) > 0 && s != nil && slices.Contains(m.foreign, s.Head.JobID) {
		return false
	}
	return member && !m.absent[p] || p == m.me.Peer
}

func (m *Machine) finished(s *Status) bool {
	return s.Policy.Last > 0 && m.round() > s.Policy.Last
}

// vacated reports whether s shows that its peer has given up a seat.
func (m *Machine) vacated(s *Status) bool {
	seat, ok := m.head.Seat(s.Peer)
	return ok && (s.Life > seat.Life || s.Life == seat.Life && s.Role == Left)
}

// seated reports whether s is of the life that the roster names.
func (m *Machine) seated(s *Status) bool {
	seat, ok := m.head.Seat(s.Peer)
	return ok && s.Life == seat.Life && s.Role != Left
}

// trainers lists the live trainers, by peer. While the job is new, those are the
// founders that share this peer's form.
func (m *Machine) trainers() []*Status {
	found := make([]*Status, 0, len(m.peers))
	for _, p := range m.peers {
		s := m.statuses[p]
		if s.Role != Trainer || !m.live(p) {
			continue
		}
		if f := m.me.Founder; f == nil || s.Founder != nil && s.Founder.Form == f.Form {
			found = append(found, s)
		}
	}
	return found
}

// rule is the strictest of the trainers' policies.
type rule struct {
	Policy
	majority bool // some trainer keeps the default quorum
}

func (m *Machine) rule() rule {
	r := rule{Policy: m.me.Policy}
	for _, s := range m.trainers() {
		r.Peers, r.MinPeers = max(r.Peers, s.Policy.Peers), max(r.MinPeers, s.Policy.MinPeers)
		if r.Wait == 0 || s.Policy.Wait > 0 && s.Policy.Wait < r.Wait {
			r.Wait = s.Policy.Wait
		}
		r.majority = r.majority || s.Policy.MinPeers == 0
	}
	return r
}

// tally is a count of votes against the quorum.
type tally struct{ have, need int }

func (t tally) ok() bool { return t.have >= t.need }

// count tallies the trainers for which votes holds. excused says whether a
// vacated seat, whose peer last spoke of this round, may be left out.
func (m *Machine) count(votes, excused func(*Status) bool) tally {
	r := m.rule()
	var all tally
	for _, s := range m.statuses {
		if s.Role == Trainer && votes(s) {
			all.have++
		}
	}
	all.need = r.MinPeers
	if !r.majority && r.MinPeers > 0 || !all.ok() {
		return all
	}
	return m.countMajority(votes, excused)
}

// countMajority is count for the default quorum.
func (m *Machine) countMajority(votes, excused func(*Status) bool) tally {
	if m.head != nil {
		return m.countSeats(votes, excused)
	}
	t := tally{need: majority(max(m.rule().Peers, len(m.trainers())))}
	for _, s := range m.statuses {
		if s.Role == Trainer && votes(s) {
			t.have++
		}
	}
	return t
}

func majority(of int) int { return of/2 + 1 }

// countSeats asks for a majority of the roster less those that said goodbye.
//
// Peers may know of different goodbyes, yet any two quorums still meet, because
// a goodbye is a last answer to every ballot: it is excused only where the vote
// that it shows would not have changed the outcome.
func (m *Machine) countSeats(votes, excused func(*Status) bool) tally {
	var left, have, unsure, returned int
	for _, seat := range m.head.Roster {
		s := m.statuses[seat.Peer]
		switch {
		case s == nil:
		case m.vacated(s):
			if !s.Amnesia && !s.Head.Beats(m.me.Head) && !m.isAhead(s) && (!m.current(s) || excused(s)) {
				left++
			}
			if s.Role == Trainer && votes(s) {
				returned++
			}
		case s.Role != Trainer || !m.seated(s) || !votes(s):
		case s.Amnesia:
			unsure++
		default:
			have++
		}
	}
	seats := len(m.head.Roster) - left
	switch {
	case seats == 0:
		// Everyone's last vote is known, so those who came back can go on.
		return tally{returned, majority(len(m.head.Roster))}
	case have+unsure == seats, have+unsure+returned == len(m.head.Roster):
		// A lost vote can hide nothing when every seat answers.
		return tally{seats, majority(seats)}
	}
	return tally{have, majority(seats)}
}

// countOf tallies the given trainers, as a forecast of the votes to come.
func (m *Machine) countOf(trainers []*Status) tally {
	among := make(map[*Status]bool, len(trainers))
	for _, s := range trainers {
		among[s] = true
	}
	return m.count(func(s *Status) bool { return among[s] }, func(*Status) bool { return true })
}

// learn commits the manifest that this peer has acknowledged, once it is known
// that a quorum has.
func (m *Machine) learn() {
	if b := m.me.Vote.Accepted; !b.IsZero() {
		m.decide(b, m.me.Vote.Value)
	}
	if a := m.slot.attempt; a != nil && a.plan != nil {
		// The proposer need not be among those that store the model.
		for _, p := range a.plan.Peers {
			if s := m.statuses[p]; s != nil && m.current(s) && s.Vote.Accepted == a.ballot {
				m.decide(a.ballot, s.Vote.Value)
				break
			}
		}
	}
	if m.accepted != nil && m.chosen(m.accepted.ID()) {
		m.commit(m.lineage.extend(m.accepted, m.chosenByMajority(m.accepted.ID())))
	}
}

func (m *Machine) decide(b Ballot, value Hash) {
	acknowledged := func(s *Status) bool { return m.current(s) && s.Vote.Accepted == b && s.Vote.Value == value }
	excused := func(s *Status) bool { return !b.Less(s.Vote.Promised) }
	if m.me.Decided.IsZero() && m.count(acknowledged, excused).ok() {
		m.me.DecidedByFew = !m.countMajority(acknowledged, excused).ok()
		// A peer that only overheard the acknowledgements leaves it to the proposer.
		m.me.Decided, m.loud = value, m.loud || m.proposer() == m.me.Peer
	}
}

// chosen reports whether any peer has said that id is committed.
func (m *Machine) chosen(id Hash) bool {
	for _, s := range m.statuses {
		if s.Head.ID == id || s.Decided == id {
			return true
		}
	}
	return false
}

func (m *Machine) chosenByMajority(id Hash) bool {
	for _, s := range m.statuses {
		if s.Head.ID == id && !s.Unconfirmed || s.Decided == id && !s.DecidedByFew {
			return true
		}
	}
	return false
}

// commit makes l this peer's history.
func (m *Machine) commit(l lineage) {
	if w := m.work; w != nil && w.Receives {
		m.stop(w)
	}
	first, manifest := m.head == nil, l.Head()
	if l.Drops(m.head) {
		m.lost, m.out.Dropped = true, m.head
	}
	m.setLineage(l)
	m.accepted, m.slot, m.witnessed = nil, slot{}, true
	s := &m.me
	s.Vote, s.Offer, s.Founder, s.Decided, s.DecidedByFew, s.Cleared = Vote{}, nil, nil, Hash{}, false, Hash{}
	if _, counted := manifest.Contribution(s.Peer); counted {
		s.Holding = false
	}
	m.out.Commit, m.unsaved = manifest, true
	// Rounds begin to wait for a newcomer now, and peers that have finished wait
	// to hear from each other before they exit.
	if first && !m.seated(s) || m.finished(s) {
		m.hail()
	}
}

// best is the standing of the winning history among the members.
func (m *Machine) best() Standing {
	var best Standing
	for _, p := range m.peers {
		if s := m.statuses[p].Standing(); s.Beats(best) && m.live(p) {
			best = s
		}
	}
	return best
}

// holdersOf lists the members whose head is r.
func (m *Machine) holdersOf(r Ref) (holders []peer.ID) {
	for _, p := range m.peers {
		if !r.IsZero() && m.statuses[p].Head == r && m.live(p) {
			holders = append(holders, p)
		}
	}
	return holders
}

// Behind reports whether a member stores a better head than this peer.
func (m *Machine) Behind() bool {
	best := m.best()
	return best.Beats(m.me.Standing()) && !m.lineage.leadsThrough(best.Head)
}

// promise joins the highest ballot that any peer has joined in this round.
func (m *Machine) promise() {
	for _, s := range m.statuses {
		if m.current(s) {
			m.raise(s.Vote.Promised)
		}
	}
}

func (m *Machine) raise(b Ballot) {
	if !m.me.Vote.Promised.Less(b) {
		return
	}
	m.me.Vote.Promised, m.slot.quiet = b, since{}
	// A promise to the first attempt shuts nothing out, so it need not outlast a crash.
	m.unsaved = m.unsaved || b.Attempt > firstAttempt
	if w := m.work; w != nil && w.Plan.Base == m.me.Head && w.Plan.Ballot.Less(b) {
		m.stop(w)
	}
}

func filter(statuses []*Status, keep func(*Status) bool) []*Status {
	return slices.DeleteFunc(slices.Clone(statuses), func(s *Status) bool { return !keep(s) })
}

func idsOf(statuses []*Status) []peer.ID {
	ids := make([]peer.ID, len(statuses))
	for i, s := range statuses {
		ids[i] = s.Peer
	}
	return ids
}
