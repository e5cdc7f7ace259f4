package round

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func (m *Machine) receiveReport(from peer.ID, r *Report) {
	a := m.open.attempt
	if a == nil || a.plan == nil || a.plan.Key() != r.Key {
		return
	}
	if _, ok := a.plan.Index(from); !ok {
		return
	}
	if old, ok := a.reports[from]; !ok || r.Moved >= old.Moved {
		if r.Moved > old.Moved {
			a.progress = m.now
		}
		a.reports[from] = heard{*r, m.now}
	}
	if r.Failed && a.failure == nil {
		a.failure = &failure{from, r.Broken}
	}
}

// watch follows the proposer's own plan. It reports whether the attempt has
// failed, having noted who is to blame.
func (m *Machine) watch(a *attempt, beat bool) bool {
	// working lists the peers that have not acknowledged the plan.
	working := slices.DeleteFunc(slices.Clone(a.plan.Peers), func(p peer.ID) bool {
		s := m.statuses[p]
		return s != nil && m.current(s) && s.Vote.Accepted == a.ballot
	})
	var gone []peer.ID
	for _, p := range working {
		if _, member := m.links[p]; !member {
			gone = append(gone, p)
		}
	}
	// Fetching depends on no other receiver, so a quorum can finish it alone.
	carryOn := !a.plan.Adopt.IsZero() && m.forecast(filter(m.trainers(), func(s *Status) bool {
		_, listed := a.plan.Index(s.Peer)
		return listed && !a.reports[s.Peer].Failed
	})).Reached()

	switch stalled := m.now - a.progress; {
	case (len(gone) > 0 || a.failure != nil) && !carryOn && m.me.Decided.IsZero():
		if f := a.failure; f != nil && f.broken != "" {
			m.suspects.strike(link(f.reporter, f.broken), 1, 2*m.timing.Beat, m.now)
		}
		for _, p := range gone {
			m.suspects.strike(culprit{a: p}, 1, 2*m.timing.Beat, m.now)
		}
	case stalled > m.stall(a.ballot):
		for _, c := range m.blame(a, working) {
			m.suspects.strike(c, barredAt, 3*m.timing.Stall/barredAt, m.now)
		}
	default:
		if beat {
			m.remind(a, working)
		}
		return false
	}
	// The first retries come at once. An attempt that keeps failing must not spin.
	m.open.failures++
	m.open.retry = m.now + time.Duration(min(max(m.open.failures-3, 0), 8))*m.timing.Beat/4
	m.open.attempt = nil
	return true
}

// remind repeats the plan to the peers that may never have had it.
func (m *Machine) remind(a *attempt, working []peer.ID) {
	for _, p := range working {
		last := a.progress
		if r, ok := a.reports[p]; ok {
			last = r.at
		} else if m.work != nil {
			last = min(last, m.work.started)
		}
		if m.now-last > m.timing.Beat*3/2 {
			m.send(p, Message{Plan: a.plan})
		}
	}
}

// blame finds the cause of a stall. One blocked peer or link soon blocks all the
// others, so it is looked for where the chains of waiting end.
func (m *Machine) blame(a *attempt, working []peer.ID) []culprit {
	var culprits []culprit
	for _, p := range working {
		if r, ok := a.reports[p]; !ok || m.now-r.at > m.timing.Stall/2 {
			culprits = append(culprits, culprit{a: p})
		}
	}
	if len(culprits) > 0 {
		return culprits
	}
	for _, p := range working {
		for _, w := range a.reports[p].Waits {
			// The link is at fault unless its far end is itself held up by another.
			elsewhere := slices.Contains(working, w.On) && slices.ContainsFunc(a.reports[w.On].Waits, func(o Wait) bool {
				return o.Shard == w.Shard && o.Down == w.Down && o.On != p
			})
			if c := link(p, w.On); w.On != p && !elsewhere && !slices.Contains(culprits, c) {
				culprits = append(culprits, c)
			}
		}
	}
	return culprits
}
