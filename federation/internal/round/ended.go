package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A hub may not keep a secure job's last model for the trainers that missed it. It keeps
// the word that there is one, until they have it or it restarts.

// Ended tells of a secure job that has finished.
type Ended struct {
	Head Ref `cbor:"1,keyasint"`
	// Holders are some of those that store that round, and Missed those that lack it.
	Holders Peers `cbor:"2,keyasint"`
	Missed  Peers `cbor:"3,keyasint"`
	// Final says that a trainer has ended the job, so that no more rounds can be had.
	Final bool `cbor:"4,keyasint,omitempty"`
}

// noteEnded keeps me.Ended up to date, on a peer that does not train.
func (m *Machine) noteEnded() {
	var e Ended
	if m.me.Ended != nil {
		e = *m.me.Ended
	}
	for _, s := range m.peers {
		if s.secure() && s.Missed != nil && s.Head.Beats(e.Head) && s.Head.JobID != m.declined && m.live(s.Peer) && slices.Contains(m.links[m.me.Peer], s.Peer) {
			e = Ended{Head: s.Head, Missed: *s.Missed, Final: s.Final > 0}
		}
	}
	if len(e.Missed) == 0 {
		return
	}
	for _, s := range m.peers {
		if s.Head == e.Head && len(e.Holders) < MaxMissed {
			e.Holders = e.Holders.with(s.Peer)
		}
	}
	e.Missed = slices.DeleteFunc(slices.Clone(e.Missed), func(p peer.ID) bool {
		s := m.statuses[p]
		return s != nil && !e.Head.Beats(s.Head)
	})
	switch old := m.me.Ended; {
	case len(e.Missed) == 0:
		m.me.Ended = nil
	case old == nil || old.Head != e.Head || !slices.Equal(old.Holders, e.Holders) || !slices.Equal(old.Missed, e.Missed):
		m.me.Ended = &e
		m.tellAllIfCheap()
	}
}

// knowsOfEnd reports whether p can tell those who missed this peer's head of it.
func (m *Machine) knowsOfEnd(p peer.ID) bool {
	return slices.ContainsFunc([]*Status{m.statuses[p], m.outsiders[p]}, func(s *Status) bool {
		return s != nil && s.Ended != nil && s.Ended.Head == m.me.Head
	})
}

// Ended is a member's word that this job has finished without this peer, at a round that
// no member holds, or nil. Believing a false one costs only a call. A trainer that wants
// more rounds waits for the holders.
func (m *Machine) Ended() *Ended {
	heard := m.peers
	for _, p := range sortedKeys(m.outsiders) {
		heard = append(slices.Clip(heard), m.outsiders[p])
	}
	for _, s := range heard {
		e := s.Ended
		if e == nil || !m.live(s.Peer) || s != &m.me && !slices.Contains(e.Missed, m.me.Peer) {
			continue
		}
		if last := m.me.Policy.Last; m.me.Role == Trainer && !e.Final && (last == 0 || last > e.Head.Round) {
			continue
		}
		if best := m.best().Head; best.IsZero() || best.JobID == e.Head.JobID && best.Round < e.Head.Round {
			return e
		}
	}
	return nil
}
