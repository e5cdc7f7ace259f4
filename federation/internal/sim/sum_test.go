package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

// piece is all that one stream of a sum carries in one direction.
type piece struct {
	key   any
	shard int
	from  peer.ID
	down  bool
	share treesum.Share
	data  []byte
}

// sum runs the real flows of one peer, each once all of its input has arrived.
type sum struct {
	*process
	key   any
	flows []*flow
	broke func(peer.ID, error)
	done  func(error)
	// broken says that it has failed, and waits to be cancelled.
	broken bool
}

type flow struct {
	*treesum.Flow
	// below has what each child has sent, and result what the parent has.
	below        []*bytes.Buffer
	result       *bytes.Buffer
	up, finished bool
}

func (p *process) Sum(desc *treesum.Description, local treesum.Local, broke func(peer.ID, error), done func(error)) engine.Sum {
	p.observePart(p, desc, local.Update)
	s := &sum{process: p, key: desc.Key, broke: broke, done: done}
	for _, f := range treesum.Flows(desc, p.id, local) {
		s.flows = append(s.flows, &flow{Flow: f, below: make([]*bytes.Buffer, len(f.Children))})
	}
	p.sums = append(p.sums, s)
	p.later(0, func() {
		p.breakStreams()
		p.early = slices.DeleteFunc(p.early, s.take)
		s.advance()
	})
	return s
}

func (s *sum) Counters() *treesum.Counters {
	if s.flows == nil {
		return &treesum.Counters{}
	}
	return &s.flows[0].Counters
}

func (s *sum) Rates(time.Duration) map[peer.ID]treesum.Rate { return nil }

func (s *sum) Cancel() {
	if s.remove() {
		s.reset()
		s.later(0, func() { s.done(context.Canceled) })
	}
}

func (s *sum) remove() bool {
	i := slices.Index(s.sums, s)
	if i >= 0 {
		s.sums = slices.Delete(s.sums, i, i+1)
	}
	return i >= 0
}

// reset breaks the streams of a sum that ends unfinished.
func (s *sum) reset() {
	for _, n := range s.wires {
		if q := n.process; q != nil && s.needs(n.id) {
			q.later(s.latency(), func() {
				for _, other := range q.sums {
					if other.key == s.key && other.needs(s.id) {
						other.breaks(s.id, errors.New("the stream was reset"))
					}
				}
			})
		}
	}
}

func (s *sum) breaks(neighbor peer.ID, err error) {
	if !s.broken {
		s.broken = true
		s.later(0, func() { s.broke(neighbor, err) })
	}
}

func (p *process) breakStreams() {
	for _, s := range p.sums {
		for _, n := range p.wires {
			if s.needs(n.id) && !linked(p.node, n) {
				s.breaks(n.id, errors.New("the link is down"))
			}
		}
	}
}

func (s *sum) needs(p peer.ID) bool {
	return slices.ContainsFunc(s.flows, func(f *flow) bool { return !f.finished && (f.Parent == p || f.child(p) >= 0) })
}

func (f *flow) child(p peer.ID) int {
	return slices.IndexFunc(f.Children, func(c treesum.Child) bool { return c.Peer == p })
}

func (s *sum) Waits() (waits []round.Wait) {
	for _, f := range s.flows {
		if f.finished {
			continue
		}
		down := round.Wait{Shard: f.Shard, Down: true, On: f.Parent}
		if f.Root() {
			down.On = s.id
		}
		waits = append(waits, down)
		if i := slices.Index(f.below, nil); i >= 0 {
			waits = append(waits, round.Wait{Shard: f.Shard, On: f.Children[i].Peer})
		}
	}
	return waits
}

func (s *sum) pass(to peer.ID, x piece) {
	n := s.byID[to]
	if !linked(s.node, n) || s.chance(s.swallow) {
		return
	}
	x.key, x.from = s.key, s.id
	q := n.process
	q.later(s.latency(), func() {
		for _, other := range q.sums {
			if other.take(x) {
				other.advance()
				return
			}
		}
		q.early = append(q.early, x)
	})
}

// take reports whether x belongs to s.
func (s *sum) take(x piece) bool {
	if x.key != s.key {
		return false
	}
	f := s.flows[slices.IndexFunc(s.flows, func(f *flow) bool { return f.Shard == x.shard })]
	if x.down {
		f.result = bytes.NewBuffer(x.data)
	} else if i := f.child(x.from); f.Children[i].Check(x.share) == nil {
		f.below[i] = bytes.NewBuffer(x.data)
	} else {
		s.fail("%s got a share from %s that is not the plan's", s, x.from)
	}
	return true
}

func (s *sum) advance() {
	if s.broken || !slices.Contains(s.sums, s) {
		return
	}
	for _, f := range s.flows {
		if err := s.run(f); err != nil {
			s.breaks(s.id, err)
			return
		}
	}
	if !slices.ContainsFunc(s.flows, func(f *flow) bool { return !f.finished }) {
		s.remove()
		s.done(nil)
	}
}

// run takes a flow as far as its input allows. A child's buffer serves both directions.
func (s *sum) run(f *flow) error {
	if f.finished || slices.Contains(f.below, nil) {
		return nil
	}
	streams, writers := make([]io.ReadWriter, len(f.below)), make([]io.Writer, len(f.below))
	for i, b := range f.below {
		streams[i], writers[i] = b, b
	}
	if !f.up {
		var up bytes.Buffer
		if err := f.Up(&up, streams); err != nil {
			return err
		}
		if f.up = true; !f.Root() {
			s.pass(f.Parent, piece{shard: f.Shard, share: f.Total, data: up.Bytes()})
		}
	}
	if !f.Root() {
		if f.result == nil {
			return nil
		}
		if err := f.Down(f.result, writers); err != nil {
			return err
		}
	}
	f.finished = true
	for i, c := range f.Children {
		s.pass(c.Peer, piece{shard: f.Shard, down: true, data: f.below[i].Bytes()})
	}
	return nil
}
