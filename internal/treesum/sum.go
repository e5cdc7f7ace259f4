package treesum

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
)

// Sum runs one peer's flows at once, each on streams of its own.
type Sum struct {
	*Counters

	hub  *Hub
	desc *Description
	// key is the description's, encoded.
	key   codec.Raw
	flows []*Flow
	gauge gauge

	mu sync.Mutex
	// streams only grows, and has every stream that the sum must end.
	streams []Stream
}

// NewSum prepares a sum.
func (h *Hub) NewSum(desc *Description, local Local) *Sum {
	m := newMember(desc, h.self, local)
	return &Sum{Counters: &m.Counters, hub: h, desc: desc, key: codec.Marshal(desc.Key), flows: m.flows()}
}

// Wait says whom one direction of one shard's tree is blocked on. A root that is
// blocked in the other direction names itself.
type Wait struct {
	Shard int     `cbor:"1,keyasint"`
	Down  bool    `cbor:"2,keyasint,omitempty"`
	On    peer.ID `cbor:"3,keyasint"`
}

// Waits says whom the sum is blocked on.
func (s *Sum) Waits() []Wait {
	var waits []Wait
	for _, f := range s.flows {
		if on := f.up.Load(); on != nil {
			waits = append(waits, Wait{Shard: f.Shard, On: *on})
		}
		if on := f.down.Load(); on != nil {
			waits = append(waits, Wait{Shard: f.Shard, Down: true, On: *on})
		}
	}
	return waits
}

// Run returns nil once the result is whole and has been passed on.
//
// At the first error it calls failed with the neighbor concerned, but keeps its
// streams open until ctx ends, so that its other neighbors do not blame it. It
// touches neither the update nor the result after it returns.
func (s *Sum) Run(ctx context.Context, failed func(broken peer.ID, err error)) error {
	var once sync.Once
	var broke atomic.Bool
	ok := func(err error) bool {
		if err == nil {
			return true
		}
		if broke.Store(true); ctx.Err() == nil {
			e, _ := errors.AsType[*Error](err)
			once.Do(func() { failed(e.Peer, e.Err) })
		}
		return false
	}
	// A reset can queue behind data on a slow link, and a deadline acts at once.
	defer context.AfterFunc(ctx, func() { s.each(func(st Stream) { _ = st.SetDeadline(time.Now()) }) })()

	defer s.startGauge(ctx)()

	// followed ends once a child has opened its stream, and so has the description.
	followed, follow := context.WithTimeout(ctx, s.hub.patience/10)
	defer follow()
	if !s.mayOvertakeDescription() {
		follow()
	}

	var wg sync.WaitGroup
	for _, f := range s.flows {
		wg.Go(func() {
			f.down.Store(&f.self)
			parent, err := s.openParent(ctx, f)
			if !ok(err) {
				return
			}
			children, writers := make([]io.ReadWriter, len(f.Children)), make([]io.Writer, len(f.Children))
			for i := range f.Children {
				st, err := s.awaitChild(ctx, f, &f.Children[i])
				if !ok(err) {
					return
				}
				follow()
				children[i], writers[i] = st, st
			}
			if !f.Root() {
				wg.Go(func() { ok(f.Down(parent, writers)) })
			}
			<-followed.Done()
			ok(f.Up(parent, children))
		})
	}
	wg.Wait()
	if broke.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// openParent opens a flow's stream to its parent. At the root it returns nil.
func (s *Sum) openParent(ctx context.Context, f *Flow) (Stream, error) {
	if f.Root() {
		return nil, nil
	}
	f.up.Store(&f.Parent)
	st, err := s.hub.open(ctx, f.Parent)
	if err == nil {
		err = s.own(ctx, f.Parent, st)
	}
	if err == nil {
		_, err = st.Write(codec.Frame(hello{s.desc.Name, s.key, f.Shard, f.Total}))
	}
	if err != nil {
		return nil, &Error{f.Parent, err}
	}
	return st, nil
}

// awaitChild returns the stream from a child that has the expected share.
func (s *Sum) awaitChild(ctx context.Context, f *Flow, c *Child) (Stream, error) {
	f.up.Store(&c.Peer)
	a, err := s.hub.await(ctx, edge{s.desc.Name, string(s.key), f.Shard, c.Peer})
	if err == nil {
		err = errors.Join(s.own(ctx, c.Peer, a.stream), c.Check(a.share))
	}
	if err != nil {
		return nil, &Error{c.Peer, err}
	}
	return a.stream, nil
}

// mayOvertakeDescription reports whether this peer's data should wait for a sign
// that the description is out. On a slow link, a proposer's description would
// otherwise queue behind the data for so long that the others take it for silent.
func (s *Sum) mayOvertakeDescription() bool {
	const small = 256 << 10
	return s.desc.Proposer == s.hub.self && s.desc.Size() > small &&
		slices.ContainsFunc(s.flows, func(f *Flow) bool { return len(f.Children) > 0 })
}

// Close ends the streams: cleanly if Run succeeded, so that what is still on its
// way arrives.
func (s *Sum) Close(succeeded bool) {
	s.each(func(st Stream) {
		if succeeded {
			_ = st.Close()
		} else {
			_ = st.Reset()
		}
	})
}

func (s *Sum) each(do func(Stream)) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	for _, st := range streams {
		do(st)
	}
}

// own makes st one of the sum's streams.
func (s *Sum) own(ctx context.Context, neighbor peer.ID, st Stream) error {
	s.gauge.add(neighbor, st)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, st)
	return ctx.Err()
}
