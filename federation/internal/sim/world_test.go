package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

var timing = round.Timing{Beat: sec, Stall: 10 * sec}

// liveness is how long a frozen peer keeps its links.
const liveness = 8 * sec

// world is the peers, the network between them, and the record that the checks use.
type world struct {
	clock
	job
	record
	secrets
	// sealedAs has the attempt that each sealed manifest comes from.
	sealedAs map[round.Hash]*sealedAttempt
	// out takes the transcript. It is nil if nobody reads it.
	out func(line string)

	nodes  []*node
	byID   map[peer.ID]*node
	levels map[peer.ID]round.Level
	// steady leaves nothing to chance, for a scenario. counter then stands in for it.
	steady  bool
	counter uint64
	// loss, repeat and lag are the chances for a control message, and swallow for
	// a piece of a sum.
	loss, repeat, lag, swallow float64
}

func newWorld(seed uint64, out func(string)) *world {
	return &world{
		clock: clock{rng: rand.New(rand.NewPCG(seed, 0))}, out: out, record: newRecord(),
		byID: map[peer.ID]*node{}, levels: map[peer.ID]round.Level{},
	}
}

// add makes a machine, which is off and has no links.
func (w *world) add(name string) *node {
	n := &node{world: w, name: name, id: peer.ID(fmt.Sprintf("\x00\x04%4s", name)), disk: newDisk(&w.clock), cut: map[*node]int{}}
	w.nodes, w.byID[n.id], w.levels[n.id] = append(w.nodes, n), n, round.Latest
	return n
}

func (w *world) link(a, b *node) {
	for range 2 {
		a.wires = append(a.wires, b)
		slices.SortFunc(a.wires, func(x, y *node) int { return strings.Compare(string(x.id), string(y.id)) })
		a, b = b, a
	}
}

func (w *world) trace(format string, args ...any) {
	if w.out == nil {
		return
	}
	line := fmt.Sprintf(format, args...)
	for _, n := range w.nodes {
		line = strings.ReplaceAll(line, n.id.String(), n.name)
	}
	w.out(line)
}

func (w *world) latency() time.Duration {
	switch {
	case w.steady:
		return 10 * ms
	case w.chance(w.lag):
		return w.between(100*ms, 6*sec)
	}
	return w.between(ms, 60*ms)
}

func (n *node) reachable() bool { return n.process != nil && !n.process.timedOut }

func linked(a, b *node) bool {
	return a.reachable() && b.reachable() && a.cut[b] == 0 && slices.Contains(a.wires, b)
}

// members is the peers that n can reach now, with their links.
func (n *node) members() map[peer.ID][]peer.ID {
	if n.truth != nil {
		return n.truth
	}
	links := map[peer.ID][]peer.ID{n.id: nil}
	for queue := []*node{n}; len(queue) > 0; queue = queue[1:] {
		a := queue[0]
		for _, b := range a.wires {
			if !linked(a, b) {
				continue
			}
			links[a.id] = append(links[a.id], b.id)
			if _, seen := links[b.id]; !seen {
				links[b.id], queue = nil, append(queue, b)
			}
		}
	}
	for id := range links {
		n.byID[id].truth = links
	}
	return links
}

func connected(a, b *node) bool {
	_, ok := a.members()[b.id]
	return ok
}

// rewire lets each peer learn of a change in the links, in its own time.
func (w *world) rewire() {
	for _, n := range w.nodes {
		n.truth = nil
	}
	for _, n := range w.nodes {
		if p := n.process; p != nil {
			if len(p.sums) > 0 {
				p.later(w.latency(), p.breakStreams)
			}
			p.later(w.latency(), p.refresh)
		}
	}
}

// partition cuts, or with -1 restores, the links between some peers and the rest.
func (w *world) partition(side []*node, by int) {
	for _, a := range side {
		for _, b := range w.nodes {
			if !slices.Contains(side, b) {
				a.cut[b] += by
				b.cut[a] += by
			}
		}
	}
	w.rewire()
}

// refresh gives the engine the members as they are now, and their announcements.
func (p *process) refresh() {
	p.view = p.members()
	p.engine.SetMembers(round.Members{Links: p.view, Levels: p.levels})
	for _, n := range p.nodes {
		if _, member := p.view[n.id]; !member {
			delete(p.heard, n)
		} else if n != p.node {
			p.hear(n, n.announcement)
		}
	}
}

// announcement is a status, or nil, in the order that the node gives them across restarts.
type announcement struct {
	version int
	status  *round.Status
}

func (p *process) hear(from *node, a announcement) {
	if _, member := p.view[from.id]; member && a.version > p.heard[from] {
		p.heard[from] = a.version
		p.engine.Announced(from.id, a.status)
	}
}

// Announce merges changes that follow each other closely, as the node does.
func (p *process) Announce(s *round.Status) {
	p.observe(p, s)
	if p.announcement = (announcement{p.announcement.version + 1, s}); p.announcing {
		return
	}
	p.announcing = true
	delay := 500 * ms
	if !p.steady {
		delay = p.between(0, delay)
	}
	p.later(delay, func() {
		p.announcing = false
		a := p.announcement
		for _, n := range p.nodes {
			if to := n.process; n != p.node && to != nil && connected(p.node, n) {
				to.later(p.latency(), func() { to.hear(p.node, a) })
			}
		}
	})
}

func (p *process) Send(out round.Envelope) {
	if err := out.Message.Check(); err != nil {
		p.fail("%s sent a message that its peers would refuse: %v", p, err)
	}
	if plan := out.Message.Plan; plan != nil && out.To == "" {
		p.observePlan(p, plan)
	}
	if opening := out.Message.Opening; opening != nil {
		p.observeOpening(p, out.To, opening)
	}
	for _, n := range p.nodes {
		to := n.process
		if n == p.node || to == nil || out.To != "" && out.To != n.id || !connected(p.node, n) || p.chance(p.loss) {
			continue
		}
		for again := true; again; again = p.chance(p.repeat) {
			to.later(p.latency(), func() {
				// What is under way may outlast its link, but not in a scenario.
				if !p.steady || p.process != p || connected(p.node, n) {
					to.engine.Inbox.Put(p.id, out.Message, 1)
				}
			})
		}
	}
}
