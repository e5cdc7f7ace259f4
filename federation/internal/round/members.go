package round

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Members is the live peers that take part in federation, at one moment. Nobody
// changes its maps.
type Members struct {
	// Links gives each one's neighbors among them, in order.
	Links map[peer.ID][]peer.ID
	// Levels gives what each can do. One that is missing has the lowest level.
	Levels map[peer.ID]Level
}

// SetMembers replaces the members.
func (m *Machine) SetMembers(members Members) {
	for p := range m.links {
		if _, stays := members.Links[p]; !stays && m.statuses[p] != nil {
			m.settled[p] = true
		}
	}
	m.links, m.levels, m.reach = members.Links, members.Levels, 0
}

// Dropped says that a member's announcement no longer mentions the job.
func (m *Machine) Dropped(p peer.ID) {
	if m.statuses[p] != nil {
		m.absent[p] = true
	}
}

// Announced takes the status on a member's announcement. The node orders those
// across restarts, even where a clock that jumped back has lowered Epoch.
func (m *Machine) Announced(s *Status) {
	if old := m.statuses[s.Peer]; old != nil && old != &m.me && old.Epoch != s.Epoch {
		m.put(&Status{Peer: s.Peer})
	}
	if m.receiveStatus(s.Peer, s); m.statuses[s.Peer] != nil {
		m.settled[s.Peer] = true
	}
}

func (m *Machine) receiveStatus(from peer.ID, s *Status) {
	if m.setAside(from, s) {
		return
	}
	old := m.statuses[s.Peer]
	// Only a goodbye is passed on by others, as its author may be gone.
	if s.Peer == m.me.Peer || from != s.Peer && (!m.vacated(s) || !m.mayPassOn(from)) || old != nil && old.newer(s) {
		return
	}
	if from == s.Peer {
		delete(m.absent, s.Peer)
	}
	if old != nil && !s.newer(old) {
		return
	}
	m.put(s)
	m.noteRefusal(s)
	if m.me.Role != Trainer {
		return
	}
	if m.vacated(s) && (old == nil || !m.vacated(old)) {
		m.unsaved = true
	}
	if m.open.quiet.held && s.Leading && m.current(s) && s.Peer == m.proposer() {
		m.open.quiet = since{}
	}
}

func byPeer(s *Status, p peer.ID) int { return cmp.Compare(s.Peer, p) }

func (m *Machine) put(s *Status) {
	if i, known := slices.BinarySearchFunc(m.peers, s.Peer, byPeer); known {
		m.peers[i] = s
	} else {
		m.peers = slices.Insert(m.peers, i, s)
	}
	m.statuses[s.Peer] = s
}

// prune forgets peers that are neither members nor in the roster.
func (m *Machine) prune() {
	m.peers = slices.DeleteFunc(m.peers, func(s *Status) bool {
		_, member := m.links[s.Peer]
		_, seated := m.head.Seat(s.Peer)
		_, seatedNext := m.accepted.Seat(s.Peer)
		if member || seated || seatedNext || s == &m.me {
			return false
		}
		m.forget(s.Peer)
		return true
	})
}

// forget leaves m.peers to the caller.
func (m *Machine) forget(p peer.ID) {
	delete(m.statuses, p)
	delete(m.absent, p)
	delete(m.settled, p)
}

// Shun ignores the peers of another job that has this one's name and a longer
// history, but a layout or settings that this job's trainers cannot adopt.
func (m *Machine) Shun(jobID string) {
	const remembered = 16
	if jobID != m.me.Head.JobID {
		m.foreign = append(m.foreign[max(0, len(m.foreign)-remembered):], jobID)
	}
}

// live reports whether p is a member that has not turned its back on this job.
func (m *Machine) live(p peer.ID) bool {
	if len(m.foreign) > 0 && m.statuses[p] != nil && slices.Contains(m.foreign, m.statuses[p].Head.JobID) {
		return false
	}
	_, member := m.links[p]
	return member && !m.absent[p] || p == m.me.Peer
}

// round is the number of the round being decided.
func (m *Machine) round() int {
	if m.head == nil {
		return 0
	}
	return m.head.Round + 1
}

// current reports whether s speaks of the round being decided.
func (m *Machine) current(s *Status) bool { return s.Head.ID == m.me.Head.ID }

func (m *Machine) finished(s *Status) bool {
	return s.Policy.Last > 0 && m.round() > s.Policy.Last
}

// vacated reports whether s shows that its peer has given up a seat.
func (m *Machine) vacated(s *Status) bool {
	seat, ok := m.head.Seat(s.Peer)
	return ok && seat.vacatedBy(s)
}

// Trainers lists the live ones, in order.
func (m *Machine) Trainers() []peer.ID { return idsOf(m.trainers()) }

// Offering reports whether this peer offers an update to the round after its head.
func (m *Machine) Offering() bool { return m.me.Offer != nil }

// Leavers lists, in order, the peers that have given up their seats.
func (m *Machine) Leavers() []peer.ID { return idsOf(filter(m.peers, m.vacated)) }

func (seat Seat) vacatedBy(s *Status) bool {
	return s.Key == seat.Key && (s.Term > seat.Term || s.Term == seat.Term && s.Role == Left)
}

func (s *Status) seat() Seat { return Seat{s.Peer, s.Term, s.Key} }

// seated reports whether s is of the term that the roster names.
func (m *Machine) seated(s *Status) bool {
	seat, ok := m.head.Seat(s.Peer)
	return ok && s.seat() == seat && s.Role != Left
}

// trains reports whether s is of a live trainer. While the job is new, those are the
// founders that share this peer's form.
func (m *Machine) trains(s *Status) bool {
	mine := m.me.Founder
	return s.Role == Trainer && m.live(s.Peer) && (mine == nil || s.Founder != nil && s.Founder.Form == mine.Form)
}

// trainers lists those, in order.
func (m *Machine) trainers() []*Status { return filter(m.peers, m.trains) }

func filter(statuses []*Status, keep func(*Status) bool) []*Status {
	kept := make([]*Status, 0, len(statuses))
	for _, s := range statuses {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

// includes looks for s among statuses that are in order.
func includes(statuses []*Status, s *Status) bool {
	_, found := slices.BinarySearchFunc(statuses, s.Peer, byPeer)
	return found
}

func idsOf(statuses []*Status) []peer.ID {
	ids := make([]peer.ID, len(statuses))
	for i, s := range statuses {
		ids[i] = s.Peer
	}
	return ids
}
