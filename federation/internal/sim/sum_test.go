package sim

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/strategy"
)

// piece is a partial mean on its way up a tree, or a result on its way down.
// Unlike bytes on a stream it can be repeated, so only the merge rule keeps a
// contributor from being counted twice.
type piece struct {
	key   round.Key
	shard int
	from  peer.ID
	down  bool
	share treesum.Share
	value float64
	// each has the contributors' values apart, for a job that gathers them.
	each []float64
}

type sum struct {
	*simPeer
	task  *round.Task
	flows []*flow
	moved int64
}

type flow struct {
	treesum.Part
	merged   treesum.Share
	weighted float64
	each     []float64
	heard    []peer.ID
	sent     bool
	result   *float64
}

func (p *simPeer) startSum(t *round.Task) {
	s := &sum{simPeer: p, task: t}
	for _, shard := range treesum.Flows(t.Plan.Sum(t.Plan.Draft.Job), p.id, treesum.Local{}) {
		part := shard.Part
		f := &flow{Part: part, merged: part.Own}
		if own := p.update - p.origin(t.Plan.Draft); part.Own.Samples > 0 {
			f.weighted, f.each = own*float64(part.Own.Samples), []float64{p.travel(own)}
		}
		s.flows = append(s.flows, f)
	}
	p.sums = append(p.sums, s)
	early := p.early
	p.early = nil
	p.later(0, func() {
		p.breakStreams()
		for _, x := range early {
			p.take(x)
		}
		s.advance()
	})
}

func (p *simPeer) stopSum(t *round.Task) {
	if i := slices.IndexFunc(p.sums, func(s *sum) bool { return s.task == t }); i >= 0 {
		p.sums[i].reset()
		p.sums = slices.Delete(p.sums, i, i+1)
	}
}

// reset breaks the streams of a sum that ends unfinished.
func (s *sum) reset() {
	for _, q := range s.peers {
		q.later(s.latency(), func() {
			for _, other := range q.sums {
				if other.task.Plan == s.task.Plan && other.needs(s.id) {
					q.machine.Failed(other.task, s.id)
				}
			}
		})
	}
}

func (p *simPeer) breakStreams() {
	for _, s := range p.sums {
		for _, q := range p.peers {
			if s.needs(q.id) && !p.linked(p, q) {
				p.machine.Failed(s.task, q.id)
			}
		}
	}
}

func (s *sum) needs(q peer.ID) bool {
	return slices.ContainsFunc(s.flows, func(f *flow) bool {
		return f.result == nil && (f.Parent == q || slices.ContainsFunc(f.Children, func(c treesum.Child) bool { return c.Peer == q }))
	})
}

func (s *sum) waits() []round.Wait {
	var waits []round.Wait
	for _, f := range s.flows {
		if f.result != nil {
			continue
		}
		down := round.Wait{Shard: f.Shard, Down: true, On: f.Parent}
		if f.Parent == "" {
			down.On = s.id
		}
		waits = append(waits, down)
		if i := slices.IndexFunc(f.Children, func(c treesum.Child) bool { return c.Share.Samples > 0 && !slices.Contains(f.heard, c.Peer) }); i >= 0 {
			waits = append(waits, round.Wait{Shard: f.Shard, On: f.Children[i].Peer})
		}
	}
	return waits
}

func (s *sum) pass(to peer.ID, x piece) {
	q := s.byID[to]
	x.key, x.from = s.task.Plan.Key(), s.id
	if !s.linked(s.simPeer, q) || s.chance(s.swallow) {
		return
	}
	for again := true; again; again = s.chance(s.repeat) {
		q.later(s.latency(), func() { q.take(x) })
	}
}

func (p *simPeer) take(x piece) {
	i := slices.IndexFunc(p.sums, func(s *sum) bool { return s.task.Plan.Key() == x.key })
	if i < 0 {
		p.early = append(p.early, x)
		return
	}
	s := p.sums[i]
	f := s.flows[slices.IndexFunc(s.flows, func(f *flow) bool { return f.Shard == x.shard })]
	switch {
	case x.down && f.result == nil:
		s.finish(f, x.value)
	case !x.down && f.merged.Merge(x.share) == nil:
		f.weighted, f.heard = f.weighted+x.value*float64(x.share.Samples), append(f.heard, x.from)
		f.each = append(f.each, x.each...)
	}
	s.moved++
	s.advance()
}

func (s *sum) finish(f *flow, value float64) {
	f.result = &value
	for _, c := range f.Children {
		s.pass(c.Peer, piece{shard: f.Shard, down: true, value: value})
	}
}

func (s *sum) advance() {
	at := slices.Index(s.sums, s)
	if at < 0 {
		return
	}
	var values []float64
	for _, f := range s.flows {
		if !f.sent && f.Total.Samples > 0 && len(f.merged.Contributors) >= len(f.Total.Contributors) {
			f.sent = true
			value := f.weighted / float64(f.merged.Samples)
			if s.task.Plan.Gather {
				value = s.strategy.(strategy.Combiner).Combine(slices.Clone(f.each))
			}
			if value = s.travel(value); f.Parent == "" {
				s.finish(f, value)
			} else {
				s.pass(f.Parent, piece{shard: f.Shard, share: f.merged, value: value, each: f.each})
			}
		}
		if f.result != nil {
			values = append(values, *f.result)
		}
	}
	if len(values) < len(s.flows) {
		return
	}
	s.sums = slices.Delete(s.sums, at, at+1)
	var manifest *round.Manifest
	if s.task.Receives {
		manifest = s.seal(*s.task.Plan.Draft, values)
	}
	s.machine.Done(s.task, round.History{manifest})
}
