package gossip

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// Messages that are posted while the signer is busy share an envelope, up to
	// these limits. A burst so pays for few signatures, and nothing waits to fill one.
	batchMessages = 64
	batchBytes    = 32 << 10

	// One attempt in floodEvery to reach a single peer is a flood, which
	// finds it even while the routes disagree.
	floodEvery = 4
	maxRetry   = time.Second
	// replyAttempts, which take about 3 s, outlast a break that is too short for
	// the caller to hear of. Without them it would wait for ever.
	replyAttempts = 12
	// controlAttempts take about 20 s. A peer that turns every copy down must not
	// use up the window that rounds depend on.
	controlAttempts = 30
	// maxOwed bounds the lost replies and cancellations remembered for one peer.
	maxOwed = 4096
)

// outbound holds this peer's own messages until they have arrived.
type outbound struct {
	seq      uint64
	lanes    [wire.Lanes]lane
	flights  map[*flight]struct{}
	unsealed []*flight
}

type lane struct {
	window int
	load   load
	free   []uint32 // slots; the last freed is the first reused, so few are ever seen
	slots  uint32
	open   *flight       // the newest envelope, while it can take more messages
	freed  chan struct{} // nil unless someone waits
}

// flight is an envelope on its way.
type flight struct {
	route    link.Route
	envelope *wire.Envelope
	load     load
	replies  bool // it holds more than requests
}

func (o *outbound) init(window int) {
	o.flights = map[*flight]struct{}{}
	for i := range o.lanes {
		o.lanes[i].window = wire.MaxSlots
	}
	o.lanes[wire.Lane_LANE_USER].window = window
	o.lanes[wire.Lane_LANE_NESTED].window = window
}

// settled returns the sequence number up to which every envelope has arrived.
func (o *outbound) settled() uint64 {
	settled := o.seq
	for f := range o.flights {
		settled = min(settled, f.envelope.Seq-1)
	}
	return settled
}

func (l *lane) wait() <-chan struct{} {
	if l.freed == nil {
		l.freed = make(chan struct{})
	}
	return l.freed
}

// Post queues m, which the caller must leave alone from then on. If the lane's
// window is full it queues nothing, and returns a channel that is closed when it
// is worth trying again.
func (r *Router) Post(route link.Route, m *wire.Message) (full <-chan struct{}, err error) {
	size := load{1, proto.Size(m)}
	if size.bytes > wire.MaxMessage {
		return nil, fmt.Errorf("the message takes %d bytes, and the limit is %d", size.bytes, wire.MaxMessage)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A reply may be due to a caller that this peer does not see as a member yet.
	if route.Target != "" && m.GetRequest() != nil {
		r.refresh()
		if to := find(r.view.members, route.Target); to == nil || to.Instance != route.Instance {
			return nil, fmt.Errorf("%s is %w", route.Target, ErrNotMember)
		}
	}
	l := &r.lanes[route.Lane]
	window := l.window
	if route.Lane == wire.Lane_LANE_CONTROL && m.GetRequest() == nil {
		window /= 2 // others decide how many replies there are, so they get only half
	}
	if l.load.messages >= window || l.load.bytes >= wire.MaxInFlight {
		return l.wait(), nil
	}
	f := l.open
	// Several small envelopes keep a window moving, where one large one would not.
	if f == nil || f.route != route || f.load.messages >= min(batchMessages, l.window/4) || f.load.bytes+size.bytes > batchBytes {
		f = r.launch(l, route)
	}
	f.envelope.Messages = append(f.envelope.Messages, m)
	f.replies = f.replies || m.GetRequest() == nil
	f.load.add(size, +1)
	l.load.add(size, +1)
	r.cfg.Counters.Sent.Add(1)
	return nil, nil
}

func (r *Router) launch(l *lane, route link.Route) *flight {
	if len(l.free) == 0 {
		l.free = append(l.free, l.slots)
		l.slots++
	}
	r.seq++
	f := &flight{route: route, envelope: &wire.Envelope{
		Origin: []byte(r.self), Seq: r.seq, Lane: route.Lane, Slot: l.free[len(l.free)-1],
		Ttl: route.TTL, Target: []byte(route.Target), TargetInstance: route.Instance,
	}}
	l.free, l.open = l.free[:len(l.free)-1], f
	r.flights[f] = struct{}{}
	r.enqueue(f)
	return f
}

func (r *Router) enqueue(f *flight) {
	r.unsealed = append(r.unsealed, f)
	signal(r.sealing)
}

// sealLoop signs and sends envelopes, in the order of their posting.
func (r *Router) sealLoop() {
	for {
		select {
		case <-r.sealing:
		case <-r.ctx.Done():
			return
		}
		r.mu.Lock()
		flights := r.unsealed
		r.unsealed = nil
		for i := range r.lanes {
			r.lanes[i].open = nil
		}
		r.mu.Unlock()
		for _, f := range flights {
			r.seal(f)
		}
	}
}

func (r *Router) seal(f *flight) {
	e, target := f.envelope, f.route.Target
	rel := &relay{waiting: 1, finish: func(outcome link.Outcome) { r.releaseOrResend(f, outcome) }}
	if target == r.self {
		rel.outcome = link.Delivered
		r.deliver(rel, r.self, r.cfg.Instance, e)
		return
	}
	r.mu.Lock()
	l := &r.lanes[e.Lane]
	e.Epoch = r.own.epoch
	e.Hurry = e.Attempt > 0 || l.load.messages >= l.window/4 || l.load.bytes >= wire.MaxInFlight/4
	if target != "" {
		e.Flood = e.Attempt%floodEvery == floodEvery-1 || e.Attempt == 0 && r.hasNoPath(f)
	}
	r.mu.Unlock()

	signed, err := wire.Sign(r.cfg.Dir.Key, e)

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.cfg.Log.Error().Err(err).Msg("cannot sign a message")
		r.release(f)
		return
	}
	r.forward(rel, e, signed, e.Ttl, nil, 0)
	r.answer(rel, link.Done)
}

// releaseOrResend frees an envelope that has arrived or whose target is gone, and sends any
// other again. A target is gone when even a flood does not find it.
func (r *Router) releaseOrResend(f *flight, outcome link.Outcome) {
	e := f.envelope
	switch rec := r.records[f.route.Target]; {
	case outcome == link.Delivered, outcome == link.Done && f.route.Target == "":
	case f.route.Target != "" && (rec == nil || rec.Leaving || rec.Instance != f.route.Instance):
	case r.hasNoPath(f) && (e.Attempt >= replyAttempts || !f.replies && e.Flood && outcome == link.Done):
		for _, m := range e.Messages {
			rec.rememberOwed(m)
		}
		r.cfg.Counters.Dropped.Add(uint64(len(e.Messages)))
	case e.Lane == wire.Lane_LANE_CONTROL && e.Attempt >= controlAttempts:
		r.cfg.Counters.Dropped.Add(uint64(len(e.Messages)))
	default:
		if e.Attempt++; e.Attempt == 1 {
			r.enqueue(f)
			return
		}
		time.AfterFunc(min(time.Millisecond<<min(e.Attempt, 16), maxRetry), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.enqueue(f)
		})
		return
	}
	r.release(f)
}

// rememberOwed remembers a reply or a cancellation that is given up.
func (rec *record) rememberOwed(m *wire.Message) {
	if m.GetRequest() != nil || len(rec.owed) >= maxOwed {
		return
	}
	if reply := m.GetReply(); reply != nil {
		m = &wire.Message{Kind: &wire.Message_Reply{Reply: &wire.Reply{
			Call: reply.Call, Status: wire.Reply_STATUS_FAILED, Error: "the reply was lost while no path joined the two peers; the command may have run",
		}}}
	}
	rec.owed = append(rec.owed, m)
}

// sendOwed ends the calls, to and from a returning member, that this peer gave
// up on. The member may never have seen this peer go, and would wait for ever.
func (r *Router) sendOwed(m link.Member, rec *record) {
	owed := rec.owed
	if rec.owed = nil; len(owed) == 0 || r.ctx.Err() != nil {
		return
	}
	route := link.Route{Lane: wire.Lane_LANE_REPLY, Target: m.ID, Instance: m.Instance, TTL: wire.MaxTTL}
	r.wg.Go(func() {
		for len(owed) > 0 {
			full, _ := r.Post(route, owed[0]) // only a request or a large message fails
			if full == nil {
				owed = owed[1:]
				continue
			}
			select {
			case <-full:
			case <-r.ctx.Done():
				return
			}
		}
	})
}

// hasNoPath reports whether f has a target to which no path is known.
func (r *Router) hasNoPath(f *flight) bool {
	r.refresh()
	return f.route.Target != "" && find(r.view.members, f.route.Target) == nil
}

func (r *Router) release(f *flight) {
	l := &r.lanes[f.route.Lane]
	l.free = append(l.free, f.envelope.Slot)
	l.load.add(f.load, -1)
	delete(r.flights, f)
	if l.freed != nil {
		close(l.freed)
		l.freed = nil
	}
}

// Flush waits for what has been posted to arrive. It gives up on a lane in which
// nothing arrives for patience, and returns the number of messages left.
func (r *Router) Flush(patience time.Duration) (left int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.seq
	deadline := time.Now().Add(patience)
	for i := range r.lanes {
		for {
			pending := 0
			for f := range r.flights {
				if int(f.route.Lane) == i && f.envelope.Seq <= last && !r.hasNoPath(f) {
					pending += f.load.messages
				}
			}
			if pending == 0 || !time.Now().Before(deadline) {
				left += pending
				break
			}
			freed := r.lanes[i].wait()
			r.mu.Unlock()
			select {
			case <-freed:
				deadline = time.Now().Add(patience)
			case <-time.After(time.Until(deadline)):
			}
			r.mu.Lock()
		}
	}
	return left
}
