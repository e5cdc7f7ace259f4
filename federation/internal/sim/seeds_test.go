package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
)

var (
	seeds     = flag.Uint64("seeds", 300, "how many seeds to run")
	from      = flag.Uint64("from", 1, "the first of them")
	replay    = flag.Uint64("seed", 0, "run only this seed, with a transcript")
	keepGoing = flag.Bool("keep-going", false, "report every seed that fails")
	allSecure = flag.Bool("secure", false, "make every seed's job secure, and not just every fifth")
)

// storm is one seeded run. kinds has what it has drawn, for the summary.
type storm struct {
	*world
	kinds []string
	// end is when the last fault is over, and last the job's last round, if it has one.
	end    time.Duration
	last   int
	secure bool
}

// draws returns true with the given chance, and then notes the kind.
func (s *storm) draws(p float64, kind string) bool {
	drawn := s.chance(p)
	if drawn {
		s.note(kind)
	}
	return drawn
}

func (s *storm) note(kind string) {
	if !slices.Contains(s.kinds, kind) {
		s.kinds = append(s.kinds, kind)
	}
}

// drawMode leaves about a third of the jobs plain.
func (s *storm) drawMode(trainers int) {
	if s.draws(0.2, "mode: asynchronous") {
		s.mode.AsyncUpdates, s.mode.MaxStaleness = 1+s.rng.IntN(trainers), pick(&s.clock, nil, new(0), new(2))
	} else if s.draws(0.25, "mode: select") {
		s.mode.Select = 1 + s.rng.IntN(trainers)
	}
	if s.draws(0.17, "mode: outer optimizer") {
		s.setStrategy(fedavgm)
		s.diverges = s.draws(0.3, "fault: an optimizer that differs by machine")
	} else if s.draws(0.2, "mode: median") {
		s.setStrategy("median")
	}
	if s.draws(0.08, "mode: bf16") {
		s.mode.Pack = pack.BF16
	} else if s.draws(0.08, "mode: int8") {
		s.mode.Pack = pack.Int8
	}
	if s.mode.Plain() && s.mode.Select == 0 {
		s.note("mode: plain")
	}
}

func (s *storm) drawPeers() {
	// As many newcomers as a job needs would, if cut off, rightly found another.
	founders := 2 + s.rng.IntN(4)
	newcomers, carriers := s.rng.IntN(min(3, founders)), s.rng.IntN(2)
	if s.secure {
		founders++
		s.drawSecureMode()
	} else {
		s.drawMode(founders + newcomers)
	}
	if s.weights, s.frozen = 2, s.draws(0.1, "job: frozen tensors"); s.draws(0.04, "job: several shards") {
		s.weights = 3 << 10
	}
	policy := round.Policy{Peers: founders, Wait: pick(&s.clock, time.Hour, 2*sec)}
	everyoneAlone := !s.secure && s.draws(0.08, "sites: all with a quorum of one")
	oneAlone := !s.secure && !everyoneAlone && s.draws(0.15, "sites: one with a quorum of one")
	if s.mayFork = everyoneAlone || oneAlone; !s.mayFork && s.draws(0.12, "job: a last round") {
		s.last = 2 + s.rng.IntN(8)
	}
	singles, barriers := pick(&s.clock, 0, 0, 0.5, 1), s.draws(0.2, "sites: barriers")

	density := pick(&s.clock, 0, 0.3, 1)
	for i, kind := range s.rng.Perm(founders + newcomers + carriers) {
		n := s.add(string(rune('A' + i)))
		for j, parent := 0, s.rng.IntN(max(i, 1)); j < i; j++ {
			if j == parent || s.chance(density) {
				s.link(n, s.nodes[j])
			}
		}
		if kind >= founders+newcomers {
			continue
		}
		c := &client{node: n, policy: policy, loops: true, late: kind >= founders, single: s.draws(singles, "sites: single calls"), receipts: s.chance(0.6)}
		c.policy.Last, c.policy.Barrier = s.last, barriers && !c.single && s.chance(0.7)
		if s.chance(0.2) {
			c.policy.Wait = 5 * sec
		}
		if everyoneAlone || oneAlone && kind == 0 {
			c.policy.MinPeers = 1
		}
		c.skewed = s.diverges && s.chance(0.35)
		n.client = c
	}
	if s.draws(0.1, "job: too new for one peer") {
		// It is a short cut between all the others.
		old := s.add("Z")
		s.needs, s.levels[old.id] = max(s.needs, round.Keeping), round.Basic
		for _, n := range s.nodes[:len(s.nodes)-1] {
			s.link(old, n)
		}
	}
	for _, n := range s.nodes {
		if c := n.client; c != nil && s.out != nil {
			s.trace("%s trains: %+v, single %v, receipts %v, late %v", n, c.policy, c.single, c.receipts, c.late)
		}
		s.trace("%s is wired to %v", n, n.wires)
		s.after(s.between(0, sec), n.boot)
	}
}

// drawFaults strikes at random for a while. Each fault is undone by s.end.
func (s *storm) drawFaults() {
	const stormy = 15 * sec
	s.end, s.pace = stormy, 300*ms
	s.loss, s.repeat, s.lag = 0.3*s.rng.Float64(), 0.2*s.rng.Float64(), 0.1*s.rng.Float64()
	if s.chance(0.4) {
		s.loss, s.lag = s.loss/10, s.lag/10
	}
	s.swallow, s.cutShort = pick(&s.clock, 0, 0, 0.005), pick(&s.clock, 0, 0.1, 0.3)
	for _, n := range s.nodes {
		if s.draws(0.05, "fault: syncs fail") {
			n.disk.failSync = pick(&s.clock, 0.02, 0.2)
		}
	}
	s.after(stormy, func() {
		s.loss, s.repeat, s.lag, s.swallow, s.cutShort = 0, 0, 0, 0, 0
		for _, n := range s.nodes {
			n.disk.failSync = 0
		}
	})

	faults := []func(*node, time.Duration){s.split, s.split, s.crash, s.freeze, s.stall}
	if s.chance(0.6) {
		faults = append(faults, s.goodbye, s.goodbye)
	}
	if s.chance(0.5) {
		faults = append(faults, s.powerCut, s.powerCut, s.powerCut, s.blackout, s.damage, s.fill)
	}
	if s.secure && s.chance(0.4) {
		faults = append(faults, s.wipe, s.wipe)
	}
	for at, gap := s.between(0, 3*sec), s.between(sec, 6*sec); at < stormy; at += s.between(0, gap) {
		length := min(s.between(10*ms, pick(&s.clock, sec, 15*sec)), stormy-at)
		n, fault := pick(&s.clock, s.nodes...), pick(&s.clock, faults...)
		s.after(at, func() {
			if p := n.process; p != nil && !p.frozen && p.onExit == nil && p.onDeath == nil {
				fault(n, length)
			}
		})
	}
	if s.draws(0.06, "fault: a pause of minutes") {
		at, length := s.between(3*sec, stormy), s.between(63*sec, 150*sec)
		s.end = at + length
		s.after(at, func() { s.pause(length) })
	}
}

// pause stops some or all of the peers, or their disks. The rest train slowly meanwhile.
func (s *storm) pause(length time.Duration) {
	share, disks := pick(&s.clock, 0.3, 1), s.chance(0.5)
	for _, n := range s.nodes {
		switch p := n.process; {
		case p == nil || p.frozen || !s.chance(share):
		case disks:
			n.stallDisk(length)
		default:
			p.freeze(length)
		}
	}
	pace := s.pace
	s.pace = 4 * sec
	s.after(length, func() { s.pace = pace })
}

func (s *storm) split(n *node, length time.Duration) {
	s.note("fault: partition")
	side := []*node{n}
	for _, other := range s.nodes {
		if other != n && s.chance(0.25) {
			side = append(side, other)
		}
	}
	s.trace("%v are cut off for %v", side, length.Round(ms))
	s.partition(side, 1)
	s.after(length, func() { s.partition(side, -1) })
}

func (s *storm) freeze(n *node, length time.Duration) {
	s.note("fault: frozen process")
	n.process.freeze(length)
}

func (s *storm) stall(n *node, length time.Duration) {
	s.note("fault: stalled disk")
	n.stallDisk(length)
}

func (s *storm) fill(n *node, length time.Duration) {
	s.note("fault: full disk")
	s.trace("%s's disk is full", n)
	n.disk.full, n.wasFull = true, true
	s.after(length, func() { n.disk.full = false })
}

// strike ends a process at once, or in the middle of one of its next changes to the disk.
func (s *storm) strike(n *node, length time.Duration, die func()) {
	p := n.process
	p.onDeath = func() {
		if n.process == p {
			die()
			s.after(length, n.boot)
		}
	}
	wait := time.Duration(0)
	if s.chance(0.6) {
		p.mount.fuse, wait = 1+s.rng.IntN(8), 2*sec
	}
	s.after(wait, p.onDeath)
}

func (s *storm) crash(n *node, length time.Duration) {
	s.note("fault: killed process")
	s.strike(n, length, func() { n.kill("is killed") })
}

func (s *storm) powerCut(n *node, length time.Duration) {
	s.note("fault: loss of power")
	s.strike(n, length, func() {
		n.losePower(pick(&s.clock, 0, 0.5, 0.9))
		// The hardest case: it comes back among other peers than it left.
		if s.chance(0.5) {
			s.split(pick(&s.clock, s.nodes...), length+s.between(sec, 8*sec))
		}
	})
}

func (s *storm) blackout(_ *node, length time.Duration) {
	s.note("fault: loss of power everywhere")
	for _, n := range s.nodes {
		n.losePower(pick(&s.clock, 0, 0.5, 0.9))
		s.after(s.between(0, length), n.boot)
	}
}

func (s *storm) damage(n *node, length time.Duration) {
	s.note("fault: damaged files")
	n.kill("is killed, and its files damaged")
	names := []string{"state", "votes"}
	if n.head != nil {
		names = append(names, n.head.ID().String()+string(store.Manifest), n.head.Model.String()+string(store.Model))
	}
	for _, name := range names {
		if s.chance(0.4) {
			n.damaged, n.lostFiles = true, true
			n.disk.damage(name, pick(&s.clock, 50, 4096+50))
		}
	}
	s.after(length, n.boot)
}

func (s *storm) wipe(n *node, length time.Duration) {
	s.note("fault: lost disk")
	n.loseDisk()
	s.after(length, n.boot)
}

func (s *storm) goodbye(n *node, length time.Duration) {
	s.note("fault: goodbye")
	n.process.close(func() { s.after(length, n.boot) })
}

// settled reports whether every trainer holds the same round, which is the last or
// else past the given one, with all of them in its roster.
func (s *storm) settled(past int) bool {
	var head *round.Manifest
	for _, n := range s.nodes {
		if n.client == nil {
			continue
		}
		if n.process == nil || n.head == nil || head != nil && head.ID() != n.head.ID() {
			return false
		}
		head = n.head
		if _, seated := head.Seat(n.id); (!seated || head.Round <= past) && (s.last == 0 || head.Round < s.last) {
			return false
		}
	}
	return true
}

func simulate(seed uint64, out func(string)) (s *storm) {
	const recovery = 10 * time.Minute
	s = &storm{world: newWorld(seed, nil), secure: *allSecure || seed%5 == 0}
	if out != nil {
		s.out = func(line string) { out(fmt.Sprintf("%9.3f %s", s.now.Seconds(), line)) }
	}
	defer func() {
		if v := recover(); v != nil {
			s.fail("panic: %v\n%s", v, debug.Stack())
		}
	}()
	s.drawPeers()
	s.drawFaults()
	s.trace("%q", s.kinds)
	s.run(s.end, func() bool { return false })
	s.trace("the faults are over")
	past := s.newest + 1
	settled := s.run(s.end+recovery/10, func() bool { return s.settled(past) })
	if !settled && s.secure && s.beyondRepair() {
		s.note("outcome: a secure job stood still, as half of its trainers had lost files")
	} else if !settled && !s.run(s.end+recovery, func() bool { return s.settled(past) }) && s.err == nil {
		for _, n := range s.nodes {
			if n.process != nil {
				s.trace("%s waits for %q: %+v", n, n.process.engine.Snapshot().Waiting, n.said)
			}
		}
		s.fail("%v after the last fault, the trainers have not all reached one round past %d", recovery, past)
	}
	if s.checkSecrecy(); s.rivals > 0 {
		s.note("outcome: two whole secure sums shared an update, and no minority could open both")
	}
	return s
}

func TestSeeds(t *testing.T) {
	if *replay != 0 {
		if s := simulate(*replay, func(line string) { fmt.Println(line) }); s.err != nil {
			t.Fatal(s.err)
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the live heap is tiny
	var mu sync.Mutex
	var next atomic.Uint64
	var workers sync.WaitGroup
	rounds, kinds := 0, map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds && (*keepGoing || !t.Failed()); i = next.Add(1) - 1 {
				s := simulate(*from+i, nil)
				if s.err != nil {
					t.Errorf("seed %d: %v (replay with -run Seeds -seed %d -v)", *from+i, s.err, *from+i)
				}
				if s.rerun {
					s.note("outcome: a round that all its voters had lost was run again")
				}
				mu.Lock()
				rounds += len(s.rounds)
				for _, kind := range s.kinds {
					kinds[kind]++
				}
				mu.Unlock()
			}
		})
	}
	if workers.Wait(); t.Failed() {
		return
	}
	t.Logf("%d seeds passed, with %d rounds", *seeds, rounds)
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		t.Logf("%7d  %s", kinds[kind], kind)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	transcript := func(seed uint64) string {
		var text strings.Builder
		simulate(seed, func(line string) { text.WriteString(line + "\n") })
		return text.String()
	}
	for seed := range uint64(20) {
		if a, b := transcript(seed), transcript(seed); a != b || !strings.Contains(a, "as round 2") {
			t.Fatalf("seed %d gave two transcripts, or one without rounds:\n%s\n%s", seed, a, b)
		}
	}
}
