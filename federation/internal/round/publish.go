package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// publish saves and sends this peer's status. The proposer gets each change at
// once, and everyone else with the next announcement.
func (m *Machine) publish(beat bool) {
	if m.me.Term == 0 && m.head == nil && m.published.Seq == 0 && m.me.Ended == nil && m.me.Disk == "" {
		m.unsaved = false
		return
	}
	m.publishMissed()
	m.me.Amnesia = m.round() < m.forgotBefore
	if m.unsaved {
		m.out.Save, m.unsaved, m.voteUnsaved = m.record(), false, false
		m.toAll, m.doubted = m.toAll || m.doubted, false
	}
	var to peer.ID
	if m.me.Role == Trainer {
		to = m.proposer()
	}
	m.me.Leading = to == m.me.Peer
	pending := beat && m.me.Role == Trainer && m.pending()
	if pending && m.me.Leading {
		m.toAll = true
	}
	changed := m.me != m.published || m.toAll
	if changed {
		m.me.Seq++
		m.published = m.me
	}
	status := m.published
	if m.doubted {
		status.Role, status.Term, status.Vote, status.Amnesia = Holder, 0, Vote{}, true
	}
	if changed {
		m.out.Announce = &status
	}
	switch {
	case m.toAll:
		m.send("", Message{Status: &status})
	case to != "" && !m.me.Leading && (changed || to != m.sentTo || pending):
		m.send(to, Message{Status: &status})
	}
	// In a secure job everyone needs them, to know when to retract a vote.
	if pending && (!m.me.Leading || m.secure()) {
		audience := to
		if m.me.Leading {
			audience = ""
		}
		for _, s := range m.goodbyes() {
			m.send(audience, Message{Status: &s})
		}
	}
	m.sentTo, m.toAll = to, false
}

// tellAllIfCheap sends the next status to everyone at once. If every peer of a large
// network did, the traffic would grow with its square, so there the status waits for
// the announcement.
func (m *Machine) tellAllIfCheap() {
	const small = 32
	m.toAll = m.toAll || len(m.links) <= small
}

// pending reports whether any trainer is waiting for this round.
func (m *Machine) pending() bool {
	return slices.ContainsFunc(m.peers, func(s *Status) bool {
		return m.current(s) && (s.Offer != nil || s.Founder != nil || !s.Vote.Value.IsZero()) && m.trains(s)
	})
}

func (m *Machine) goodbyes() []Status {
	var gone []Status
	for _, s := range m.peers {
		if s != &m.me && m.vacated(s) {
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
