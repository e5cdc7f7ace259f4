package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Option changes how a broadcast travels.
type Option func(*options)

type options struct{ ttl int }

// TTL limits a broadcast to k regossips: 0 reaches this peer's neighbors, and k
// reaches k+1 hops. Without it a broadcast reaches every member.
func TTL(k int) Option { return func(o *options) { o.ttl = k } }

// Broadcast runs m once on every other member that serves its command. It returns
// once m is queued, and waits while Config.Outbound earlier messages have not yet
// reached all their handlers. The caller may reuse m's memory afterwards.
//
// Weights are never regossiped, so a message that has them goes to each member in
// turn as by Send.
func (n *Node) Broadcast(ctx context.Context, m commands.Message, opts ...Option) error {
	o := options{ttl: wire.MaxTTL}
	for _, opt := range opts {
		opt(&o)
	}
	if o.ttl < 0 {
		return invalid{fmt.Errorf("a TTL of %d reaches no one; 0 reaches the neighbors", o.ttl)}
	}
	req, err := n.encode(ctx, m)
	if err != nil {
		return err
	}
	if m.Weights != nil {
		return n.sendToEach(ctx, m, o.ttl)
	}
	s := n.newSender(ctx)
	defer s.done()
	return n.postRequest(ctx, s, link.Route{Lane: laneOf(m.Command, s.nested), TTL: uint32(min(o.ttl, wire.MaxTTL))}, req)
}

func (n *Node) sendToEach(ctx context.Context, m commands.Message, ttl int) error {
	members := n.router.Members()
	errs := make([]error, len(members))
	turns := make(chan struct{}, 8)
	var wg sync.WaitGroup
	for i, to := range members {
		if to.Hops == 0 || to.Hops-1 > ttl {
			continue
		}
		turns <- struct{}{}
		wg.Go(func() {
			defer func() { <-turns }()
			if err := n.Send(ctx, to.ID, m); !errors.Is(err, commands.ErrUnknown) && !errors.Is(err, ErrNotMember) {
				errs[i] = err
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Send runs m once on any member, this peer included, and wants no reply. It
// waits as Broadcast does. With weights, it returns once the member has them.
func (n *Node) Send(ctx context.Context, to peer.ID, m commands.Message) error {
	if m.Weights != nil {
		_, err := n.call(ctx, to, m, true)
		return err
	}
	req, err := n.encode(ctx, m)
	if err != nil {
		return err
	}
	s := n.newSender(ctx)
	defer s.done()
	route, err := n.route(to, laneOf(m.Command, s.nested))
	if err != nil {
		return err
	}
	return n.postRequest(ctx, s, route, req)
}

func (n *Node) route(to peer.ID, lane wire.Lane) (link.Route, error) {
	m := n.router.Member(to)
	if m == nil {
		return link.Route{}, fmt.Errorf("%s is %w", to, ErrNotMember)
	}
	return link.Route{Lane: lane, Target: to, Instance: m.Instance, TTL: wire.MaxTTL}, nil
}

// encode checks that m can be sent, and copies all of it but the weights.
func (n *Node) encode(ctx context.Context, m commands.Message) (*wire.Request, error) {
	if n.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := wire.CheckName(m.Command); err != nil {
		return nil, invalid{fmt.Errorf("command: %w", err)}
	}
	if len(m.Payload) > wire.MaxPayload {
		return nil, invalid{fmt.Errorf("the payload has %d bytes, and the limit is %d; send large data as Weights or over a stream", len(m.Payload), wire.MaxPayload)}
	}
	req := &wire.Request{Command: m.Command, Round: int64(m.Round), Payload: bytes.Clone(m.Payload)}
	size := 0
	for _, arg := range m.Args {
		if size += max(1, len(arg)); size > wire.MaxArgs {
			return nil, invalid{fmt.Errorf("the arguments take more than %d bytes; send large data as the payload", wire.MaxArgs)}
		}
		req.Args = append(req.Args, []byte(arg))
	}
	return req, nil
}

func (n *Node) postRequest(ctx context.Context, s *sender, route link.Route, req *wire.Request) error {
	line := describe(n.log.Debug(), n.ID(), req)
	if err := n.post(ctx, s, route, &wire.Message{Kind: &wire.Message_Request{Request: req}}); err != nil {
		return err
	}
	if route.Target != "" {
		line = line.Stringer("to", route.Target)
	}
	line.Msg("sent")
	return nil
}

// post queues m, and waits for credit if it must.
func (n *Node) post(ctx context.Context, s *sender, route link.Route, m *wire.Message) error {
	for {
		full, err := n.router.Post(route, m)
		if full == nil {
			return err
		}
		if err := s.lend(); err != nil {
			return err
		}
		select {
		case <-full:
		case <-s.doubt():
			if s.judge(); s.nested && route.Lane == wire.Lane_LANE_USER {
				route.Lane = wire.Lane_LANE_NESTED
			}
		case <-n.ctx.Done():
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("earlier messages still wait for slow handlers or links: %w", ctx.Err())
		}
	}
}

// describe adds what the log tells of each message.
func describe(line *zerolog.Event, source peer.ID, req *wire.Request) *zerolog.Event {
	if !line.Enabled() {
		return line
	}
	size := uint64(len(req.Payload)) + req.Weights.GetSize()
	for _, arg := range req.Args {
		size += uint64(len(arg))
	}
	return line.Str("command", wire.Text(req.Command)).Stringer("source", source).Uint64("size", size).Int64("round", req.Round)
}
