package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	maxMessage = 64 << 20
	// window is how much one rank may have sent that another has not yet taken,
	// besides one message. overhead makes empty messages count.
	window     = 4 << 20
	overhead   = 64
	packetSize = 512 << 10
	// maxPending bounds the unfinished sends, and receives, with one rank.
	maxPending = 1 << 16
)

// Request is a send or a receive under way.
type Request struct {
	what string
	done chan struct{}
	data []byte
	err  error
}

// Wait returns a receive's message, or nil once a send's message is with its
// rank. If ctx ends first the request goes on, and Wait may be called again.
func (r *Request) Wait(ctx context.Context) ([]byte, error) {
	select {
	case <-r.done:
	case <-ctx.Done():
	}
	select {
	case <-r.done:
		return r.data, r.err
	default:
		return nil, fmt.Errorf("still waiting to %s: %w", r.what, ctx.Err())
	}
}

func (r *Request) finish(data []byte, err error) *Request {
	r.data, r.err = data, err
	close(r.done)
	return r
}

// rank is a member, with the traffic between it and this peer.
type rank struct {
	id      peer.ID
	index   int
	ticket  uint64
	reached uint64 // barriers that it has entered
	left    bool

	neighbors []peer.ID // when it was last seen as a member

	sends   []*Request // each holds its message until it is finished
	offset  int        // how much of the first is with the rank
	sent    uint64     // the cost of the messages begun
	cleared uint64     // and of those that it has taken
	sending bool       // a goroutine is at it
	told    struct {
		reached, taken uint64
		last           bool
	}

	receives []*Request
	inbox    [][]byte
	partial  []byte
	got      uint64 // the cost of the messages that have come
	taken    uint64 // and of those that have left the inbox
}

func cost(message []byte) uint64 { return uint64(len(message)) + overhead }

func (r *rank) abandon(err error) {
	for _, req := range append(r.sends, r.receives...) {
		req.finish(nil, err)
	}
	r.sends, r.receives = nil, nil
}

// Send starts to send a message of up to 64 MiB to a rank, and never blocks.
// Messages from one rank to another arrive in the order of these calls. Leave
// data alone until the request has finished. It does not finish while the rank
// has 4 MiB of earlier messages that it has not asked for.
func (g *Group) Send(to int, data []byte) *Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	req, r := g.request("send to", to)
	if r == nil {
		return req
	}
	if len(data) > maxMessage {
		return req.finish(nil, fmt.Errorf("the message has %d bytes, and the limit is %d; send it in parts", len(data), maxMessage))
	}
	if err := g.usable(r, r.sends); err != nil {
		return req.finish(nil, err)
	}
	req.data = data
	r.sends = append(r.sends, req)
	g.startSending(r)
	return req
}

// Recv asks for the next message from a rank, and never blocks. A message that
// came before a member was lost can still be had.
func (g *Group) Recv(from int) *Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	req, r := g.request("receive from", from)
	if r == nil {
		return req
	}
	if err := g.usable(r, r.receives); err != nil && len(r.inbox) == 0 {
		return req.finish(nil, err)
	}
	r.receives = append(r.receives, req)
	g.match(r)
	return req
}

func (g *Group) request(verb string, index int) (*Request, *rank) {
	req := &Request{done: make(chan struct{})}
	if index < 0 || index >= len(g.ranks) {
		return req.finish(nil, fmt.Errorf("group %q has no rank %d; its ranks are 0 to %d", g.cfg.Name, index, len(g.ranks)-1)), nil
	}
	req.what = fmt.Sprintf("%s rank %d, %s", verb, index, g.ranks[index].id)
	return req, g.ranks[index]
}

func (g *Group) usable(r *rank, pending []*Request) error {
	switch {
	case g.err != nil:
		return g.err
	case g.leaving:
		return ErrClosed
	case r.left:
		return g.lost(r)
	case len(pending) >= maxPending:
		return fmt.Errorf("%d requests for rank %d are unfinished; wait for some of them", maxPending, r.index)
	}
	return nil
}

// match hands messages to those who have asked. It needs g.mu.
func (g *Group) match(r *rank) {
	for len(r.inbox) > 0 && len(r.receives) > 0 {
		r.taken += cost(r.inbox[0])
		r.receives[0].finish(r.inbox[0], nil)
		r.inbox[0], r.receives[0] = nil, nil
		r.inbox, r.receives = r.inbox[1:], r.receives[1:]
	}
	g.startSending(r)
}

// accept takes a packet. It needs g.mu.
func (g *Group) accept(from peer.ID, p *wire.Packet) error {
	r := g.rankOf(from)
	if r == nil {
		return errors.New("the caller is not in this group")
	}
	for _, piece := range p.GetPieces() {
		if r.got-r.taken >= window || len(r.partial)+len(piece.Data) > maxMessage {
			return errors.New("the caller has sent more than it may")
		}
		if r.partial = append(r.partial, piece.Data...); !piece.More {
			r.got += cost(r.partial)
			r.inbox, r.partial = append(r.inbox, r.partial), nil
		}
	}
	r.reached, r.cleared, r.left = max(r.reached, p.GetBarriers()), min(max(r.cleared, p.GetTaken()), r.sent), r.left || p.GetLast()
	g.match(r)
	if r.left {
		// Sends are left to their goroutine: the rank may have had them before it left.
		for _, req := range r.receives {
			req.finish(nil, g.lost(r))
		}
		if r.receives = nil; !r.sending {
			r.abandon(g.lost(r))
		}
	}
	return nil
}

// due reports whether there is something to tell r. It needs g.mu.
func (g *Group) due(r *rank) bool {
	if !g.formed || g.err != nil || r.left || r.told.last {
		return false
	}
	return len(r.sends) > 0 && (r.offset > 0 || r.sent-r.cleared < window) ||
		r.told.reached < g.reached || r.taken-r.told.taken >= window/4 || g.leaving && len(r.sends) == 0
}

// startSending starts the goroutine that sends to r, if it is needed. It needs g.mu.
func (g *Group) startSending(r *rank) {
	if !r.sending && g.due(r) {
		r.sending = true
		g.wg.Go(func() { g.sendLoop(r) })
	}
}

// sendLoop sends one packet at a time, which is what keeps the order when a route
// changes.
func (g *Group) sendLoop(r *rank) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.due(r) {
		p, whole := g.pack(r)
		g.mu.Unlock()
		err := g.call(g.ctx, r.id, r.ticket, &wire.GroupCall{Kind: &wire.GroupCall_Packet{Packet: p}})
		g.mu.Lock()
		if err != nil && !r.left && (!p.Last || whole > 0) {
			g.failIfMemberLost() // which may know of a death that came first
			g.fail(g.lost(r))
		}
		if err != nil || g.err != nil {
			break
		}
		for _, req := range r.sends[:whole] {
			req.finish(nil, nil)
		}
		clear(r.sends[:whole])
		r.sends = r.sends[whole:]
		g.notify()
	}
	if r.sending = false; r.left {
		r.abandon(g.lost(r))
	}
	g.notify()
}

// pack builds the next packet, and counts the messages that end in it. It copies
// them, since a failure may finish their requests while the packet is on its way.
func (g *Group) pack(r *rank) (p *wire.Packet, whole int) {
	p = &wire.Packet{Barriers: g.reached, Taken: r.taken}
	for room := packetSize; room > 0 && whole < len(r.sends); {
		data := r.sends[whole].data
		if r.offset == 0 {
			if r.sent-r.cleared >= window {
				break
			}
			r.sent += cost(data)
		}
		size := min(room, len(data)-r.offset)
		piece := &wire.Packet_Piece{Data: append([]byte(nil), data[r.offset:][:size]...), More: r.offset+size < len(data)}
		p.Pieces, room = append(p.Pieces, piece), room-size-overhead
		if r.offset += size; !piece.More {
			r.offset = 0
			whole++
		}
	}
	p.Last = g.leaving && whole == len(r.sends)
	r.told.reached, r.told.taken, r.told.last = p.Barriers, p.Taken, p.Last
	return p, whole
}
