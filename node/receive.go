package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// sink takes what gossip has for the node.
type sink struct{ *Node }

// task is a request that waits for a worker.
type task struct {
	ctx   context.Context
	pool  *pool
	from  callID // number is 0 unless it is a call
	lane  wire.Lane
	req   *wire.Request
	batch *batch
}

// batch returns an envelope's credit once each of its requests has a worker.
type batch struct {
	left  atomic.Int32
	taken func()
}

func (b *batch) take() {
	if b.left.Add(-1) == 0 {
		b.taken()
	}
}

func (s sink) Deliver(origin peer.ID, instance uint64, lane wire.Lane, messages []*wire.Message, taken func()) {
	b := &batch{taken: taken}
	b.left.Store(1)
	defer b.take()
	for _, m := range messages {
		switch m := m.Kind.(type) {
		case *wire.Message_Reply:
			s.calls.finishOutgoing(callID{origin, instance, m.Reply.Call}, result{reply: m.Reply})
		case *wire.Message_Cancel:
			s.calls.cancelIncoming(callID{origin, instance, m.Cancel})
		case *wire.Message_Request:
			req := m.Request
			describe(s.log.Debug(), origin, req).Msg("received")
			p := s.pools.pick(lane, req)
			t := &task{p.ctx, p, callID{origin, instance, req.Call}, lane, req, b}
			if req.Call != 0 {
				var cancel context.CancelFunc
				t.ctx, cancel = withTimeout(p.ctx, req.TimeoutUs)
				s.calls.accept(t.from, cancel)
				s.watchCaller(t)
			}
			b.left.Add(1)
			p.submit(t)
		}
	}
}

// watchCaller ends a call whose caller is no member and does not become one. Word
// of its death may have come first, and then no change of members will end it.
func (n *Node) watchCaller(t *task) {
	absent := func() bool {
		m := n.router.Member(t.from.peer)
		return m == nil || m.Instance != t.from.instance
	}
	if !absent() {
		return
	}
	timer := time.AfterFunc(strangerWait, func() {
		if absent() {
			n.calls.finishIncoming(t.from)
		}
	})
	context.AfterFunc(t.ctx, func() { timer.Stop() })
}

// withTimeout starts the caller's remaining time afresh, since clocks differ.
func withTimeout(ctx context.Context, us uint64) (context.Context, context.CancelFunc) {
	if us == 0 || us > math.MaxInt64/uint64(time.Microsecond) {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(us)*time.Microsecond)
}

func (s sink) Changed(c link.Change, p peer.ID, instance uint64, reason string) {
	if c == link.MemberLeft || c == link.MemberFailed {
		s.calls.failAllWith(p, instance, reason)
	}
	kind := [...]EventKind{
		link.NeighborUp: NeighborUp, link.NeighborDown: NeighborDown,
		link.MemberJoined: MemberJoined, link.MemberLeft: MemberLeft, link.MemberFailed: MemberFailed,
	}[c]
	s.Notify(Event{Kind: kind, Peer: p, Reason: reason})
}

func (s sink) MembersChanged() { s.links.MembersChanged() }

// run fetches a request's weights, runs its handler and sends any reply.
func (n *Node) run(t *task) {
	ctx, req, due := t.ctx, t.req, t.req.Call != 0
	if due {
		defer n.calls.finishIncoming(t.from)
		defer func() {
			if due {
				n.reply(t, nil, fmt.Errorf("%w: the handler ended its goroutine", commands.ErrPanicked))
			}
		}()
	}
	m := commands.Message{Command: req.Command, Source: t.from.peer, Round: int(req.Round), Payload: req.Payload}
	for _, arg := range req.Args {
		m.Args = append(m.Args, string(arg))
	}
	var reply []byte
	// One look-up serves both steps, so no command runs without its weights.
	command, err := n.registry.find(req.Command), ctx.Err()
	switch {
	case err != nil || req.Weights == nil || command == nil:
	case command.own():
		// Or any member could make any peer take in as much as it has memory.
		n.counters.Dropped.Add(1)
		err = fmt.Errorf("%w: %s takes no weights", commands.ErrFailed, req.Command)
	default:
		m.Weights, err = n.fetch(ctx, t.from.peer, req.Weights)
		if err == nil && due && req.OneWay {
			n.reply(t, nil, nil)
			ctx, due = t.pool.ctx, false
		}
	}
	if err == nil {
		reply, err = command.run(ctx, m)
	}
	switch {
	case errors.Is(err, commands.ErrPanicked) && !errors.Is(err, commands.ErrFailed):
		describe(n.noisy.Error(), m.Source, req).Str("panic", fmt.Sprintf("%+v", err)).Msg("a handler panicked")
	case errors.Is(err, commands.ErrFailed) && !due && ctx.Err() == nil:
		describe(n.noisy.Warn(), m.Source, req).Str("error", wire.Text(err.Error())).Msg("a handler failed")
	}
	if due {
		due = false
		n.reply(t, reply, err)
	}
}

func (n *Node) reply(t *task, payload []byte, err error) {
	// The caller learns from this peer's goodbye why a handler was cut short.
	if err != nil && n.ctx.Err() != nil {
		return
	}
	if len(payload) > wire.MaxPayload {
		payload, err = nil, fmt.Errorf("%w: the reply has %d bytes, and the limit is %d", commands.ErrFailed, len(payload), wire.MaxPayload)
	}
	r := &wire.Reply{Call: t.from.number, Status: replyStatus(err), Payload: bytes.Clone(payload)}
	if err != nil {
		r.Error = wire.Text(err.Error())
	}
	route := link.Route{Lane: replyLane(t.lane), Target: t.from.peer, Instance: t.from.instance, TTL: wire.MaxTTL}
	s := &sender{lender: t.pool.lender()}
	defer s.done()
	if route.Lane == wire.Lane_LANE_REPLY {
		s.lender = nil // replies are taken as they come, so that lane always drains
	}
	if err := n.post(n.ctx, s, route, &wire.Message{Kind: &wire.Message_Reply{Reply: r}}); err != nil {
		describe(n.noisy.Warn(), t.from.peer, t.req).Err(err).Msg("cannot reply")
		return
	}
	n.log.Debug().Str("command", wire.Text(t.req.Command)).Stringer("source", n.ID()).Int("size", len(payload)).Int64("round", t.req.Round).
		Stringer("to", t.from.peer).Msg("sent a reply")
}
