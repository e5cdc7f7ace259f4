package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A trainer that is away when a job ends may come back after all the others have
// gone. So those that finish say, as they leave, who has missed the end, and their neighbors that do
// not train, such as a hub, keep the last round until each of those has it.

// MaxMissed bounds the trainers that a last round is kept for.
const MaxMissed = 16

// Peers is a set, in order. Its methods leave it as it was.
type Peers []peer.ID

func (ps Peers) with(p peer.ID) Peers {
	if i, found := slices.BinarySearch(ps, p); !found {
		return slices.Insert(slices.Clone(ps), i, p)
	}
	return ps
}

// listMissed notes everyone who has had a seat, if the round that this peer has just
// helped to choose is its last.
func (m *Machine) listMissed() {
	if !m.finished(&m.me) {
		return
	}
	seated := map[peer.ID]bool{}
	for _, manifest := range m.lineage.History {
		for _, seat := range manifest.Roster {
			seated[seat.Peer] = true
		}
	}
	m.unserved = sortedKeys(seated)
}

// served reports whether p is known to have this peer's head, or better.
func (m *Machine) served(p peer.ID) bool {
	s := m.statuses[p]
	return s != nil && (m.current(s) || m.isAhead(s))
}

// Leaving says whether this peer waits to leave the job. It asks others to keep the last
// round only during the first such wait.
func (m *Machine) Leaving(waits bool) {
	if m.leaving = waits; !waits {
		m.unserved = nil
	}
}

// Decline has this peer keep no round of a job that its user has forgotten.
func (m *Machine) Decline(jobID string) { m.declined = jobID }

// publishMissed names those of the unserved that cannot fetch the head from here,
// once no trainer has rounds to go.
func (m *Machine) publishMissed() {
	m.unserved = slices.DeleteFunc(m.unserved, m.served)
	if len(m.unserved) == 0 || !m.leaving {
		m.me.Missed = nil
		return
	}
	var missed Peers
	if m.finished(&m.me) && m.allFinished() {
		missed = slices.DeleteFunc(slices.Clone(m.unserved), func(p peer.ID) bool {
			return m.live(p) && m.statuses[p] != nil && m.statuses[p].Role == Trainer
		})
		missed = missed[:min(len(missed), MaxMissed)]
	}
	if len(missed) == 0 {
		m.me.Missed = nil
	} else if m.me.Missed == nil || !slices.Equal(missed, *m.me.Missed) {
		m.me.Missed = &missed
		m.tellAllIfCheap()
	}
}

func (m *Machine) allFinished() bool {
	return !slices.ContainsFunc(m.trainers(), func(s *Status) bool { return !m.finished(s) })
}

// awaitedKeepers lists the neighbors that are to fetch the head from here, and have yet to.
func (m *Machine) awaitedKeepers() []peer.ID {
	if m.me.Missed == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.links[m.me.Peer]), func(p peer.ID) bool {
		return m.levels[p] < max(Keeping, m.method.Needs) || m.knowsOfEnd(p) || m.served(p) || m.outsiderIsServed(p) || m.statuses[p] != nil && m.statuses[p].Term != 0
	})
}

// keepForMissed fetches the head of a neighbor that says who has missed it, and
// strikes those that have it from the list.
func (m *Machine) keepForMissed() {
	if slices.ContainsFunc(m.keptFor, m.served) {
		m.keptFor, m.unsaved = slices.DeleteFunc(slices.Clone(m.keptFor), m.served), true
	}
	if m.catchUp != nil || m.now < m.retryFetch || m.levels[m.me.Peer] < Keeping {
		return
	}
	for _, s := range m.peers {
		if s.Missed == nil || s.secure() || s.Head.JobID == m.declined || !m.live(s.Peer) || !m.isAhead(s) || !slices.Contains(m.links[m.me.Peer], s.Peer) {
			continue
		}
		missed := slices.DeleteFunc(slices.Clone(*s.Missed), func(p peer.ID) bool {
			return m.statuses[p] != nil && m.statuses[p].Head == s.Head
		})
		if len(missed) > 0 {
			m.catchUp = &Task{Holders: m.trainersHolding(s.Head), Receives: true, KeepFor: missed}
			m.out.Start = append(m.out.Start, m.catchUp)
			return
		}
	}
}

// Superfluous reports whether this peer has kept a round for others that now have it.
func (m *Machine) Superfluous() bool { return m.me.Term == 0 && m.keeper && len(m.keptFor) == 0 }
