package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// publish saves and sends this peer's status. The proposer gets each change at
// once, and everyone else with the next announcement.
func (m *Machine) publish(beat bool) {
	if m.me.Life == 0 && m.head == nil {
		return
	}
	m.me.Amnesia = m.round() < m.forgot
	if m.unsaved {
		m.out.Save, m.unsaved = m.saved(), false
	}
	var to peer.ID
	if m.me.Role == Trainer {
		to = m.proposer()
	}
	m.me.Leading = to == m.me.Peer
	pending := m.me.Role == Trainer && m.pending()
	if beat && pending && m.me.Leading {
		m.loud = true
	}
	changed := m.me != m.published || m.loud
	if changed {
		m.me.Seq++
		m.published = m.me
	}
	status := m.published
	if changed {
		m.out.Announce = &status
	}
	switch {
	case m.loud:
		m.send("", Message{Status: &status})
	case to != "" && !m.me.Leading && (changed || to != m.told || beat && pending):
		m.send(to, Message{Status: &status})
	}
	if beat && pending && !m.me.Leading && to != "" {
		for _, s := range m.goodbyes() {
			m.send(to, Message{Status: &s})
		}
	}
	m.told, m.loud = to, false
}

// pending reports whether any trainer is waiting for this round.
func (m *Machine) pending() bool {
	return slices.ContainsFunc(m.trainers(), func(s *Status) bool {
		return m.current(s) && (s.Offer != nil || s.Founder != nil || !s.Vote.Value.IsZero())
	})
}

func (m *Machine) saved() *Saved {
	s := &Saved{
		Head: m.head.ID(), Vote: m.me.Vote, Life: m.me.Life, Left: m.spent,
		Boot: m.me.Boot, Forgot: m.forgot, Goodbyes: m.goodbyes(), Last: m.me.Policy.Last,
		Anchor: m.lineage.anchor, Lost: m.lost,
	}
	if m.head != nil {
		s.Parent = m.head.Parent
	}
	return s
}

func (m *Machine) goodbyes() []Status {
	var gone []Status
	for _, p := range m.peers {
		if s := m.statuses[p]; p != m.me.Peer && m.vacated(s) {
			gone = append(gone, *s)
		}
	}
	return gone
}

func (m *Machine) send(to peer.ID, msg Message) {
	msg.Job = m.job
	if to == m.me.Peer {
		m.Receive(to, msg)
		return
	}
	m.out.Send = append(m.out.Send, Envelope{to, msg})
}

// broadcast sends msg to everyone, this peer included.
func (m *Machine) broadcast(msg Message) {
	m.send("", msg)
	m.send(m.me.Peer, msg)
}
