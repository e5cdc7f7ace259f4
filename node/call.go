package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// maxCancelled is how many of the latest cancellations that found no call are
	// sure to be remembered. Most are for calls that have just ended.
	maxCancelled = 4096
	// strangerWait is how long a call may run for a peer that is not a member. A
	// new member's links take up to 2 s to be announced.
	strangerWait = 4 * time.Second
)

// callID names a call between this peer and one instance of another.
type callID struct {
	peer     peer.ID
	instance uint64
	number   uint64
}

type result struct {
	reply *wire.Reply
	err   error
}

// calls tracks the calls under way, in both directions.
type calls struct {
	turns chan struct{} // the outbound pool

	mu       sync.Mutex
	last     uint64
	outgoing map[callID]chan result
	incoming map[callID]context.CancelFunc
	// A cancellation has its own lane, and may come before its call.
	cancelled, cancelledBefore map[callID]bool
}

func (c *calls) init(limit int) {
	c.turns = make(chan struct{}, limit)
	c.outgoing = map[callID]chan result{}
	c.incoming = map[callID]context.CancelFunc{}
	c.cancelled = map[callID]bool{}
}

func (c *calls) open(route link.Route) (callID, <-chan result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	id, done := callID{route.Target, route.Instance, c.last}, make(chan result, 1)
	c.outgoing[id] = done
	return id, done
}

// finishOutgoing ends an outgoing call, if it is still under way.
func (c *calls) finishOutgoing(id callID, r result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if done := c.outgoing[id]; done != nil {
		delete(c.outgoing, id)
		done <- r
	}
}

func (c *calls) accept(id callID, cancel context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.incoming[id]; old != nil {
		old()
	}
	c.incoming[id] = cancel
	if c.cancelled[id] || c.cancelledBefore[id] {
		cancel()
	}
}

// cancelIncoming ends the context of an incoming call, now or when it comes.
func (c *calls) cancelIncoming(id callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.incoming[id]; cancel != nil {
		cancel()
		return
	}
	if len(c.cancelled) >= maxCancelled {
		c.cancelled, c.cancelledBefore = map[callID]bool{}, c.cancelled
	}
	c.cancelled[id] = true
}

// finishIncoming ends the context of an incoming call.
func (c *calls) finishIncoming(id callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.incoming[id]; cancel != nil {
		delete(c.incoming, id)
		cancel()
	}
}

// failAllWith ends every call to or from a peer that is no longer a member.
func (c *calls) failAllWith(p peer.ID, instance uint64, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, done := range c.outgoing {
		if id.peer == p && id.instance == instance {
			delete(c.outgoing, id)
			done <- result{err: fmt.Errorf("%w any more: %s", ErrNotMember, reason)}
		}
	}
	for id, cancel := range c.incoming {
		if id.peer == p && id.instance == instance {
			delete(c.incoming, id)
			cancel()
		}
	}
}

// Call runs m on any member, this peer included, and returns the handler's reply
// of up to 1 MiB. The peers between pass both along. The handler's context ends
// when ctx does.
//
// The error is commands.ErrUnknown, ErrFailed or ErrPanicked for what happened
// there, ErrNotMember if the peer is gone or goes, or that of ctx.
func (n *Node) Call(ctx context.Context, to peer.ID, m commands.Message) ([]byte, error) {
	return n.call(ctx, to, m, false)
}

func (n *Node) call(ctx context.Context, to peer.ID, m commands.Message, oneWay bool) ([]byte, error) {
	req, err := n.encode(ctx, m)
	if err != nil {
		return nil, err
	}
	req.OneWay = oneWay
	if m.Weights != nil {
		p, err := n.parcels.offer(*m.Weights)
		if err != nil {
			return nil, invalid{err}
		}
		defer n.parcels.withdraw(p)
		req.Weights = p.label
	}
	reply, err := n.exchange(ctx, to, req)
	if err == nil {
		n.log.Debug().Str("command", m.Command).Stringer("source", to).Int("size", len(reply.Payload)).Int("round", m.Round).Msg("received a reply")
		err = replyError(reply)
	}
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", m.Command, to, err)
	}
	return reply.Payload, nil
}

func (n *Node) exchange(ctx context.Context, to peer.ID, req *wire.Request) (*wire.Reply, error) {
	s := n.newSender(ctx)
	defer s.done()
	if laneOf(req.Command, s.nested) == wire.Lane_LANE_USER {
		taken, err := n.takeTurn(ctx, s)
		if err != nil {
			return nil, err
		}
		if taken {
			defer func() { <-n.calls.turns }()
		}
	}
	if err := s.lend(); err != nil {
		return nil, err
	}

	route, err := n.route(to, laneOf(req.Command, s.nested || s.crowded))
	if err != nil {
		return nil, ErrNotMember
	}
	id, done := n.calls.open(route)
	defer n.calls.finishOutgoing(id, result{})
	req.Call = id.number
	if deadline, ok := ctx.Deadline(); ok {
		req.TimeoutUs = uint64(max(1, time.Until(deadline).Microseconds()+1))
	}
	if err := n.postRequest(ctx, s, route, req); err != nil {
		return nil, err
	}
	for {
		select {
		case r := <-done:
			if r.err != nil {
				n.sendCancel(route, id.number) // the other peer may not know of the break
			}
			return r.reply, r.err
		case <-s.doubt():
			s.judge()
			if err := s.lend(); err != nil {
				n.sendCancel(route, id.number)
				return nil, err
			}
		case <-n.ctx.Done():
			return nil, ErrClosed
		case <-ctx.Done():
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				n.sendCancel(route, id.number)
			}
			return nil, fmt.Errorf("no reply: %w", ctx.Err())
		}
	}
}

// takeTurn waits for a place in the outbound pool, unless the call turns out to be
// a handler's, which needs none.
func (n *Node) takeTurn(ctx context.Context, s *sender) (taken bool, err error) {
	for !s.nested {
		select {
		case n.calls.turns <- struct{}{}:
			return true, nil
		case <-s.doubtAboutTurn():
			s.judge()
		case <-n.ctx.Done():
			return false, ErrClosed
		case <-ctx.Done():
			return false, fmt.Errorf("%d earlier calls still wait for replies: %w", cap(n.calls.turns), ctx.Err())
		}
	}
	return false, nil
}

// sendCancel tells the other peer that a call is no longer wanted. The caller is not
// kept waiting for credit.
func (n *Node) sendCancel(route link.Route, number uint64) {
	route.Lane = replyLane(route.Lane)
	m := &wire.Message{Kind: &wire.Message_Cancel{Cancel: number}}
	if full, _ := n.router.Post(route, m); full != nil {
		n.handlers.add(1)
		go func() {
			defer n.handlers.add(-1)
			_ = n.post(n.ctx, &sender{}, route, m) // fails only when the node closes
		}()
	}
}

// replyLane keeps the product's own replies from waiting behind users'.
func replyLane(request wire.Lane) wire.Lane {
	if request == wire.Lane_LANE_CONTROL {
		return request
	}
	return wire.Lane_LANE_REPLY
}

// remoteError is a handler's error, in the other peer's words.
type remoteError struct {
	kinds []error
	text  string
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.kinds }

func replyError(r *wire.Reply) error {
	kinds := []error{commands.ErrFailed}
	switch r.Status {
	case wire.Reply_STATUS_OK:
		return nil
	case wire.Reply_STATUS_UNKNOWN:
		kinds[0] = commands.ErrUnknown
	case wire.Reply_STATUS_PANICKED:
		kinds[0] = commands.ErrPanicked
	case wire.Reply_STATUS_DEADLINE:
		kinds = append(kinds, context.DeadlineExceeded)
	}
	return &remoteError{kinds, wire.Text(r.Error)}
}

func replyStatus(err error) wire.Reply_Status {
	// A handler may fail with the error of a call of its own, so ErrFailed, which
	// wraps that, is tested before what it may hold.
	switch failed := errors.Is(err, commands.ErrFailed); {
	case err == nil:
		return wire.Reply_STATUS_OK
	case errors.Is(err, context.DeadlineExceeded):
		return wire.Reply_STATUS_DEADLINE
	case !failed && errors.Is(err, commands.ErrUnknown):
		return wire.Reply_STATUS_UNKNOWN
	case !failed && errors.Is(err, commands.ErrPanicked):
		return wire.Reply_STATUS_PANICKED
	}
	return wire.Reply_STATUS_FAILED
}
