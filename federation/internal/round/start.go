package round

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// roll is the trainers that the next plan can draw on, and whether it is time.
type roll struct {
	// graph holds the peers and links that the plan may use.
	graph graph
	// present are the trainers in graph that store the head. offers are those of
	// them that have offered, and missing the trainers that are waited for.
	present, offers, missing []*Status
	quorum                   quorum.Count
	// called is the selection, where the other trainers cannot derive it.
	called []peer.ID
	// ready says that the start rule holds, and unfinished that some trainer has
	// acknowledged a manifest that is not yet known to be committed.
	ready, unfinished bool
}

// callRoll applies the start rule.
func (m *Machine) callRoll() roll {
	var f roll
	trainers := m.trainers()
	f.graph = m.usable(trainers)
	trainers = filter(trainers, func(s *Status) bool { return f.graph.has(s.Peer) })
	f.present = filter(trainers, m.current)
	f.quorum = m.forecast(f.present)
	f.unfinished = slices.ContainsFunc(f.present, func(s *Status) bool { return !s.Vote.Value.IsZero() })
	r := m.rule()

	if m.head == nil {
		enough := r.quorum.Min > 0 && len(f.present) >= r.quorum.Min
		waited := m.open.quorum.track(enough, m.now)
		f.ready = f.quorum.Reached() && (len(f.present) >= r.peers || enough && waited >= r.wait)
		return f
	}

	f.offers = filter(f.present, m.offered)
	f.missing = filter(trainers, func(s *Status) bool { return !m.offered(s) && !m.finished(s) && m.awaited(s) })
	enough := m.forecast(f.offers).Reached()
	if m.method.Select > 0 {
		m.narrow(&f, trainers, r.wait)
		enough = true
	}
	enough = enough && len(f.offers) > 0
	waited := m.open.quorum.track(enough, m.now)
	full := len(f.missing) == 0 || m.method.AsyncUpdates > 0 && m.buffered(f)
	if m.open.unheard.track(m.unheard(), m.now) < m.timing.Stall && m.open.unheard.held {
		full = false
	}
	f.ready = f.quorum.Reached() && len(f.offers) > 0 && (full || enough && waited >= r.wait) && !m.tooFewToHide(f.offers) && !m.ended()
	return f
}

// unheard reports whether word of a seat is probably still on its way. Statuses overtake
// announcements, so a trainer that has just joined may look like one that has gone, or
// dropped the job.
func (m *Machine) unheard() bool {
	return slices.ContainsFunc(m.head.Roster, func(seat Seat) bool {
		s := m.statuses[seat.Peer]
		if s == nil {
			return m.live(seat.Peer) || !m.resumed
		}
		return !m.live(seat.Peer) && !m.settled[seat.Peer] && s.Role == Trainer && m.seated(s)
	})
}

func (m *Machine) offered(s *Status) bool {
	return m.current(s) && s.Offer != nil && !slices.Contains(m.open.void, Contributor{Peer: s.Peer, Offer: s.Offer.ID})
}

// awaited is false for a newcomer, which holds up nobody during its first download.
func (m *Machine) awaited(s *Status) bool { return s.Head.JobID == m.head.JobID || m.seated(s) }

// nextRoster seats the live trainers that have rounds to go and hold the model,
// or held the one before.
func (m *Machine) nextRoster() []Seat {
	var seats []Seat
	for _, s := range m.trainers() {
		if !m.finished(s) && (m.current(s) || m.seated(s)) {
			seats = append(seats, s.seat())
		}
	}
	return seats
}

func rosterHash(trainers []peer.ID) Hash { return codec.Sum(codec.Marshal(trainers)) }

// gates reports whether s has a barrier that has yet to run for the next roster.
func (m *Machine) gates(s *Status, next Hash) bool {
	return s.Policy.Barrier && s.Cleared != next && m.seated(s)
}

// camps groups the live founders by form, the winning camp first: the largest,
// and of equals the one that has waited longest.
func (m *Machine) camps() [][]*Status {
	founders := filter(m.peers, func(s *Status) bool { return s.Role == Trainer && s.Founder != nil && m.live(s.Peer) })
	slices.SortStableFunc(founders, func(a, b *Status) int { return cmp.Compare(a.Founder.Arrival, b.Founder.Arrival) })
	var camps [][]*Status
	for _, s := range founders {
		i := slices.IndexFunc(camps, func(c []*Status) bool { return c[0].Founder.Form == s.Founder.Form })
		if i < 0 {
			i, camps = len(camps), append(camps, nil)
		}
		camps[i] = append(camps[i], s)
	}
	slices.SortStableFunc(camps, func(a, b []*Status) int { return len(b) - len(a) })
	return camps
}

// outvoted reports whether this founder's form is losing, and tells the engine
// once it has lost. A tie is given a few beats, in case a trainer that would
// break it is starting up.
func (m *Machine) outvoted() bool {
	camps := m.camps()
	winners := camps[0]
	founders, needed := 0, 0
	for _, c := range camps {
		founders += len(c)
	}
	for _, s := range winners {
		needed = max(needed, s.Policy.Peers)
	}
	losing := winners[0].Founder.Form != m.me.Founder.Form
	tied := m.open.split.track(losing && founders >= needed, m.now)
	if losing && (len(winners) >= quorum.Majority(max(founders, needed)) || tied >= 5*m.timing.Beat) {
		m.out.Outvoted = &Outvoted{Spec: winners[0].Founder.Spec, Winners: idsOf(winners), Losers: idsOf(m.trainers())}
	}
	return losing
}

// founding picks a new job's start: weights given on purpose before random ones
// before none, then those that most founders already hold.
func (m *Machine) founding(b Ballot, founders []*Status) (*Manifest, []peer.ID) {
	holders := map[Founder][]peer.ID{}
	start := func(s *Status) Founder {
		return Founder{Spec: s.Founder.Spec, Model: s.Founder.Model, Init: s.Founder.Init}
	}
	for _, s := range founders {
		holders[start(s)] = append(holders[start(s)], s.Peer)
	}
	worth := func(f Founder) int {
		switch {
		case f.Model.IsZero():
			return 0
		case f.Init:
			return 2
		}
		return 1
	}
	best := start(slices.MaxFunc(founders, func(a, b *Status) int {
		x, y := start(a), start(b)
		return cmp.Or(worth(x)-worth(y), len(holders[x])-len(holders[y]), bytes.Compare(y.Model[:], x.Model[:]))
	}))
	draft := Manifest{
		Version: manifestVersion, Job: m.job, JobID: codec.Sum(codec.Marshal([]any{m.job, b})).String()[:16],
		Spec: best.Spec, Roster: m.nextRoster(),
	}
	return draft.Seal(best.Model), holders[best]
}
