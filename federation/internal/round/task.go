package round

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Task is a transfer that the engine runs for the machine. The engine reads the
// exported fields, and answers with Progress, then Done or Failed.
//
// With no Plan, it fetches the newest round that one of Holders stores. With a
// plan that adopts, it fetches that manifest. Otherwise it takes part in the sum.
type Task struct {
	// Opens is set if the task does none of those, but opens this sealed manifest.
	Opens   *Manifest
	Plan    *Plan
	Holders []peer.ID
	// Receives says that the result is to be stored; otherwise the peer only
	// carries for others. Contributes says that its update is part of the sum.
	Receives, Contributes bool
	// KeepFor is set if a peer that does not train fetches the round for these trainers.
	KeepFor Peers

	confirmed Ref // the best known at its start
	over      bool
	report    Report
	started   time.Duration
	progress  time.Duration // when report.Moved last grew
}

// Over reports whether the task has ended or been stopped.
func (t *Task) Over() bool { return t.over }

// Progress tells how far a task has come, and whom it is blocked on.
func (m *Machine) Progress(t *Task, moved int64, waits []Wait) {
	if t.over {
		return
	}
	if moved > t.report.Moved {
		t.progress = m.now
		if t == m.work && t.Receives {
			m.open.quiet = since{}
		}
	}
	t.report.Moved, t.report.Waits = moved, waits
}

// Done ends a task. If it Receives, the head of result is now stored with its
// model. Only a task with no Plan brings more than that one round.
func (m *Machine) Done(t *Task, result History) {
	if t.over {
		return
	}
	t.over, t.report.Waits = true, nil
	t.report.Moved++
	switch {
	case !t.Receives:
	case t.Opens != nil:
		m.commit(m.lineage.extend(result.Head(), true))
		m.listMissed()
	case t.Plan == nil:
		m.catchUp = nil
		if l := m.fetched(result, t.confirmed); !m.lineage.Has(l.Head().Ref()) && l.standing().Beats(m.me.Standing()) && !m.pinnedAgainst(l.Head().Ref()) {
			m.commit(l)
			if m.keptFor, m.keeper = t.KeepFor, t.KeepFor != nil; m.keeper {
				m.me.Policy.Last = m.head.Round
				m.tellAllIfCheap()
			}
		} else {
			m.retryFetch = m.now + m.timing.Beat/4
		}
	case t.Plan.Ballot == m.me.Vote.Promised:
		m.accept(t.Plan.Ballot, result.Head())
	}
}

// Failed ends a task. broken is the neighbor whose stream failed, if one did.
//
// The engine leaves the task's other streams open until it is told to stop it,
// or their other ends would report this peer as broken too.
func (m *Machine) Failed(t *Task, broken peer.ID) {
	switch {
	case t.over || t.report.Failed:
	case t.Opens != nil:
		t.over, m.opening, m.retryOpening = true, nil, m.now+m.timing.Beat
	case t.Plan == nil:
		t.over, m.catchUp, m.retryFetch = true, nil, m.now+m.timing.Beat/4
		if t.KeepFor != nil {
			m.retryFetch = m.now + m.timing.Stall/3 // it may have no room
		}
	default:
		t.report.Failed, t.report.Broken = true, broken
		m.report(t)
	}
}

// abandon gives up this peer's part in an attempt for a reason of its own.
func (m *Machine) abandon(t *Task) {
	m.Failed(t, "")
	m.stop(t)
}

func (m *Machine) stop(t *Task) {
	if t == nil || t.over {
		return
	}
	t.over = true
	if i := slices.Index(m.out.Start, t); i >= 0 {
		m.out.Start = slices.Delete(m.out.Start, i, i+1)
		return
	}
	m.out.Stop = append(m.out.Stop, t)
}

func (m *Machine) report(t *Task) {
	r := t.report
	m.send(t.Plan.Ballot.Proposer, Message{Report: &r})
}

// receivePlan takes up this peer's part in a plan.
func (m *Machine) receivePlan(p *Plan) {
	if w := m.work; w != nil && w.Plan.Key() == p.Key() {
		m.report(w) // the proposer repeats a plan to those that it has not heard from
		return
	}
	m.suspects.merge(p.Suspects, m.now)
	voting := m.me.Role == Trainer && p.Base == m.me.Head
	if voting {
		if p.Ballot.Less(m.me.Vote.Promised) {
			return
		}
		m.promiseTo(p.Ballot)
	}
	i, listed := p.Index(m.me.Peer)
	if w := m.work; w != nil && !w.over {
		switch {
		case w.Plan.Base == p.Base && p.Ballot.Less(w.Plan.Ballot), w.Plan.Base.Beats(p.Base) && !voting && !w.report.Failed:
			return
		case listed || w.Plan.Base == p.Base:
			m.stop(w)
		}
	}
	if !listed {
		return
	}

	t := &Task{Plan: p, Holders: p.Holders, Receives: p.Receives[i], started: m.now, progress: m.now, report: Report{Key: p.Key()}}
	m.work = t
	able := (voting || !t.Receives) && p.Needs <= m.levels[m.me.Peer]
	if p.Adopt.IsZero() {
		var c Contributor
		if c, t.Contributes = p.Draft.Contribution(m.me.Peer); t.Contributes {
			able = able && m.me.Offer != nil && m.me.Offer.ID == c.Offer && m.me.Offer.Samples == c.Samples && m.mayMask(p)
		}
	}
	switch {
	case !able:
		m.Failed(t, "")
		t.over = true
	case voting && !p.Adopt.IsZero() && p.Adopt == m.accepted.ID():
		m.Done(t, History{m.accepted})
	default:
		m.out.Start = append(m.out.Start, t)
	}
}

// superviseWork reports on a long task, and ends one that its proposer has abandoned.
func (m *Machine) superviseWork(beat bool) {
	w := m.work
	switch {
	case w == nil || w.over:
	case m.now-w.progress > 3*m.stall(w.Plan.Ballot):
		m.abandon(w)
	case beat && (w.report.Failed || m.now-w.started >= m.timing.Beat/2):
		m.report(w)
	}
}

// stall doubles with every second attempt, up to eight times. Where control
// messages queue behind weights on a slow link, some attempt then gets through.
func (m *Machine) stall(b Ballot) time.Duration {
	return m.timing.Stall << min((max(b.Attempt, 1)-1)/2, 3)
}

// fetchNewer starts to catch up with a member whose head is better. A download
// is never dropped for a newer round, or short rounds could starve it.
func (m *Machine) fetchNewer() {
	behind := m.Behind()
	if m.catchUp != nil && !behind {
		m.stop(m.catchUp)
		m.catchUp = nil
	}
	if m.catchUp != nil || !behind || m.now < m.retryFetch {
		return
	}
	best := m.best().Head
	if t := m.opening; t != nil && best.Round == m.round() && m.now-t.progress < 3*m.timing.Beat {
		return // the seeds are on their way, and cost less than the model
	}
	if w := m.work; w != nil && w.Receives && !w.over {
		// A quorum commits while the slowest peers are still being sent the model.
		if !w.report.Failed && best.Round == m.round() && m.now-w.progress < 3*m.timing.Beat {
			return
		}
		m.stop(w)
	}
	holders := m.holdersOf(best)
	// Any member that is ahead will do, since each serves the newest that it has.
	for _, s := range m.peers {
		if m.live(s.Peer) && m.isAhead(s) && s.Head != best {
			holders = append(holders, s.Peer)
		}
	}
	m.catchUp = &Task{Holders: holders, Receives: true, confirmed: m.best().Confirmed}
	m.out.Start = append(m.out.Start, m.catchUp)
}

// receiveNotice acts on the proposer's reason for making no plan.
func (m *Machine) receiveNotice(n *Notice) {
	if n.Base != m.me.Head.ID {
		return
	}
	if n.Called != nil {
		m.open.called = n.Called
	}
	o := m.me.Offer
	if o == nil {
		return
	}
	if slices.Contains(n.Void, Contributor{Peer: m.me.Peer, Offer: o.ID}) {
		m.me.Offer, m.out.Void = nil, true
	}
	if next := rosterHash(n.Next); len(n.Next) > 0 && m.gates(&m.me, next) && m.open.notice != next {
		m.open.notice, m.out.Barrier = next, n.Next
	}
}
