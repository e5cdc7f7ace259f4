package round

import (
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A job may list its sites. Every other member is then an outsider, which may carry.
//
// A machine offers, votes, seats and fetches only on the word of statuses, plans and
// notices. A site takes none of those from an outsider, so the list holds whatever
// program the outsider runs. That includes an outsider's word that it stores a later
// round: manifests are not signed, so it could have made that round up.

// Admits reports whether p may train and vote.
func (m Method) Admits(p peer.ID) bool {
	_, listed := slices.BinarySearch(m.Sites, p)
	return listed || m.Sites == nil
}

// setAside reports whether a status is from an outsider or about one. An outsider's
// own is kept apart, to tell people of it.
func (m *Machine) setAside(from peer.ID, s *Status) bool {
	if m.method.Admits(from) && m.method.Admits(s.Peer) {
		return false
	}
	old := m.outsiders[from]
	if from != s.Peer || from == m.me.Peer || old != nil && old.Epoch == s.Epoch && !s.newer(old) {
		return true
	}
	if old == nil {
		kept := map[peer.ID]*Status{}
		maps.Copy(kept, m.outsiders)
		maps.DeleteFunc(kept, func(p peer.ID, _ *Status) bool { return !m.live(p) })
		m.outsiders = kept
	}
	m.outsiders[from] = s
	if s.Term != 0 && (old == nil || old.Term != s.Term) {
		m.noteRefusal(&Status{Peer: from, Refused: "it is not among the job's sites"})
	}
	return true
}

// expelOutsiders takes back what this peer believed before it knew the list.
func (m *Machine) expelOutsiders() {
	heard := m.outsiders
	m.outsiders, m.rivalry = nil, rivalry{}
	for _, p := range sortedKeys(heard) {
		m.receiveStatus(p, heard[p]) // the list may be another by now
	}
	if m.method.Sites == nil {
		return
	}
	m.refusals = slices.DeleteFunc(m.refusals, func(r Refusal) bool { return !m.method.Admits(r.Peer) && heard[r.Peer] == nil })
	m.peers = slices.DeleteFunc(m.peers, func(s *Status) bool {
		expelled := s != &m.me && m.setAside(s.Peer, s)
		if expelled {
			m.forget(s.Peer)
		}
		return expelled
	})
}

// outsiderIsServed reports whether p has no more use for this peer's head.
func (m *Machine) outsiderIsServed(p peer.ID) bool {
	s := m.outsiders[p]
	return s != nil && (m.current(s) || s.Term != 0)
}

// trainersHolding lists the holders of r that have trained. A peer that keeps a round
// for others has no list of its own, so it checks these against the job's.
func (m *Machine) trainersHolding(r Ref) []peer.ID {
	return slices.DeleteFunc(m.holdersOf(r), func(p peer.ID) bool { return m.statuses[p].Term == 0 })
}

// explainSites adds what the list has to do with a wait.
func (m *Machine) explainSites() (text string) {
	if m.me.Role != Trainer {
		return ""
	}
	away := slices.DeleteFunc(slices.Clone(m.method.Sites), func(p peer.ID) bool {
		s := m.statuses[p]
		return s != nil && s.Role == Trainer && m.live(p)
	})
	if m.head == nil && len(away) > 0 {
		text = "; not yet here: " + Names(away)
	}
	if s := m.rival(); s != nil && m.rivalry.explains(s) {
		text += m.rivalry.text
	}
	for _, p := range sortedKeys(m.outsiders) {
		if s := m.outsiders[p]; s.Term == 0 && m.live(p) && m.isAhead(s) {
			return text + fmt.Sprintf("; %s says that it keeps round %d, but only a site is believed: start one that has finished", p, s.Head.Round)
		}
	}
	return text
}

// rivalry says how one other founder differs from this one.
type rivalry struct {
	peer peer.ID
	spec Hash
	text string
}

func (r rivalry) explains(s *Status) bool { return r.peer == s.Peer && r.spec == s.Founder.Spec }

// rival is a founder with another form, if this peer founds a job with sites.
func (m *Machine) rival() *Status {
	if m.me.Founder == nil || m.method.Sites == nil {
		return nil
	}
	all := slices.Clone(m.peers)
	for _, p := range sortedKeys(m.outsiders) {
		all = append(all, m.outsiders[p])
	}
	for _, s := range all {
		if s.Role == Trainer && s.Founder != nil && s.Founder.Form != m.me.Founder.Form && m.live(s.Peer) {
			return s
		}
	}
	return nil
}

// UnexplainedRival is a founder of which the engine has yet to say how it differs, or nil.
func (m *Machine) UnexplainedRival() *Status {
	if s := m.rival(); s != nil && !m.rivalry.explains(s) {
		return s
	}
	return nil
}

// ExplainRival gives the difference, if the engine has found one.
func (m *Machine) ExplainRival(s *Status, difference error) {
	if m.rivalry = (rivalry{peer: s.Peer, spec: s.Founder.Spec}); difference != nil {
		m.rivalry.text = "; " + oneLine(difference.Error())
	}
}
