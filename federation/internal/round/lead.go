package round

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// attempt is the proposer's state for one ballot.
type attempt struct {
	ballot Ballot
	plan   *Plan // nil while promises are gathered
	// answered is since when a quorum has promised.
	answered since
	progress time.Duration // when any peer last got further
	reports  map[peer.ID]heard
	failure  *failure
}

type heard struct {
	Report
	at time.Duration
}

// failure is the first report that an attempt cannot finish.
type failure struct{ reporter, broken peer.ID }

// priority orders the proposers of a round. It is FNV-1a with a final mix, over
// the head, which stands for the job and the round, and the peer.
func (m *Machine) priority(p peer.ID) uint64 {
	h := uint64(14695981039346656037)
	for _, b := range m.me.Head.ID[:8] {
		h = (h ^ uint64(b)) * 1099511628211
	}
	for i := range len(p) {
		h = (h ^ uint64(p[i])) * 1099511628211
	}
	h = (h ^ h>>32) * 0x9e3779b97f4a7c15
	return h ^ h>>29
}

// rank is a trainer's place among those who may propose: seated trainers come
// before others, and suspects last.
type rank struct {
	class    int
	priority uint64
}

func (m *Machine) rank(s *Status) rank {
	r := rank{priority: m.priority(s.Peer)}
	if !m.seated(s) {
		r.class++
	}
	if m.suspects.barred(culprit{a: s.Peer}, m.now) {
		r.class += 2
	}
	return r
}

func (r rank) before(o rank) bool {
	return r.class < o.class || r.class == o.class && r.priority < o.priority
}

// ahead counts the trainers whose turn comes before this peer's.
func (m *Machine) ahead() int {
	mine := m.rank(&m.me)
	return len(filter(m.trainers(), func(s *Status) bool { return m.rank(s).before(mine) }))
}

// proposer is the trainer that this one expects the next plan from.
func (m *Machine) proposer() peer.ID {
	p := m.me.Vote.Promised.Proposer
	if s := m.statuses[p]; p != "" && m.live(p) && (s == nil || s.Role == Trainer) {
		return p
	}
	p, best := m.me.Peer, m.rank(&m.me)
	for _, s := range m.peers {
		if r := m.rank(s); r.before(best) && m.trains(s) {
			p, best = s.Peer, r
		}
	}
	return p
}

// ownsFirstAttempt depends on the manifest alone, so that two peers can never
// both think so.
func (m *Machine) ownsFirstAttempt() bool {
	if m.head == nil || m.round() < m.firstUnused || !m.me.Vote.Promised.IsZero() || !m.seated(&m.me) {
		return false
	}
	first := slices.MinFunc(m.head.Roster, func(a, b Seat) int { return cmp.Compare(m.priority(a.Peer), m.priority(b.Peer)) })
	return first.Peer == m.me.Peer
}

// lead does a proposer's work if it is this peer's turn, or takes the turn from
// a proposer that stays silent.
func (m *Machine) lead(beat bool) {
	if a := m.open.attempt; a != nil && a.ballot != m.me.Vote.Promised {
		m.open.attempt = nil
	}
	if m.Behind() || m.me.Founder != nil && m.outvoted() {
		return
	}
	if a := m.open.attempt; a != nil && a.plan != nil && !m.watch(a, beat) {
		return
	}
	mine := m.proposer() == m.me.Peer
	if !mine && !beat {
		return
	}
	f := m.callRoll()
	due := f.ready || f.unfinished && f.quorum.Reached()
	if !mine && !m.impatient(due) {
		return
	}
	if beat && (f.called != nil || slices.ContainsFunc(f.present, func(s *Status) bool { return s.Offer != nil && !m.offered(s) })) {
		m.broadcast(Message{Notice: &Notice{Base: m.me.Head.ID, Void: m.open.void, Called: f.called}})
	}
	if !due || m.now < m.open.retry {
		return
	}
	if m.open.attempt == nil {
		m.begin()
	}
	m.propose(m.open.attempt, f, beat)
}

// impatient reports whether the proposer has been silent for so long that it is
// this peer's turn. Each candidate waits a beat longer than the one before.
func (m *Machine) impatient(due bool) bool {
	quiet := m.open.quiet.track(due, m.now)
	patience := m.stall(m.me.Vote.Promised)
	if w := m.work; w == nil || w.Plan.Base != m.me.Head || w.Plan.Ballot != m.me.Vote.Promised {
		patience = patience * 3 / 10 // there is no transfer to disturb
	}
	return due && quiet >= patience+time.Duration(m.ahead())*m.timing.Beat
}

func (m *Machine) begin() {
	b := Ballot{Attempt: max(m.me.Vote.Promised.Attempt, firstAttempt) + 1, Proposer: m.me.Peer, Epoch: m.me.Epoch}
	if m.ownsFirstAttempt() {
		b.Attempt, m.firstUnused = firstAttempt, m.round()+1
	} else {
		m.toAll = true // the status that shows the new ballot is the request for promises
	}
	m.promiseTo(b)
	m.open.attempt = &attempt{ballot: b, reports: map[peer.ID]heard{}}
}

// propose makes the attempt's plan as soon as the promises allow.
func (m *Machine) propose(a *attempt, f roll, beat bool) {
	receivers := f.present
	var best Vote
	if a.ballot.Attempt > firstAttempt {
		receivers = filter(f.present, func(s *Status) bool { return s.Vote.Promised == a.ballot })
		var enough bool
		best, enough = m.recoverVote(a.ballot, receivers)
		waited := a.answered.track(enough, m.now)
		// A promise that was lost is repeated several times before its peer is left out.
		if !enough || len(receivers) < len(f.present) && waited < 4*m.timing.Beat {
			return
		}
	}

	plan := &Plan{Base: m.me.Head, Ballot: a.ballot, Suspects: m.suspects.list(m.now), Needs: m.method.Needs}
	switch {
	case !best.Value.IsZero():
		// It may have been handed to a trainer, so no other sum may replace it.
		plan.Adopt = best.Value
		plan.Holders = idsOf(filter(m.peers, func(s *Status) bool { return m.live(s.Peer) && s.Vote.Value == best.Value }))
		plan.enlist(receivers)
	case !f.ready:
		return
	case m.head == nil:
		plan.Draft, plan.Holders = m.founding(a.ballot, receivers)
		plan.Adopt = plan.Draft.ID()
		plan.enlist(f.present)
	default:
		g := m.route(f, receivers)
		receivers = filter(receivers, func(s *Status) bool { return g.has(s.Peer) })
		offers := filter(f.offers, func(s *Status) bool { return includes(receivers, s) })
		if m.secure() {
			offers = offers[:min(len(offers), MaxHidden)]
		}
		if len(offers) == 0 || m.tooFewToHide(offers) || !m.forecast(receivers).Reached() {
			return
		}
		if plan.Draft = m.draft(offers, beat); plan.Draft == nil {
			return
		}
		plan.Runs, plan.Gather, plan.Pack = m.method.Runs, m.method.Gather, m.method.Pack
		if m.secure() && !m.seal(plan, receivers) {
			return
		}
		plan.lay(g, receivers, m.survey)
	}
	a.plan, a.progress = plan, m.now
	m.broadcast(Message{Plan: plan})
}

// draft returns the manifest for a sum of offers, or tells the trainers why
// there is none yet.
func (m *Machine) draft(offers []*Status, beat bool) *Manifest {
	h := m.head
	d := &Manifest{
		Version: manifestVersion, Job: h.Job, JobID: h.JobID, Round: h.Round + 1,
		Parent: h.ID(), Base: h.Model, Spec: h.Spec, Roster: m.nextRoster(),
	}
	var total int64
	var void []Contributor
	for _, s := range offers {
		c := Contributor{Peer: s.Peer, Offer: s.Offer.ID, Samples: s.Offer.Samples}
		if c.Samples == 0 {
			void = append(void, c)
		} else if c.Samples <= math.MaxInt64-total {
			d.Contributors, total = append(d.Contributors, c), total+c.Samples
			for _, b := range s.Offer.Bases {
				b.Peer = s.Peer
				d.Bases = append(d.Bases, b)
			}
		}
	}
	if total == 0 {
		m.open.void = void
		m.broadcast(Message{Notice: &Notice{Base: h.ID(), Void: void}})
		return nil
	}

	if next := d.Trainers(); !slices.Equal(next, h.Trainers()) {
		hash := rosterHash(next)
		gated := slices.ContainsFunc(offers, func(s *Status) bool { return m.gates(s, hash) })
		first := !m.open.barrier.held
		if waited := m.open.barrier.track(gated, m.now); gated && waited < m.rule().wait {
			if first || beat {
				m.broadcast(Message{Notice: &Notice{Base: h.ID(), Next: next}})
			}
			return nil
		}
	}
	d.Samples = h.Samples + min(uint64(total), math.MaxUint64-h.Samples)
	d.Metrics = m.meanMetrics(d.Contributors)
	return d
}

func (m *Machine) meanMetrics(contributors []Contributor) map[string]float64 {
	samples := map[string]float64{}
	for _, c := range contributors {
		for _, name := range sortedKeys(m.statuses[c.Peer].Offer.Metrics) {
			if _, ok := samples[name]; ok || len(samples) < 4*MaxMetrics {
				samples[name] += float64(c.Samples)
			}
		}
	}
	means := make(map[string]float64, len(samples))
	for _, c := range contributors {
		for name, v := range m.statuses[c.Peer].Offer.Metrics {
			if total, ok := samples[name]; ok {
				sum := means[name] + v*(float64(c.Samples)/total)
				means[name] = max(-math.MaxFloat64, min(sum, math.MaxFloat64))
			}
		}
	}
	return means
}
