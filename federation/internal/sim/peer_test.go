package sim

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// liveness is how long a frozen peer keeps its links.
const liveness = 8 * sec

// runs is large enough for several shards. Each shard holds a single value here.
var runs = []round.Run{{Kind: mean.F64, Size: 3 * 8 << 10}}

// simPeer stands in for the driver, the disk and the training loop.
type simPeer struct {
	*world
	index            int
	id               peer.ID
	founder, trainer bool
	truth            map[peer.ID][]peer.ID // caches view

	// These outlast a crash.
	saved          round.Saved
	head, accepted *round.Manifest

	process
}

type process struct {
	machine          *round.Machine
	joined, leaving  bool
	frozen, timedOut bool
	deferred         []func()
	announced        *round.Status
	announcing       bool
	work             *work
	update           float64
	sums             []*sum
	early            []piece
}

func (p *simPeer) String() string { return string(p.id) }

func (p *simPeer) reachable() bool { return p.machine != nil && !p.timedOut }

// later runs do in the process that is running now, if that is still alive.
func (p *simPeer) later(d time.Duration, do func()) {
	machine := p.machine
	if machine == nil {
		return
	}
	var run func()
	run = func() {
		switch {
		case p.machine != machine:
		case p.frozen:
			p.deferred = append(p.deferred, run)
		default:
			do()
			p.step()
		}
	}
	p.after(d, run)
}

func (p *simPeer) boot() {
	if p.machine != nil {
		return
	}
	p.trace("%s boots", p)
	// The clock gives nothing but a boot number, so it may be anything.
	p.machine = round.New(p.id, "job", timing, 1+p.rng.Uint64N(1000), p.saved, p.historyOf(p.head), p.accepted)
	var tick func()
	tick = func() {
		for _, s := range p.sums {
			p.machine.Progress(s.task, s.moved, s.waits())
		}
		started := !slices.ContainsFunc(p.peers, func(q *simPeer) bool { return q.founder && q.head == nil })
		if p.trainer && !p.joined && (p.founder || started || p.head != nil) {
			p.join()
		}
		p.later(timing.Beat/3, tick)
	}
	p.later(p.between(0, 300*ms), tick)
	p.rewire()
}

func (p *simPeer) join() {
	p.joined = true
	start := p.store([]float64{float64(p.index)})
	p.machine.Join(p.policy, round.Founder{Form: codec.Sum(nil), Spec: codec.Sum(nil), Model: start}, p.method())
}

// train starts on an update, if this trainer is free and its turn has come.
func (p *simPeer) train() {
	if !p.joined || p.leaving || p.head == nil || p.work != nil || p.spec.Mode.Select > 0 && !slices.Contains(p.machine.Selected(), p.id) {
		return
	}
	u := &work{peer: p.id, base: p.head, samples: 1 + p.rng.Int64N(100), value: p.rng.NormFloat64()}
	if p.work = u; p.chance(p.loss / 2) {
		u.samples = 0
	}
	p.later(p.between(10*ms, []time.Duration{300 * ms, 300 * ms, 300 * ms, 3 * sec}[p.rng.IntN(4)]), func() {
		if p.work == u && !p.leaving {
			p.offer()
		}
	})
}

// offer offers the update to the head, unless it is too stale.
func (p *simPeer) offer() {
	u := p.work
	if !p.spec.Mode.Takes(p.head.Round-u.base.Round) || p.head.Round == u.base.Round && p.head.ID() != u.base.ID() {
		p.work = nil
		return
	}
	o := round.Offer{ID: p.rng.Uint64(), Samples: u.samples}
	if p.spec.Mode.Buffer > 0 && u.samples > 0 {
		o.Bases = []round.Base{{Round: u.base.Round, Samples: u.samples, Updates: 1}}
	}
	u.offer, u.on, p.update = o.ID, p.head, p.rebased(u, p.head)
	p.offers[o.ID] = offered{u, p.head.ID()}
	p.machine.Hold(len(o.Bases) > 0)
	p.machine.Offer(o)
}

// moveOn drops the update for a new head, unless it may yet count.
func (p *simPeer) moveOn() {
	u := p.work
	if u == nil || p.spec.Mode.Buffer > 0 && u.on == nil {
		return
	}
	if p.work = nil; p.spec.Mode.Buffer == 0 || u.samples == 0 {
		return
	}
	next := p.head
	for next.Round > u.on.Round+1 {
		next = p.manifests[next.Parent]
	}
	if c, _ := next.Contribution(p.id); c.Offer != u.offer && next.Parent == u.on.ID() {
		p.work, u.on = u, nil
		p.later(ms, func() {
			if !p.leaving {
				p.offer()
			}
		})
	}
}

func (p *simPeer) step() {
	acts := p.machine.Advance(p.now)
	if acts.Save != nil {
		p.saved, p.head, p.accepted = *acts.Save, p.machine.Head(), p.machine.Accepted()
		p.manifests[p.head.ID()] = p.head
		// A crash between the disk and the network is the hardest one.
		if p.chance(p.loss / 50) {
			p.crash()
			p.after(p.between(10*ms, sec), p.boot)
			return
		}
	}
	if acts.Announce != nil {
		p.announce(p, acts.Announce)
	}
	if acts.Commit != nil {
		p.hand(p, acts.Commit)
		p.moveOn()
	}
	if acts.Void {
		p.work = nil
	}
	if p.work == nil {
		p.machine.Hold(false)
	}
	p.train()
	if next := acts.Barrier; next != nil {
		p.later(p.latency(), func() { p.machine.Clear(next) })
	}
	if acts.Outvoted != nil {
		p.fail("%s was outvoted, though all share one form", p)
	}
	for _, out := range acts.Send {
		if plan := out.Message.Plan; plan != nil && out.To == "" {
			p.trace("%s plans attempt %d after round %d: peers %q, receivers %v, adopt %.6s, suspects %d", p, plan.Ballot.Attempt, plan.Base.Round, names(plan.Peers), plan.Receives, plan.Adopt, len(plan.Suspects))
		}
		p.send(p, out)
	}
	for _, t := range acts.Stop {
		p.stopSum(t)
	}
	for _, t := range acts.Start {
		if t.Plan == nil || !t.Plan.Adopt.IsZero() {
			p.fetch(t)
		} else {
			p.startSum(t)
		}
	}
}

func (w *world) historyOf(m *round.Manifest) (h round.History) {
	for ; m != nil; m = w.manifests[m.Parent] {
		h = append(h, m)
	}
	slices.Reverse(h)
	return h
}

func names(ids []peer.ID) (all string) {
	for _, id := range ids {
		all += string(id)
	}
	return all
}

func (p *simPeer) fetch(t *round.Task) {
	p.later(p.latency()+p.latency(), func() {
		for _, id := range t.Holders {
			holder := p.byID[id]
			if holder.machine == nil || holder.frozen || !p.connected(p, holder) {
				continue
			}
			switch {
			case t.Plan == nil && holder.head != nil:
				p.machine.Done(t, p.historyOf(holder.head))
			case t.Plan == nil:
				continue
			case t.Plan.Draft != nil:
				p.machine.Done(t, round.History{t.Plan.Draft})
			case t.Plan.Adopt == holder.accepted.ID():
				p.machine.Done(t, round.History{holder.accepted})
			case t.Plan.Adopt == holder.head.ID():
				p.machine.Done(t, p.historyOf(holder.head))
			default:
				continue
			}
			return
		}
		p.machine.Failed(t, "")
	})
}

func (p *simPeer) crash() {
	p.trace("%s goes down", p)
	for _, s := range p.sums {
		s.reset()
	}
	p.process = process{}
	p.rewire()
}

func (p *simPeer) freeze(length time.Duration) {
	p.trace("%s freezes for %v", p, length)
	p.frozen = true
	if length > liveness {
		p.after(liveness, func() {
			p.timedOut = true
			p.rewire()
		})
	}
	p.after(length, func() {
		for _, run := range p.deferred {
			p.after(0, run)
		}
		p.frozen, p.timedOut, p.deferred = false, false, nil
		p.rewire()
	})
}

func (p *simPeer) leave(length time.Duration) {
	p.trace("%s says goodbye", p)
	p.leaving, p.joined = true, true
	p.later(0, p.machine.Leave)
	p.later(p.between(ms, sec), func() {
		p.after(0, func() {
			p.crash()
			p.after(length, p.boot)
		})
	})
}

// damage loses the newest checkpoint, as the store would find at the next start.
// A round that only one peer decided would be lost for good, so it spares those.
func (p *simPeer) damage() bool {
	if p.head == nil {
		return false
	}
	parent := p.manifests[p.head.Parent]
	if parent == nil || len(parent.Roster) < 2 || len(p.head.Roster) < 2 {
		return false
	}
	p.trace("%s loses round %d", p, p.head.Round)
	p.saved.Forgot, p.saved.Vote = p.head.Round+3, round.Vote{}
	p.head, p.accepted, p.saved.Anchor = parent, nil, nil
	return true
}
