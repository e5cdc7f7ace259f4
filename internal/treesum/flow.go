package treesum

import (
	"io"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// Counters tell how far a peer's flows have got, all together.
type Counters struct {
	// Sent and Received count bytes on streams, and Finished those of the result.
	Sent, Received, Finished atomic.Int64
}

// member is what the flows of one peer have in common.
type member struct {
	Counters
	self  peer.ID
	desc  *Description
	local Local
	// samples is the total of all contributors.
	samples float64
}

// Flow is one peer's work on one shard. It starts no goroutine and reads no clock:
// Up and Down block only in the readers and writers that they are given. Each is
// called once. They may run at the same time, or else Up comes first.
type Flow struct {
	Part
	// member brings the Counters, which count for all of the peer's flows.
	*member
	// up and down are the peers that each direction is blocked on, and nil before it
	// starts and once it is done.
	up, down atomic.Pointer[peer.ID]
	// sentUp counts the bytes that the parent has been written.
	sentUp int64
}

// Error is what Up and Down fail with.
type Error struct {
	// Peer is the neighbor whose stream failed, or this peer if its arithmetic did.
	Peer peer.ID
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Flows returns a flow for each tree that self is in, in the order of the shards.
// It allocates nothing that grows with the data.
func Flows(desc *Description, self peer.ID, local Local) []*Flow {
	return newMember(desc, self, local).flows()
}

func newMember(desc *Description, self peer.ID, local Local) *member {
	m := &member{self: self, desc: desc, local: local}
	for _, c := range desc.Contributors {
		m.samples += float64(c.Samples)
	}
	return m
}

func (m *member) flows() []*Flow {
	me, found := slices.BinarySearch(m.desc.Peers, m.self)
	var flows []*Flow
	for shard, t := range m.desc.Trees {
		if found && t.Parent[me] != tree.Unused {
			flows = append(flows, &Flow{Part: m.desc.part(shard, me), member: m})
		}
	}
	return flows
}

// Up reads the children's parts, and writes this subtree's to the parent. A subtree
// without contributors sends nothing. At the root, parent is not used: Up writes the
// result to the children and fills it in. children has an entry for each of
// f.Children, whose share the caller has checked.
func (f *Flow) Up(parent io.Writer, children []io.ReadWriter) error {
	if f.Total.Samples > 0 {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		for c, r := range f.desc.chunks(f.From, f.To) {
			if err := f.reduce(r, c, s, parent, children); err != nil {
				return err
			}
		}
	}
	f.up.Store(nil)
	if f.Root() {
		f.down.Store(nil)
	}
	return nil
}

// reduce takes one chunk through the steps of its reducer.
func (f *Flow) reduce(r reducer, c chunk, s *scratch, parent io.Writer, children []io.ReadWriter) error {
	send := func(data []byte) error {
		switch {
		case data == nil:
			return nil
		case !f.Root():
			return f.write(&f.up, &f.Parent, &f.sentUp, parent, data)
		}
		f.up.Store(&f.self)
		if err := spread(f, r, c, s, data, children); err != nil {
			return err
		}
		f.down.Store(&f.self)
		return nil
	}

	s.acc.Reset()
	s.held = 0
	if f.Own.Samples > 0 {
		if err := send(r.leaf(f, c, s)); err != nil {
			return err
		}
	}
	for i := range f.Children {
		child := &f.Children[i]
		if child.Share.Samples == 0 {
			continue
		}
		count, size := r.parts(c, child.Share)
		for range count {
			part := s.bytes(size)
			if err := f.read(&f.up, &child.Peer, children[i], part); err != nil {
				return err
			}
			if err := send(r.merge(f, c, s, part, child.Share)); err != nil {
				return err
			}
		}
	}
	if s.held == 0 {
		return nil
	}
	data, err := r.finish(f, c, s)
	if err != nil {
		f.up.Store(&f.self)
		return &Error{f.self, err}
	}
	return send(data)
}

// Down reads the result from the parent, writes it to the children and fills it
// in. It is not called at the root. children has an entry for each of f.Children.
func (f *Flow) Down(parent io.Reader, children []io.Writer) error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for c, r := range f.desc.chunks(f.From, f.To) {
		data := r.inbox(f, c, s)
		if err := f.read(&f.down, &f.Parent, parent, data); err != nil {
			return err
		}
		if err := spread(f, r, c, s, data, children); err != nil {
			return err
		}
	}
	f.down.Store(nil)
	return nil
}

// spread sends a chunk of the result to the children, and then keeps it.
func spread[W io.Writer](f *Flow, r reducer, c chunk, s *scratch, data []byte, children []W) error {
	f.Finished.Add(int64(c.size))
	for i := range f.Children {
		if err := f.write(&f.down, &f.Children[i].Peer, &f.Children[i].sent, children[i], data); err != nil {
			return err
		}
	}
	if f.local.Result != nil {
		r.apply(f, c, s, data)
		data = f.result(c, s)
	}
	if f.local.Filled != nil {
		f.local.Filled(c.at, data)
	}
	return nil
}

// result is the place of c in Result or, on a peer that only carries, in s.
func (f *Flow) result(c chunk, s *scratch) []byte {
	if f.local.Result == nil {
		return s.bytes(c.size)
	}
	return f.local.Result[c.at : c.at+c.size]
}

// read counts bytes as they come, since on a slow link a whole chunk can take
// longer than the time-out for progress.
func (f *Flow) read(blocked *atomic.Pointer[peer.ID], from *peer.ID, r io.Reader, data []byte) error {
	blocked.Store(from)
	for len(data) > 0 {
		n, err := r.Read(data)
		f.Received.Add(int64(n))
		if data = data[n:]; err != nil && len(data) > 0 {
			return &Error{*from, err}
		}
	}
	return nil
}

func (f *Flow) write(blocked *atomic.Pointer[peer.ID], to *peer.ID, count *int64, w io.Writer, data []byte) error {
	blocked.Store(to)
	n, err := w.Write(data)
	f.Sent.Add(int64(n))
	*count += int64(n)
	if err != nil {
		return &Error{*to, err}
	}
	return nil
}
