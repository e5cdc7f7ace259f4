package round

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Outlook is a job as one peer sees it, for people and for the engine.
type Outlook struct {
	// Newest is the best head among the members, and Freshest who stores it.
	Newest   Ref
	Freshest []peer.ID
	// Holders store some round, and Needy are those that are to get the head from here.
	Holders, Needy []peer.ID
	// Trainers are those alive, and Offered those that offer for the newest round.
	Trainers, Offered []peer.ID
	// Blocked says that no round can start for lack of trainers or of the model.
	Blocked, Scaling, Finished bool
	// Busy says that this peer has a part in a transfer.
	Busy bool
	// Known says that some member, this one included, has a part in the job.
	Known bool
	// Last is the latest last round that a member has asked for, or 0.
	Last    int
	Waiting string
	// Scored grows as members record evaluations.
	Scored int
	// Secure says that the job is, going by those who hold Newest.
	Secure bool
	// Ended is set if a secure job has finished at a round that no member holds.
	Ended *Ended
	// Exclusions is shared, so nobody changes it.
	Exclusions []Exclusion
}

// Outlook describes the job.
func (m *Machine) Outlook() Outlook {
	o := Outlook{Exclusions: m.exclusions}
	o.Newest = m.best().Head
	o.Freshest = m.holdersOf(o.Newest)
	o.Busy = m.work != nil && !m.work.over && !m.work.report.Failed
	training := false
	for _, s := range m.peers {
		p := s.Peer
		if !m.live(p) {
			continue
		}
		if !s.Head.IsZero() {
			o.Holders = append(o.Holders, p)
		}
		if s.Role == Trainer && s.Head != m.me.Head && m.me.Standing().Beats(s.Standing()) {
			o.Needy = append(o.Needy, p)
		}
		if s.Role == Trainer {
			o.Trainers = append(o.Trainers, p)
			if s.Offer != nil && s.Head == o.Newest {
				o.Offered = append(o.Offered, p)
			}
		}
		o.Last, o.Secure = max(o.Last, s.Policy.Last), o.Secure || s.secure() && s.Head == o.Newest
		o.Scored += s.Scored
		done := s.Policy.Last > 0 && o.Newest.Round >= s.Policy.Last
		o.Finished = o.Finished || done
		training = training || s.Role == Trainer && !done
	}
	o.Last = cmp.Or(m.me.Final, o.Last)
	o.Needy = append(o.Needy, m.awaitedKeepers()...)
	o.Known = training || len(o.Holders) > 0 || m.me.Refused != "" || m.me.Disk != "" || m.me.Ended != nil
	o.Finished = o.Finished && !training || m.me.Role == Trainer && m.finished(&m.me)
	if o.Ended = m.Ended(); o.Ended != nil {
		o.Secure, o.Finished, o.Last = true, true, o.Ended.Head.Round
	}
	switch {
	case o.Finished:
	case m.me.Role == Trainer:
		m.explain(&o)
	case !training:
		o.Blocked, o.Waiting = true, "trainers: none is running"
	case o.Newest.IsZero():
		o.Blocked, o.Waiting = true, fmt.Sprintf("trainers: %d of %d have joined", len(m.trainers()), m.rule().peers)
	case len(o.Offered) < len(o.Trainers):
		o.Waiting = fmt.Sprintf("updates: %d of %d trainers have offered", len(o.Offered), len(o.Trainers))
	}
	if o.Blocked {
		o.Waiting += m.explainSites()
		for _, r := range m.refusals {
			o.Waiting += "; " + r.String()
		}
		for _, e := range m.exclusions {
			if e.Disk {
				o.Waiting += fmt.Sprintf("; %s is out: %s", e.Peer, e.Reason)
			}
		}
	}
	return o
}

// diverged lists the peers that made another model than this one from the same sum.
func (m *Machine) diverged() []peer.ID {
	mine := m.me.Vote
	return idsOf(filter(m.trainers(), func(s *Status) bool {
		return m.current(s) && s.Vote.Accepted == mine.Accepted && s.Vote.Value != mine.Value
	}))
}

func (m *Machine) explain(o *Outlook) {
	if m.Behind() && !o.Busy {
		o.Blocked, o.Waiting = true, fmt.Sprintf("the model of round %d, from %s", o.Newest.Round, Names(o.Freshest))
		return
	}
	f := m.callRoll()
	if old := m.toUpgrade(f.graph); len(old) > 0 {
		defer func() { o.Waiting += "; upgrade " + Names(old) + ", whose p2pnode is too old for this job" }()
	}
	if m.head == nil {
		o.Blocked, o.Waiting = true, m.explainStart(f, o.Busy)
		return
	}
	o.Scaling = !slices.Equal(peersOf(m.nextRoster()), m.head.Trainers())
	switch {
	case o.Busy:
		o.Waiting = "weights"
		var on []peer.ID
		for _, w := range m.work.report.Waits {
			if w.On != m.me.Peer && !slices.Contains(on, w.On) {
				on = append(on, w.On)
			}
		}
		if slices.Sort(on); len(on) > 0 {
			o.Waiting += " to or from " + Names(on)
		}
	case !m.forecast(filter(m.trainers(), func(s *Status) bool { return f.graph.has(s.Peer) })).Reached():
		o.Blocked, o.Waiting = true, m.explainQuorum(f)
	case m.opening != nil:
		o.Waiting = "the shares that open the round's sum, from a majority of " + Names(peersOf(m.accepted.Sealing.Holders))
	case m.accepted != nil && m.accepted.Sealing != nil:
		o.Blocked, o.Waiting = m.explainSealed()
	case m.accepted != nil:
		o.Waiting = "a quorum to store the round's model"
		if others := m.diverged(); len(others) > 0 {
			o.Blocked, o.Waiting = true, o.Waiting+", which came out otherwise on "+Names(others)+": a strategy must give the same bits on every peer"
		}
	case len(f.missing) == 0 && m.tooFewToHide(f.offers):
		o.Blocked, o.Waiting = true, fmt.Sprintf("trainers: a secure round needs three with samples, since of two each could work out the other's update, and has %d", withSamples(f.offers))
	case len(f.missing) > 0 && updates(f.offers) < m.method.AsyncUpdates:
		o.Waiting = fmt.Sprintf("updates: %d of %d are in", updates(f.offers), m.method.AsyncUpdates)
	case len(f.missing) > 0 && !f.ready:
		o.Waiting = fmt.Sprintf("updates: %d of %d trainers have offered, not yet %s", len(f.offers), len(f.offers)+len(f.missing), Names(idsOf(f.missing)))
	case o.Scaling && slices.ContainsFunc(f.offers, func(s *Status) bool { return m.gates(s, rosterHash(peersOf(m.nextRoster()))) }):
		o.Waiting = "the trainers' barriers, before the roster changes"
	default:
		o.Waiting = "a plan from " + Names([]peer.ID{m.proposer()})
		if gone := m.unsettled(); len(gone) > 0 {
			o.Blocked, o.Waiting = true, Names(gone)+" to come back: it left with a model that may have been committed"
		}
	}
}

func (m *Machine) explainStart(f roll, busy bool) string {
	if busy || f.ready {
		return "the starting model"
	}
	text := fmt.Sprintf("trainers: %d of %d have joined", len(f.present), m.rule().peers)
	if cut := filter(m.trainers(), func(s *Status) bool { return f.graph.has(s.Peer) != f.graph.has(m.me.Peer) }); len(cut) > 0 {
		text += "; no chain of peers that serve federation leads to " + Names(idsOf(cut))
	}
	for _, camp := range m.camps() {
		if camp[0].Founder.Form != m.me.Founder.Form {
			text += "; other tensors or settings are held by " + Names(idsOf(camp))
		}
	}
	return text
}

func (m *Machine) explainQuorum(f roll) string {
	text := fmt.Sprintf("a quorum: %d of %d trainers needed are here", f.quorum.Have, f.quorum.Need)
	away := slices.DeleteFunc(m.head.Trainers(), func(p peer.ID) bool {
		return slices.ContainsFunc(f.present, func(s *Status) bool { return s.Peer == p })
	})
	if len(away) > 0 {
		text += ", without " + Names(away)
	}
	if m.secure() {
		return text + m.explainLostVotes()
	}
	return text + " (a lower `min-peers` goes on, at the risk of a fork)"
}

// unsettled lists the peers whose goodbye shows a model that this peer lacks.
func (m *Machine) unsettled() []peer.ID {
	var gone []peer.ID
	for _, s := range m.goodbyes() {
		if !m.live(s.Peer) && (s.Head.Beats(m.me.Head) || m.current(&s) && !s.Vote.Value.IsZero()) {
			gone = append(gone, s.Peer)
		}
	}
	return gone
}

// Names lists the first few of some peers.
func Names(peers []peer.ID) string {
	const shown = 4
	var names []string
	for _, p := range peers[:min(len(peers), shown)] {
		names = append(names, p.String())
	}
	text := strings.Join(names, ", ")
	if len(peers) > shown {
		text += fmt.Sprintf(" and %d more", len(peers)-shown)
	}
	return text
}
