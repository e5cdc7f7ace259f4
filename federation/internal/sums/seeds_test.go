package sums

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
)

var (
	seeds = flag.Uint64("seeds", 24, "how many seeds to simulate")
	first = flag.Uint64("first", 0, "the first seed")
)

// storm is a world that has faults for a while, and must then finish.
func storm(seed uint64, breaks func(*world)) *world {
	w := newWorld(seed, 3+int(seed%5), seed%8 != 7)
	for range 1 + w.rand.IntN(3) {
		w.every = append(w.every, w.rand.IntN(3) == 0)
	}
	w.last, w.wait = w.rand.IntN(2), []time.Duration{5 * time.Millisecond, time.Second, time.Hour}[w.rand.IntN(3)]
	w.faulty, w.stormy = true, []float64{0.005, 0.02, 0.06}[w.rand.IntN(3)]
	w.after(time.Second+w.upTo(15*time.Second), func() { w.faulty = false })
	breaks(w)
	if !w.run(2 * time.Minute) {
		for _, s := range w.sites {
			w.failf("stuck: %s is at sum %d after round %d, and waits for %q", nameOf(s.id), s.count+1, s.round, s.machine.Waiting())
		}
	}
	w.audit()
	return w
}

func TestSeeds(t *testing.T) {
	t.Parallel()
	met := map[string]int{}
	for seed := *first; seed < *first+*seeds; seed++ {
		w := storm(seed, func(*world) {})
		if len(w.failures) > 0 {
			t.Fatalf("seed %d:\n%s", seed, strings.Join(w.failures, "\n"))
		}
		for what, n := range w.seen.outcomes {
			met[what] += n
		}
	}
	for _, what := range slices.Sorted(maps.Keys(met)) {
		t.Logf("%s: %d", what, met[what])
	}
	for _, what := range []string{"total", "total with drop-outs", "sum with rival plans", "plan that a coalition opened", "other numbers"} {
		if *seeds >= 24 && met[what] == 0 {
			t.Errorf("no seed met a %s", what)
		}
	}
}

func TestAStalePlanGetsNoPartBesideCorrectedNumbers(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 3, true, true)
	for _, s := range w.sites {
		w.start(s)
	}
	m := w.sites[1].machine
	m.SetView(w.viewOf(w.sites[1]))
	var outcome Outcome
	c := &Call{Roster: w.ids, Sites: w.ids, Secure: true, Numbers: w.numbers(1, 1, Key{}), Done: func(o Outcome) { outcome = o }}
	m.Begin(c)
	m.Advance(0)
	for _, p := range []*plan{{Changed: w.ids[2:]}, {}} {
		for _, s := range w.sites {
			p.Contributors = append(p.Contributors, s.machine.caller())
		}
		m.Receive(w.ids[0], &Message{Plan: p})
		w.sites[2].machine.Open()
	}
	if kindOf(outcome.Err) != "called again" {
		t.Fatalf("got %+v", outcome)
	}
}

func TestTheChecksFailWithoutWhatTheyGuard(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, failure string
		breaks        func(*world)
	}{
		{"no seal", "two sums opened", func(w *world) { w.noSeal = true }},
		{"votes that miss the disk", "two sums opened", func(w *world) { w.noDisk, w.every, w.stormy, w.wait = true, []bool{false}, 0.06, time.Millisecond }},
		{"parts that miss the disk", "a second total", func(w *world) { w.noDisk, w.every, w.stormy = true, []bool{true, true}, 0.1 }},
	} {
		found := false
		for seed := uint64(0); seed < 500 && !found; seed++ {
			if found = strings.Contains(strings.Join(storm(seed, c.breaks).failures, ""), c.failure); found {
				t.Logf("%s: seed %d", c.name, seed)
			}
		}
		if !found {
			t.Errorf("%s: no seed failed with %q", c.name, c.failure)
		}
	}
}

func TestASumOfEverySiteTakesOneTripUpAndOneDown(t *testing.T) {
	t.Parallel()
	const sites = 5
	cost := func(sums int) (messages, passes int) {
		w := newWorld(1, sites, true, slices.Repeat([]bool{true}, sums)...)
		if !w.run(time.Minute) || w.failures != nil || w.seen.outcomes["total"] != sites*sums {
			t.Fatal(w.failures, w.seen.outcomes)
		}
		return w.seen.messages, len(w.seen.byKey)
	}
	few, fewPasses := cost(1)
	many, manyPasses := cost(21)
	if got, want := many-few, 2*(sites-1)*(manyPasses-fewPasses); got != want {
		t.Errorf("%d passes after the first took %d messages, want %d", manyPasses-fewPasses, got, want)
	}
}

func TestOnlyThoseAdmittedAreGivenATotal(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 3, true, false)
	if !w.run(time.Minute) || len(w.seen.byKey) == 0 {
		t.Fatal(w.failures)
	}
	m, asker := w.sites[0].machine, w.sites[1].machine.caller()
	for _, admitted := range [][]peer.ID{w.ids, {w.ids[0], w.ids[2]}} {
		m.SetView(View{Admitted: admitted, Members: admitted, Trainers: admitted})
		k := Key{Base: codec.Hash{1}}
		m.Receive(asker.Peer, &Message{Key: k, Ask: &ask{Leader: asker}})
		m.Receive(asker.Peer, &Message{Key: k, Seq: 1, Report: &report{Caller: asker}})
		if sent := m.Advance(w.now).Send; len(sent) != 2*(len(admitted)-2) || len(sent) > 0 && sent[1].Message.Delivery == nil {
			t.Errorf("with %d admitted, the leader sent %d messages", len(admitted), len(sent))
		}
	}
}
