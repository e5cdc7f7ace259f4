package reduce

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/codec"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/node"
)

// Sum is one peer's part in one attempt.
type Sum struct {
	// Sent and Received count bytes on streams, and Finished those of the result.
	Sent, Received, Finished atomic.Int64

	hub    *Hub
	job    string
	plan   *round.Plan
	update *Update
	result []byte
	flows  []*flow

	mu      sync.Mutex
	streams []node.Stream
}

// flow is this peer's work on one shard.
type flow struct {
	Part
	*Sum
	parent   node.Stream
	children []node.Stream
	// up and down are the neighbors that each direction is blocked on.
	up, down atomic.Pointer[peer.ID]
}

// NewSum prepares a sum. update is nil for a peer that contributes nothing, and
// result for one that only carries.
func (h *Hub) NewSum(job string, plan *round.Plan, update *Update, result []byte) *Sum {
	s := &Sum{hub: h, job: job, plan: plan, update: update, result: result}
	for _, p := range Parts(plan, h.self) {
		s.flows = append(s.flows, &flow{Part: p, Sum: s})
	}
	return s
}

// Waits says whom the sum is blocked on.
func (s *Sum) Waits() []round.Wait {
	var waits []round.Wait
	for _, f := range s.flows {
		if on := f.up.Load(); on != nil {
			waits = append(waits, round.Wait{Shard: f.Shard, On: *on})
		}
		if on := f.down.Load(); on != nil {
			waits = append(waits, round.Wait{Shard: f.Shard, Down: true, On: *on})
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
	fail := func(on *atomic.Pointer[peer.ID], err error) {
		if broke.Store(true); ctx.Err() == nil {
			once.Do(func() { failed(*on.Load(), err) })
		}
	}
	// A reset can queue behind data on a slow link, and a deadline acts at once.
	defer context.AfterFunc(ctx, func() { s.each(func(st node.Stream) { _ = st.SetDeadline(time.Now()) }) })()

	var wg sync.WaitGroup
	for _, f := range s.flows {
		wg.Go(func() {
			if err := f.connect(ctx); err != nil {
				fail(&f.up, err)
				return
			}
			if f.Parent != "" {
				wg.Go(func() {
					if err := f.descend(); err != nil {
						fail(&f.down, err)
					}
				})
			}
			if on, err := f.ascend(); err != nil {
				fail(on, err)
			}
		})
	}
	wg.Wait()
	if broke.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// Close ends the streams: cleanly if Run succeeded, so that what is still on its
// way arrives.
func (s *Sum) Close(succeeded bool) {
	s.each(func(st node.Stream) {
		if succeeded {
			_ = st.Close()
		} else {
			_ = st.Reset()
		}
	})
}

func (s *Sum) each(do func(node.Stream)) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	for _, st := range streams {
		do(st)
	}
}

// own makes st one of the sum's streams.
func (s *Sum) own(ctx context.Context, st node.Stream) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, st)
	return ctx.Err()
}

// connect opens the stream to the parent, and gathers those of the children.
func (f *flow) connect(ctx context.Context) error {
	f.down.Store(&f.hub.self)
	if f.Parent != "" {
		f.up.Store(&f.Parent)
		var err error
		if f.parent, err = f.hub.open(ctx, f.Parent); err != nil {
			return err
		}
		if err := f.own(ctx, f.parent); err != nil {
			return err
		}
		if _, err := f.parent.Write(codec.Frame(hello{f.job, f.plan.Key(), f.Shard, f.Total})); err != nil {
			return err
		}
	}
	merged := f.Own
	for i := range f.Children {
		c := &f.Children[i]
		f.up.Store(&c.Peer)
		a, err := f.hub.await(ctx, edge{f.job, f.plan.Key(), f.Shard, c.Peer})
		if err != nil {
			return err
		}
		if err := errors.Join(f.own(ctx, a.stream), merged.Merge(a.share)); err != nil {
			return err
		}
		if !a.share.equal(c.Share) {
			return fmt.Errorf("its partial sum holds %v where the plan has %v", a.share, c.Share)
		}
		f.children = append(f.children, a.stream)
	}
	return nil
}

// ascend sums each chunk and sends it to the parent or, at the root, back down.
// With an error it returns the direction that failed.
func (f *flow) ascend() (*atomic.Pointer[peer.ID], error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for c := range chunks(f.plan.Runs, f.From, f.To) {
		if len(f.Total.Contributors) == 0 {
			break
		}
		data, err := f.combine(c, s)
		if err != nil {
			return &f.up, err
		}
		if f.Parent != "" {
			f.up.Store(&f.Parent)
			if err := f.write(f.parent, data); err != nil {
				return &f.up, err
			}
			continue
		}
		f.up.Store(&f.hub.self)
		if err := f.spread(data); err != nil {
			return &f.down, err
		}
		f.down.Store(&f.hub.self)
	}
	f.up.Store(nil)
	if f.Parent == "" {
		f.down.Store(nil)
	}
	return nil, nil
}

// combine returns the mean of one chunk over this peer's subtree.
func (f *flow) combine(c chunk, s *scratch) ([]byte, error) {
	root := f.Parent == ""
	weight := func(of Share) float64 { return float64(of.Samples) / float64(f.Total.Samples) }
	s.acc.Reset()
	if f.Own.Samples > 0 {
		data := f.update.read(c, s)
		if f.Own.Samples == f.Total.Samples && !root {
			return data, nil
		}
		s.acc.Add(c.kind, data, weight(f.Own))
	}
	for i := range f.Children {
		child := &f.Children[i]
		if child.Share.Samples == 0 {
			continue
		}
		kind, size := c.as(child.Share)
		data := s.bytes(size)
		f.up.Store(&child.Peer)
		if err := f.read(f.children[i], data); err != nil {
			return nil, err
		}
		if child.Share.Samples == f.Total.Samples && !root {
			return data, nil
		}
		s.acc.Add(kind, data, weight(child.Share))
	}
	if root {
		data := f.final(c, s)
		s.acc.Store(c.kind, data)
		return data, nil
	}
	kind, size := c.as(f.Total)
	data := s.bytes(size)
	s.acc.Store(kind, data)
	return data, nil
}

// descend passes the result from the parent to the children.
func (f *flow) descend() error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for c := range chunks(f.plan.Runs, f.From, f.To) {
		data := f.final(c, s)
		f.down.Store(&f.Parent)
		if err := f.read(f.parent, data); err != nil {
			return err
		}
		if err := f.spread(data); err != nil {
			return err
		}
	}
	f.down.Store(nil)
	return nil
}

// final is where a chunk of the result goes.
func (f *flow) final(c chunk, s *scratch) []byte {
	if f.result == nil {
		return s.bytes(c.size)
	}
	return f.result[c.at : c.at+c.size]
}

func (f *flow) spread(data []byte) error {
	f.Finished.Add(int64(len(data)))
	for i, st := range f.children {
		f.down.Store(&f.Children[i].Peer)
		if err := f.write(st, data); err != nil {
			return err
		}
	}
	return nil
}

// read counts bytes as they come, since on a slow link a whole chunk can take
// longer than the time-out for progress.
func (f *flow) read(st node.Stream, data []byte) error {
	for len(data) > 0 {
		n, err := st.Read(data)
		f.Received.Add(int64(n))
		if data = data[n:]; err != nil && len(data) > 0 {
			return err
		}
	}
	return nil
}

func (f *flow) write(st node.Stream, data []byte) error {
	n, err := st.Write(data)
	f.Sent.Add(int64(n))
	return err
}
