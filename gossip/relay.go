package gossip

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// A forwarder never waits for room. It queues a copy on each link at once, and
// answers the copy that it got when those have been answered and its own handlers
// have started. The answers so flow back to the origin, which alone waits, and
// whose window bounds what any peer holds for it.

// relay is an envelope that waits for answers.
type relay struct {
	waiting int
	outcome link.Outcome
	finish  func(link.Outcome) // runs under the lock

	// In the control lane, a copy that is not answered by due counts as lapsed.
	due    time.Time
	lapsed link.Outcome
}

// inbound is what a peer remembers of one lane of one origin.
type inbound struct {
	slots []slot
}

// slot is the last envelope seen in one of the origin's slots.
type slot struct {
	seq          uint64
	attempt, ttl uint32
}

type load struct{ messages, bytes int }

func (l *load) add(d load, sign int) {
	l.messages += sign * d.messages
	l.bytes += sign * d.bytes
}

// verdict is what to do with a copy.
type verdict int

const (
	fresh   verdict = iota // run it and pass it on
	further                // pass it on again: it is a new attempt, or has more TTL
	seen
	refused // the origin should try again later
)

// judge compares a copy with what has come before. reach is a TTL that is sure
// to cover the network.
func (in *inbound) judge(e *wire.Envelope, ttl, reach uint32) verdict {
	var last slot
	if int(e.Slot) < len(in.slots) {
		last = in.slots[e.Slot]
	}
	v := seen
	switch {
	case e.Seq > last.seq:
		v = fresh
	case e.Seq < last.seq:
	case e.Attempt > last.attempt || e.Attempt == last.attempt && ttl > last.ttl && last.ttl < reach:
		v = further
	}
	return v
}

func (in *inbound) note(e *wire.Envelope, ttl uint32) {
	if missing := int(e.Slot) + 1 - len(in.slots); missing > 0 {
		in.slots = append(in.slots, make([]slot, missing)...)
	}
	in.slots[e.Slot] = slot{e.Seq, e.Attempt, ttl}
}

// answerUnlessNew answers a copy that needs no more than that, and otherwise returns the
// origin's record.
func (r *Router) answerUnlessNew(from *link.Link, c *wire.Copy, e *wire.Envelope, ttl uint32) (*record, verdict) {
	origin := peer.ID(e.Origin)
	rec, v := r.records[origin], seen
	switch {
	case origin == r.self:
	case rec == nil || e.Epoch > rec.Epoch:
		v = refused
	case e.Epoch == rec.Epoch && e.Seq > rec.Settled:
		v = rec.inbound[e.Lane].judge(e, ttl, uint32(len(r.records))+smallNetwork)
	}
	if v == seen {
		r.cfg.Counters.Duplicates.Add(uint64(len(e.Messages)))
	}
	switch {
	case v == refused:
		r.refuse(from, c, e)
	case v == seen && peer.ID(e.Target) == r.self:
		from.Ack(c.Id, link.Delivered, e.Hurry)
	case v == seen:
		from.Ack(c.Id, link.Done, e.Hurry)
	default:
		return rec, v
	}
	return nil, v
}

func (r *Router) refuse(from *link.Link, c *wire.Copy, e *wire.Envelope) {
	r.cfg.Counters.Dropped.Add(uint64(len(e.Messages)))
	from.Ack(c.Id, link.Broken, e.Hurry)
}

// receive handles a copy of an envelope.
func (r *Router) receive(from *link.Link, c *wire.Copy) error {
	e, err := c.GetEnvelope().Envelope()
	if err != nil {
		return err
	}
	origin, target, ttl := peer.ID(e.Origin), peer.ID(e.Target), min(c.Ttl, e.Ttl)

	r.mu.Lock()
	rec, v := r.answerUnlessNew(from, c, e, ttl)
	// On a link from the origin itself, TLS has already said who is speaking.
	if rec != nil && origin != from.Peer {
		r.mu.Unlock()
		if !c.Envelope.Verify(origin, e) {
			r.noisy.Warn().Stringer("neighbor", from.Peer).Stringer("source", origin).Msg("dropped a message with a false signature")
			r.cfg.Counters.Dropped.Add(uint64(len(e.Messages)))
			from.Ack(c.Id, link.Done, e.Hurry)
			return nil
		}
		r.mu.Lock()
		rec, v = r.answerUnlessNew(from, c, e, ttl)
	}
	if rec == nil {
		r.mu.Unlock()
		return nil
	}
	budget, lane, size := rec.budget, e.Lane, costOf(e, c.Envelope)
	if !budget.admit(lane, size) {
		r.mu.Unlock()
		r.noisy.Warn().Stringer("source", origin).Msg("holding back a peer that sends too much at once")
		r.refuse(from, c, e)
		return nil
	}
	id, hurry := c.Id, e.Hurry
	rec.inbound[lane].note(e, ttl)
	rel := &relay{waiting: 1, finish: func(outcome link.Outcome) {
		budget.refund(lane, size)
		from.Ack(id, outcome, hurry)
	}}
	run := v == fresh && (target == "" || target == r.self && e.TargetInstance == r.cfg.Instance)
	switch {
	case target == r.self:
		rel.outcome = link.Delivered
	case ttl == wire.MaxTTL: // unlimited, so no later copy can have more
		r.forward(rel, e, c.Envelope, ttl, from, c.Links)
	case ttl > 0:
		r.forward(rel, e, c.Envelope, ttl-1, from, c.Links)
	}
	if !run {
		r.answer(rel, link.Done)
	}
	originInstance := rec.Instance
	r.mu.Unlock()
	if run {
		r.deliver(rel, origin, originInstance, e)
	}
	return nil
}

// deliver gives an envelope's messages to the sink, and answers rel once they
// are taken. It runs outside the lock.
func (r *Router) deliver(rel *relay, origin peer.ID, instance uint64, e *wire.Envelope) {
	r.cfg.Counters.Received.Add(uint64(len(e.Messages)))
	r.sink.Deliver(origin, instance, e.Lane, e.Messages, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.answer(rel, link.Done)
	})
}

// forward queues copies of an envelope, and makes rel wait for their answers.
func (r *Router) forward(rel *relay, e *wire.Envelope, signed *wire.Signed, ttl uint32, from *link.Link, claim uint64) {
	if e.Lane == wire.Lane_LANE_CONTROL {
		if rel.due = time.Now().Add(2 * r.cfg.Liveness); len(e.Target) > 0 {
			rel.lapsed = link.Delivered
		}
	}
	r.relays++
	c := &wire.Copy{Id: r.relays, Envelope: signed, Ttl: ttl}
	frame := &wire.Frame{Kind: &wire.Frame_Copy{Copy: c}}
	send := func(n *neighbor) {
		n.pending[c.Id] = rel
		rel.waiting++
		n.SendCopy(frame, e.Lane == wire.Lane_LANE_CONTROL)
	}
	if len(e.Target) > 0 && !e.Flood {
		r.refresh()
		if m := find(r.view.members, peer.ID(e.Target)); m != nil {
			send(r.links[m.Via])
		}
		return
	}
	// Whom the last hop has sent a copy needs none from us: that one has more TTL,
	// and if it is lost the last hop says so.
	c.Links = r.own.links
	covered := r.covered(from, claim)
	for p, n := range r.links {
		if n.Link != from && p != peer.ID(e.Origin) && !has(covered, p) {
			send(n)
		}
	}
}

func (r *Router) acknowledged(n *neighbor, ids []uint64, outcome link.Outcome) {
	for _, id := range ids {
		if rel := n.pending[id]; rel != nil {
			delete(n.pending, id)
			r.answer(rel, outcome)
		}
	}
}

// expireCopies stops waiting for overdue copies in the control lane. Its handlers are
// quick and its users repeat themselves, and no one peer may hold up every round.
func (r *Router) expireCopies(now time.Time) {
	for _, n := range r.links {
		for id, rel := range n.pending {
			if !rel.due.IsZero() && now.After(rel.due) {
				delete(n.pending, id)
				r.answer(rel, rel.lapsed)
			}
		}
	}
}

func (r *Router) answer(rel *relay, outcome link.Outcome) {
	rel.outcome = max(rel.outcome, outcome)
	if rel.waiting--; rel.waiting == 0 {
		rel.finish(rel.outcome)
	}
}
