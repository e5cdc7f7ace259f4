package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/weights"
)

// A message's weights stay with their origin as a parcel. The message carries a
// signed label, and the receiver fetches the parcel over a stream once it has a
// worker for it. So a peer holds no more models than it has workers, and the
// peers between hold none.

const (
	parcelStream  = ownPrefix + "parcel"
	fetchAttempts = 4
	fetchPause    = 250 * time.Millisecond
	// askTimeout bounds the wait for a stream's Fetch, which may queue behind weights.
	askTimeout = 10 * time.Minute
)

type parcels struct {
	mu      sync.Mutex
	offered map[string]*parcel // by ticket
}

type parcel struct {
	label   *wire.Parcel
	model   *weights.Model
	ctx     context.Context // ends when the parcel is withdrawn
	cancel  context.CancelFunc
	readers sync.WaitGroup
}

func (ps *parcels) offer(w weights.Partial) (*parcel, error) {
	if w.Model == nil {
		return nil, errors.New("the message's weights have no model")
	}
	if err := w.Model.Validate(); err != nil {
		return nil, err
	}
	p := &parcel{model: w.Model, label: &wire.Parcel{Ticket: []byte(rand.Text()), Size: uint64(w.Model.Size()), Hash: w.Model.Hash()}}
	for _, c := range w.Contributors {
		p.label.Contributors = append(p.label.Contributors, &wire.Parcel_Contributor{Peer: []byte(c.ID), Samples: c.Samples})
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.offered == nil {
		ps.offered = map[string]*parcel{}
	}
	ps.offered[string(p.label.Ticket)] = p
	return p, nil
}

// withdraw returns once nothing reads the model, which is then its owner's again.
func (ps *parcels) withdraw(p *parcel) {
	ps.mu.Lock()
	delete(ps.offered, string(p.label.Ticket))
	ps.mu.Unlock()
	p.cancel()
	p.readers.Wait()
}

// read lends use the parcel with this ticket.
func (ps *parcels) read(ticket []byte, use func(*parcel) error) error {
	ps.mu.Lock()
	p := ps.offered[string(ticket)]
	if p != nil {
		p.readers.Add(1)
		defer p.readers.Done()
	}
	ps.mu.Unlock()
	if p == nil {
		return errors.New("the sender no longer offers them")
	}
	return use(p)
}

// serveParcel sends a parcel of this peer's, or passes the request toward its origin.
func (n *Node) serveParcel(_ peer.ID, s Stream) {
	ask := new(wire.Fetch)
	_ = s.SetReadDeadline(time.Now().Add(askTimeout))
	err := wire.Read(s, ask, wire.MaxGreeting)
	switch {
	case err != nil:
	case peer.ID(ask.Origin) == n.ID():
		err = n.parcels.read(ask.Ticket, func(p *parcel) error {
			defer context.AfterFunc(p.ctx, func() { _ = s.SetWriteDeadline(time.Now()) })()
			_, err := p.model.WriteTo(s)
			return err
		})
	case ask.Ttl == 0:
		err = errors.New("the route loops")
	default:
		ask.Ttl--
		err = n.pull(n.ctx, ask, func(r io.Reader) error {
			_, err := io.CopyBuffer(s, r, make([]byte, 256<<10))
			return err
		})
	}
	if err != nil {
		_ = s.Reset()
		return
	}
	s.Close()
}

// pull asks the next peer on the way to a parcel's origin, and gives use its answer.
func (n *Node) pull(ctx context.Context, ask *wire.Fetch, use func(io.Reader) error) error {
	origin := n.router.Member(peer.ID(ask.Origin))
	if origin == nil {
		return ErrNotMember
	}
	s, err := n.OpenStream(ctx, origin.Via, parcelStream)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })()
	if err = wire.Write(s, ask); err == nil {
		err = use(s)
	}
	if err != nil {
		_ = s.Reset()
		return err
	}
	s.Close()
	return nil
}

// fetch gets the weights that label describes, by another path if one breaks.
func (n *Node) fetch(ctx context.Context, origin peer.ID, label *wire.Parcel) (*weights.Partial, error) {
	w := new(weights.Partial)
	for _, c := range label.Contributors {
		w.Contributors = append(w.Contributors, weights.Contributor{ID: peer.ID(c.Peer), Samples: c.Samples})
	}
	if origin == n.ID() {
		return w, n.parcels.read(label.Ticket, func(p *parcel) error {
			w.Model = p.model.Clone()
			return nil
		})
	}
	for attempt := 1; ; attempt++ {
		changed := n.Changed()
		ask := &wire.Fetch{Origin: []byte(origin), Ticket: label.Ticket, Ttl: uint32(len(n.router.Members()))}
		err := n.pull(ctx, ask, func(r io.Reader) (err error) {
			w.Model, err = weights.Read(io.LimitReader(r, int64(min(label.Size, math.MaxInt64))))
			if err == nil && w.Model.Hash() != label.Hash {
				err = errors.New("they are not those that the sender signed for")
			}
			return err
		})
		if err == nil {
			return w, nil
		}
		if attempt == fetchAttempts {
			return nil, fmt.Errorf("fetch the weights: %w", err)
		}
		select {
		case <-changed:
		case <-time.After(time.Duration(attempt) * fetchPause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
