package sums

import (
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/mean"
)

func TestEachAttemptHasItsOwnNoiseAndARepeatedCallItsOwnMasks(t *testing.T) {
	t.Parallel()
	w := newWorld(1, 4, true, false)
	for _, s := range w.sites {
		w.start(s)
	}
	m := w.sites[1].machine
	m.SetView(w.viewOf(w.sites[1]))
	// With no seal, the test can take off all that covers the noise.
	m.seal = noSeal
	begin := func(colluders int) *call {
		m.fail(errCut)
		m.Begin(&Call{
			Roster: w.ids, Seat: 1, Secure: true, Noise: Noise{1, colluders, 1}, Done: func(Outcome) {},
			Numbers: lanes.Numbers{{Field: lanes.Field{Name: "g", Shape: []int{4}}, Data: make([]byte, 32)}},
		})
		m.Advance(0)
		return m.call
	}
	planned := func(attempt uint64) *plan {
		p := &plan{Ballot: ballot{attempt, 1}}
		for _, s := range w.sites {
			p.Contributors, p.Holders = append(p.Contributors, s.machine.caller()), append(p.Holders, s.machine.party.Public)
		}
		return p
	}
	noiseFor := func(c *call, p *plan) []int64 {
		if m.Receive(w.ids[0], &Message{Plan: p}); c.part == nil {
			return nil
		}
		mask, _ := p.attempt(c.part.Plan).Masks(m.party, "sum")
		masks := make([]byte, len(c.part.Data))
		apply(c.terms.format(c.key), mask, masks)
		mean.Wrap(masks, c.part.Data, 8, true)
		return mean.View[int64](masks)[1:]
	}

	c := begin(1)
	stale := planned(3)
	first, second := noiseFor(c, planned(2)), noiseFor(c, stale)
	if first == nil || slices.Equal(first, second) || slices.Max(second) > 1<<24 || slices.Contains(second, 0) {
		t.Fatalf("two attempts have the noises %v and %v", first, second)
	}
	again := begin(1)
	if again.fingerprint == c.fingerprint || noiseFor(again, stale) != nil {
		t.Fatal("a repeated call shows that its numbers are the same, or masks them for the plan of the first")
	}
	if noiseFor(again, planned(4)) == nil || noiseFor(begin(3), planned(5)) != nil {
		t.Fatal("a site is to give to a new plan, unless the colluders are a majority")
	}
}
