package sums

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// gathering is one sum as its leader sees it. A peer is a caller of at most one.
type gathering struct {
	key     Key
	nonce   nonce
	began   time.Duration
	callers map[peer.ID]*entry
	// answers is from the sites that are no callers, and asked says when each last was.
	answers map[peer.ID]*answer
	asked   map[peer.ID]time.Duration
	// quorate is since when enough sites have called, or negative.
	quorate time.Duration

	// The rest is for a sum that allows drop-outs. late has the callers that have held
	// up an attempt.
	attempt *attempt
	late    map[peer.ID]bool
}

// entry is a caller's newest report, with the large fields of its earlier ones.
type entry struct {
	report
	heardAt time.Duration
	// told names the last order that it has been sent.
	told order
}

type order struct {
	kind string
	of   codec.Hash
}

// gather takes what a site says to its leader.
func (m *Machine) gather(from peer.ID, msg *Message) {
	if h := m.heard[from]; h.process == msg.Process && h.seq >= msg.Seq {
		return
	}
	g, r := m.gatherings[msg.Key], msg.Report
	if r == nil {
		m.heard[from] = heard{msg.Process, msg.Seq, msg.Answer.Key}
		if g != nil {
			delete(g.callers, from)
			g.answers[from] = msg.Answer
		}
		return
	}
	if r.Caller.Peer != from {
		return
	}
	m.heard[from] = heard{msg.Process, msg.Seq, r.Caller.Key}
	for _, other := range m.gatherings {
		if other != g && other.callers[from] != nil {
			delete(other.callers, from)
			delete(other.asked, from)
		}
	}
	if known := m.known(msg.Key, r.Caller.Nonce); known != nil {
		m.deliver(known, r.Caller, r.Repeat)
		return
	}
	if n := m.missed[from]; n != nil && n.Call == r.Call {
		m.send(from, &Message{Key: msg.Key, Notice: n}, true)
		return
	}
	if g == nil {
		g = &gathering{
			key: msg.Key, began: -1, quorate: -1, callers: map[peer.ID]*entry{},
			answers: map[peer.ID]*answer{}, asked: map[peer.ID]time.Duration{}, late: map[peer.ID]bool{},
		}
		m.fill(g.nonce[:])
		m.gatherings[g.key] = g
	}
	e := &entry{report: *r, heardAt: -1}
	if old := g.callers[from]; old != nil && old.Call == r.Call {
		e.Part, e.Vote, e.Shares, e.told = cmp.Or(r.Part, old.Part), cmp.Or(r.Vote, old.Vote), cmp.Or(r.Shares, old.Shares), old.told
	}
	g.callers[from] = e
	delete(g.answers, from)
}

func (m *Machine) lead() {
	keys := slices.SortedFunc(maps.Keys(m.gatherings), func(a, b Key) int { return bytes.Compare(a.context(""), b.context("")) })
	for _, k := range keys {
		g := m.gatherings[k]
		maps.DeleteFunc(g.callers, func(p peer.ID, _ *entry) bool { return !has(m.view.Members, p) })
		maps.DeleteFunc(g.answers, func(p peer.ID, _ *answer) bool { return !has(m.view.Members, p) })
		if len(g.callers) == 0 {
			delete(m.gatherings, k)
			continue
		}
		if g.began < 0 {
			g.began = m.now
		}
		r := m.callRoll(g)
		switch {
		case r.hopeless():
			m.giveUp(g, r, r.whyMissed(k))
		case r.terms.tooMany():
			m.giveUp(g, r, fmt.Sprintf("the roster of %s has over %d sites, whose masks hold for certain against only one; start a job with `colluders` 1", k, secure.MaxCertain))
		case r.terms.tooFew() && len(r.callers) >= r.enough:
			m.giveUp(g, r, fmt.Sprintf("the roster is too small for the noise of %s; go on to the next round, which takes in the sites that have come", k))
		case r.terms.Every:
			m.leadEvery(g, r)
		default:
			m.leadVote(g, r)
		}
		if m.gatherings[k] == g {
			m.keepInTouch(g, r)
		}
	}
}

// roll is where the sites of a sum stand.
type roll struct {
	terms *terms
	// callers is in order. voters are those of them that may contribute and vote.
	callers, voters []*entry
	// awaited are the other sites that may yet call, and unheard those of them that have
	// not said whether they have the result.
	awaited, unheard []peer.ID
	// passed and barred are those that will take no part.
	passed, barred []peer.ID
	// seats counts the sites that a quorum is taken from. It takes need of them to
	// choose a sum, and enough to make one.
	seats, need, enough int
	wait                time.Duration
	// ready says that there is nobody left to wait for.
	ready bool
}

func (m *Machine) callRoll(g *gathering) *roll {
	r := &roll{}
	var rule quorum.Rule
	voted := false
	for _, p := range slices.Sorted(maps.Keys(g.callers)) {
		e := g.callers[p]
		if e.heardAt < 0 {
			e.heardAt = m.now
		}
		if r.callers = append(r.callers, e); has(e.Terms.Sites, p) && r.terms == nil {
			r.terms, r.wait = &e.Terms, e.Wait
		}
		rule, r.wait, voted = rule.With(e.MinPeers), min(r.wait, e.Wait), voted || e.Accepted != ballot{}
	}
	r.terms = cmp.Or(r.terms, &r.callers[0].Terms)
	for _, p := range r.terms.Sites {
		e, a, trains := g.callers[p], g.answers[p], has(m.view.Trainers, p)
		if e != nil || r.terms.Secure || r.terms.Every || !has(m.view.Left, p) {
			r.seats++
		}
		switch {
		case e != nil && e.Barred:
			r.barred = append(r.barred, p)
		case e != nil:
			r.voters = append(r.voters, e)
		case !has(m.view.Members, p):
		case a == nil && (trains || m.now-g.began < m.timing.Stall):
			r.awaited, r.unheard = append(r.awaited, p), append(r.unheard, p)
		case a == nil:
		case a.Passed:
			r.passed = append(r.passed, p)
		case a.Trains:
			r.awaited = append(r.awaited, p)
		}
	}
	switch r.need = quorum.Majority(r.seats); {
	case r.terms.Every:
		r.need = r.seats
	case r.terms.Secure:
	case rule.AllowsForks():
		r.need = rule.Min
	default:
		r.need = max(r.need, rule.Min)
	}
	if r.enough = r.need; r.terms.Secure && !r.terms.Every && !voted {
		r.enough = max(r.need, MinSecure)
	}
	if r.terms.tooFew() {
		r.enough = r.terms.Noise.fewestSites()
	}
	if len(r.voters) < r.enough {
		g.quorate = -1
	} else if g.quorate < 0 {
		g.quorate = m.now
	}
	r.ready = g.quorate >= 0 && (len(r.awaited) == 0 || voted || m.now-g.quorate >= r.wait)
	return r
}

// hopeless reports whether too few sites are left to make the sum, and none has its result.
// Only a caller shows that it is barred, so then all are to hear of it together.
func (r *roll) hopeless() bool {
	out := len(r.passed) + len(r.barred)
	told := len(r.passed) > 0 && len(r.unheard) == 0 || len(r.awaited) == 0
	return out > 0 && told && r.seats-out < r.enough
}

func (r *roll) whyMissed(k Key) string {
	if len(r.passed) > 0 {
		return fmt.Sprintf("%s went on without %s, or no longer has its total; all sites must make the same sums after a round, also a site that joins late or restarts", round.Names(r.passed), k)
	}
	return fmt.Sprintf("%s may have been opened before, and %s no longer knows how it voted; go on to the next round, or use another job name", k, round.Names(r.barred))
}

func (m *Machine) giveUp(g *gathering, r *roll, why string) {
	for _, e := range r.callers {
		m.missed[e.Caller.Peer] = &notice{e.Call, why, true}
		m.send(e.Caller.Peer, &Message{Key: g.key, Notice: m.missed[e.Caller.Peer]}, false)
	}
	delete(m.gatherings, g.key)
}

// agreed reports whether the voters ask for the same sum, and otherwise ends it.
func (m *Machine) agreed(g *gathering, r *roll) bool {
	on := func(e *entry) string { return "on " + round.Names([]peer.ID{e.Caller.Peer}) }
	for _, e := range r.voters[1:] {
		if err := r.voters[0].Terms.diff(&e.Terms, on(r.voters[0]), on(e)); err != nil {
			m.conclude(g, &result{Key: g.key, Secure: r.terms.Secure, Callers: g.nonces(), Mismatch: fmt.Sprintf("in %s, %v", g.key, err)})
			return false
		}
	}
	return true
}

// leadEvery leads a sum to which every site must contribute. There is one plan for any
// set of callers, so their parts may come unasked.
func (m *Machine) leadEvery(g *gathering, r *roll) {
	if !r.ready || !has(r.terms.Sites, m.self) || !m.agreed(g, r) {
		return
	}
	p := planOf(r.voters)
	id := p.id(g.key, r.terms)
	v := add(g, r.terms, p, id)
	if v == nil {
		for _, e := range r.voters {
			if e.Part == nil || e.Part.Plan != id {
				m.tell(g, e, order{"plan", id}, Message{Plan: p})
			}
		}
		return
	}
	var unveil secure.Mask
	var err error
	if r.terms.Secure {
		unveil, err = p.attempt(id).Unveil(m.party, v.Envelopes)
	}
	if err == nil {
		m.conclude(g, g.decode(v, id, unveil))
	}
}

func planOf(contributors []*entry) *plan {
	p := &plan{}
	for _, e := range contributors {
		if p.Contributors = append(p.Contributors, e.Caller); e.Changed {
			p.Changed = append(p.Changed, e.Caller.Peer)
		}
	}
	return p
}

// add returns the sum of a plan's parts, or nil if any has yet to come.
func add(g *gathering, t *terms, p *plan, id codec.Hash) *value {
	f := t.format(g.key)
	size := f.Size()
	for _, c := range p.Contributors {
		if e := g.callers[c.Peer]; e == nil || e.Part == nil || e.Part.Plan != id || len(e.Part.Data) != size {
			return nil
		}
	}
	v := &value{Terms: *t, Plan: *p, Sum: make([]byte, size)}
	for _, c := range p.Contributors {
		e := g.callers[c.Peer]
		f.Add(v.Sum, e.Part.Data)
		v.Fingerprints = append(v.Fingerprints, e.Fingerprint)
	}
	coverers := []int{0}
	if p.Holders != nil {
		coverers = p.attempt(id).Sealers()
	}
	for _, i := range coverers {
		v.Envelopes = append(v.Envelopes, g.callers[p.Contributors[i].Peer].Part.Envelope...)
	}
	return v
}

// decode reads a value, given the mask that takes off its veil or its seals.
func (g *gathering) decode(v *value, id codec.Hash, uncover secure.Mask) *result {
	r := &result{
		Key: g.key, Every: v.Terms.Every, Secure: v.Terms.Secure, Plan: id,
		Contributors: peersOf(v.Plan.Contributors), Fingerprints: v.Fingerprints, Callers: g.nonces(),
	}
	f, sum := v.Terms.format(g.key), bytes.Clone(v.Sum)
	if apply(f, uncover, sum); !lanes.Fits(sum) && !g.key.Wide {
		r.Unfit = true
	} else if total, err := f.Decode(sum); !lanes.Fits(sum) {
		r.Mismatch = fmt.Sprintf("the masks of %s did not cancel", g.key)
	} else if err != nil {
		r.Overflow = err.Error()
	} else {
		r.Total = total
	}
	return r
}

func (g *gathering) nonces() (all []nonce) {
	for _, p := range slices.Sorted(maps.Keys(g.callers)) {
		all = append(all, g.callers[p].Caller.Nonce)
	}
	return all
}

// conclude gives all callers the result.
func (m *Machine) conclude(g *gathering, r *result) {
	m.cache.put(r)
	m.replaying = false
	delete(m.gatherings, g.key)
	for _, p := range slices.Sorted(maps.Keys(g.callers)) {
		m.deliver(r, g.callers[p].Caller, false)
	}
}

// tell sends an order, unless the caller has been sent it and has not asked again.
func (m *Machine) tell(g *gathering, e *entry, o order, msg Message) {
	if e.told != o || e.Repeat {
		msg.Key = g.key
		m.send(e.Caller.Peer, &msg, e.told == o)
		e.told, e.Repeat = o, false
	}
}

// keepInTouch tells those who wait what for, and asks after the sites that are silent.
func (m *Machine) keepInTouch(g *gathering, r *roll) {
	var text string
	for _, e := range r.callers {
		if e.Repeat {
			if text == "" {
				text = r.whyWaiting(g)
			}
			m.send(e.Caller.Peer, &Message{Key: g.key, Notice: &notice{Call: e.Call, Text: text}}, true)
			e.Repeat = false
		}
	}
	var question *ask
	due := func(p peer.ID) {
		if at, asked := g.asked[p]; has(m.view.Members, p) && (!asked || m.now-at >= m.timing.Beat) {
			if question == nil {
				question = &ask{caller{m.self, m.party.Public, g.nonce}, g.nonces()}
			}
			g.asked[p] = m.now
			m.send(p, &Message{Key: g.key, Ask: question}, asked)
		}
	}
	// A trainer is usually about to call, so asking it at once would double the messages.
	patient := !m.replaying && m.now-g.began < m.timing.Beat/5
	for _, p := range r.terms.Sites {
		if g.callers[p] == nil && (!patient || !has(m.view.Trainers, p)) {
			due(p)
		}
	}
	for _, e := range r.callers {
		if m.now-e.heardAt >= 2*m.timing.Beat {
			due(e.Caller.Peer)
		}
	}
}

func (r *roll) whyWaiting(g *gathering) string {
	absent := slices.DeleteFunc(slices.Clone(r.terms.Sites), func(p peer.ID) bool { return g.callers[p] != nil && !g.callers[p].Barred })
	switch {
	case r.terms.tooFew():
		return fmt.Sprintf("%s: it needs %d sites for its masks and its noise, as %d may collude, and %d are here", g.key, r.enough, r.terms.Noise.Colluders, len(r.callers))
	case len(r.voters) < r.enough && len(absent) == 0:
		return fmt.Sprintf("%s: it needs %d sites, and the roster has %d", g.key, r.enough, len(r.voters))
	case len(r.voters) < r.enough:
		return fmt.Sprintf("%s: it needs %d sites, and has %d, without %s", g.key, r.enough, len(r.voters), round.Names(absent))
	case g.attempt != nil && g.attempt.chosen && len(absent) > 0:
		return fmt.Sprintf("%s: the keys to open it, without %s", g.key, round.Names(absent))
	case g.attempt == nil && len(r.awaited) > 0:
		return fmt.Sprintf("%s: %d of %d sites have called, not yet %s", g.key, len(r.voters), len(r.voters)+len(r.awaited), round.Names(r.awaited))
	}
	return fmt.Sprintf("%s: the sites' numbers and votes", g.key)
}
