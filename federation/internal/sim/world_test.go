package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

var timing = round.Timing{Beat: sec, Stall: 10 * sec}

type event struct {
	at  time.Duration
	seq int
	do  func()
}

type agenda []event

func (a agenda) Len() int { return len(a) }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].seq < a[j].seq
}
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// world is the network, the clock and the record that the checks use.
type world struct {
	rng    *rand.Rand
	now    time.Duration
	agenda agenda
	seq    int
	trace  func(format string, args ...any)

	peers []*simPeer
	byID  map[peer.ID]*simPeer
	edges [][]bool
	cut   [][]int // how many faults hold each link down
	// loss, repeat and lag are the chances for a control message, and swallow for
	// a piece of a sum.
	loss, repeat, lag, swallow float64

	policy round.Policy
	mode
	record
}

func (w *world) after(d time.Duration, do func()) {
	w.seq++
	heap.Push(&w.agenda, event{w.now + d, w.seq, do})
}

func (w *world) between(lo, hi time.Duration) time.Duration {
	return lo + time.Duration(w.rng.Int64N(int64(hi-lo)))
}

func (w *world) chance(p float64) bool { return p > 0 && w.rng.Float64() < p }

// run goes on until done, a failed check or the deadline, and reports done.
func (w *world) run(deadline time.Duration, done func() bool) bool {
	for w.err == nil && w.agenda[0].at <= deadline {
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		if e.do(); done() {
			return true
		}
	}
	return false
}

func (w *world) latency() time.Duration {
	if w.chance(w.lag) {
		return w.between(100*ms, 6*sec)
	}
	return w.between(ms, 60*ms)
}

func (w *world) linked(a, b *simPeer) bool {
	return w.edges[a.index][b.index] && w.cut[a.index][b.index] == 0 && a.reachable() && b.reachable()
}

// view is the members that p can reach, with their links.
func (w *world) view(p *simPeer) map[peer.ID][]peer.ID {
	if p.truth != nil {
		return p.truth
	}
	links := map[peer.ID][]peer.ID{p.id: nil}
	for queue := []*simPeer{p}; len(queue) > 0; queue = queue[1:] {
		for _, q := range w.peers {
			if a := queue[0]; w.linked(a, q) {
				links[a.id] = append(links[a.id], q.id)
				if _, seen := links[q.id]; !seen {
					links[q.id], queue = nil, append(queue, q)
				}
			}
		}
	}
	p.truth = links
	return links
}

func (w *world) connected(a, b *simPeer) bool {
	_, ok := w.view(a)[b.id]
	return ok
}

// rewire lets each peer learn of a change in the links, in its own time.
func (w *world) rewire() {
	for _, p := range w.peers {
		p.truth = nil
	}
	for _, p := range w.peers {
		p.later(w.latency(), p.breakStreams)
		p.later(w.latency(), func() {
			p.machine.SetLinks(w.view(p))
			for _, q := range w.peers {
				if q != p && q.announced != nil && w.connected(p, q) {
					p.machine.Announced(q.announced)
				}
			}
		})
	}
}

func (w *world) send(from *simPeer, out round.Envelope) {
	if err := out.Message.Check(); err != nil {
		w.fail("%s sent a message that its peers would refuse: %v", from, err)
	}
	for _, to := range w.peers {
		if to == from || out.To != "" && out.To != to.id || !w.connected(from, to) || w.chance(w.loss) {
			continue
		}
		for again := true; again; again = w.chance(w.repeat) {
			to.later(w.latency(), func() { to.machine.Receive(from.id, out.Message) })
		}
	}
}

// announce coalesces, as the node does.
func (w *world) announce(from *simPeer, status *round.Status) {
	pending := from.announcing
	if from.announced, from.announcing = status, true; pending {
		return
	}
	from.later(w.between(0, 500*ms), func() {
		from.announcing = false
		status, machine := from.announced, from.machine
		for _, to := range w.peers {
			if to != from && w.connected(from, to) {
				to.later(w.latency(), func() {
					if from.machine == machine || from.announced == nil { // or else it is superseded
						to.machine.Announced(status)
					}
				})
			}
		}
	})
}

func newWorld(seed uint64, trace func(string, ...any)) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), byID: map[peer.ID]*simPeer{}, record: newRecord()}
	w.trace = func(format string, args ...any) {
		if trace != nil {
			trace("%9.3f %s", w.now.Seconds(), fmt.Sprintf(format, args...))
		}
	}
	// As many newcomers as a job needs would, if cut off, rightly found another.
	founders := 2 + w.rng.IntN(4)
	newcomers, carriers := w.rng.IntN(min(3, founders)), w.rng.IntN(2)
	w.policy = round.Policy{Peers: founders, Wait: []time.Duration{time.Hour, 2 * sec}[w.rng.IntN(2)], Barrier: w.chance(0.2)}
	if w.chance(0.15) {
		w.policy.MinPeers = 1
	}
	n := founders + newcomers + carriers
	for i, kind := range w.rng.Perm(n) {
		p := &simPeer{world: w, index: i, id: peer.ID(rune('a' + i)), founder: kind < founders, trainer: kind < founders+newcomers}
		w.peers, w.byID[p.id] = append(w.peers, p), p
		w.edges, w.cut = append(w.edges, make([]bool, n)), append(w.cut, make([]int, n))
	}
	density := []float64{0, 0.3, 1}[w.rng.IntN(3)]
	for a := 1; a < n; a++ {
		parent := w.rng.IntN(a)
		for b := range a {
			w.edges[a][b] = b == parent || w.chance(density)
			w.edges[b][a] = w.edges[a][b]
		}
	}
	w.drawMode(founders + newcomers)
	w.trace("%d founders, %d newcomers, %d carriers, policy %+v, %+v, links %v", founders, newcomers, carriers, w.policy, w.method(), w.edges)
	for _, p := range w.peers {
		w.after(w.between(0, sec), p.boot)
	}
	return w
}

// faults strikes at random until end, by when each fault has also been undone.
func (w *world) faults(end time.Duration) {
	w.loss, w.repeat, w.lag = 0.3*w.rng.Float64(), 0.2*w.rng.Float64(), 0.1*w.rng.Float64()
	if w.chance(0.3) {
		w.swallow = 0.005
	}
	w.after(end, func() { w.loss, w.repeat, w.lag, w.swallow = 0, 0, 0, 0 })
	goodbyes := w.chance(0.6)
	damages := true // once, and not after goodbyes may have left a quorum of one
	for at, gap := w.between(0, 4*sec), w.between(sec, 8*sec); at < end; at += w.between(0, gap) {
		length := min(w.between(10*ms, []time.Duration{sec, 15 * sec}[w.rng.IntN(2)]), end-at)
		p := w.peers[w.rng.IntN(len(w.peers))]
		w.after(at, func() {
			switch kind := w.rng.IntN(10); {
			case kind < 3:
				w.partition(length)
			case p.machine == nil || p.frozen || p.leaving:
			case kind < 5:
				p.freeze(length)
			case kind < 8 || !goodbyes:
				p.crash()
				damages = damages && !(w.chance(0.3) && p.damage())
				w.after(length, p.boot)
			default:
				damages = false
				p.leave(length)
			}
		})
	}
}

func (w *world) partition(length time.Duration) {
	side := w.rng.Perm(len(w.peers))[:1+w.rng.IntN(len(w.peers)-1)]
	w.trace("partition %v for %v", side, length)
	change := func(by int) {
		for a := range w.peers {
			for b := range w.peers {
				if slices.Contains(side, a) != slices.Contains(side, b) {
					w.cut[a][b] += by
				}
			}
		}
		w.rewire()
	}
	change(1)
	w.after(length, func() { change(-1) })
}
