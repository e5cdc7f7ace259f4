package reduce

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

// flow is this peer's work on one shard.
type flow struct {
	Part
	*Sum
	parent   node.Stream
	children []node.Stream
	// up and down are the neighbors that each direction is blocked on.
	up, down atomic.Pointer[peer.ID]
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
		f.follow()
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
	send := func(data []byte) error {
		f.up.Store(&f.Parent)
		return f.write(f.parent, data)
	}
	for c := range chunks(f.plan, f.From, f.To) {
		if len(f.Total.Contributors) == 0 {
			break
		}
		var data []byte
		var err error
		switch {
		case f.gathers(c) && f.Parent != "":
			if err := f.eachCopy(c, s, send); err != nil {
				return &f.up, err
			}
			continue
		case f.gathers(c):
			data, err = f.combineGathered(c, s)
		case f.packs(c):
			data, err = f.combinePacked(c, s)
		default:
			data, err = f.combine(c, s)
		}
		if err == nil && f.Parent != "" {
			err = send(data)
		}
		if err != nil {
			return &f.up, err
		}
		if f.Parent == "" {
			f.up.Store(&f.hub.self)
			if err := f.spread(c, s, data); err != nil {
				return &f.down, err
			}
			f.down.Store(&f.hub.self)
		}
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
	s.acc.Reset()
	if f.Own.Samples > 0 {
		data := f.Update.read(c, s)
		if f.Own.Samples == f.Total.Samples && !root {
			return data, nil
		}
		s.acc.Add(c.kind, data, f.weight(f.Own))
	}
	for i := range f.Children {
		child := &f.Children[i]
		if child.Share.Samples == 0 {
			continue
		}
		kind, size := c.as(child.Share)
		data := s.bytes(size)
		if err := f.readChild(i, data); err != nil {
			return nil, err
		}
		if child.Share.Samples == f.Total.Samples && !root {
			return data, nil
		}
		s.acc.Add(kind, data, f.weight(child.Share))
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

func (f *flow) weight(of Share) float64 { return float64(of.Samples) / float64(f.Total.Samples) }

// descend passes the result from the parent to the children.
func (f *flow) descend() error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for c := range chunks(f.plan, f.From, f.To) {
		data := f.final(c, s)
		if f.packs(c) {
			data = s.bytes(f.plan.Pack.Size(c.elements()))
		}
		f.down.Store(&f.Parent)
		if err := f.read(f.parent, data); err != nil {
			return err
		}
		if err := f.spread(c, s, data); err != nil {
			return err
		}
	}
	f.down.Store(nil)
	return nil
}

// final is where a chunk of the result goes.
func (f *flow) final(c chunk, s *scratch) []byte {
	if f.Result == nil {
		return s.bytes(c.size)
	}
	return f.Result[c.at : c.at+c.size]
}

// spread sends a finished chunk to the children.
func (f *flow) spread(c chunk, s *scratch, data []byte) error {
	f.Finished.Add(int64(c.size))
	for i, st := range f.children {
		f.down.Store(&f.Children[i].Peer)
		if err := f.write(st, data); err != nil {
			return err
		}
	}
	if f.packs(c) {
		f.apply(c, s, data)
	}
	if f.Filled != nil {
		f.Filled(c.at, c.size)
	}
	return nil
}

func (f *flow) readChild(i int, data []byte) error {
	f.up.Store(&f.Children[i].Peer)
	return f.read(f.children[i], data)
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
