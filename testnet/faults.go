package testnet

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// What a chaos run does to a peer. The first three are faults, and the others undo them.
const (
	doKill    = "kill"
	doFreeze  = "freeze"
	doStop    = "stop" // gracefully
	doRestart = "restart"
	doThaw    = "thaw"
)

// A Step is one action at one time.
type Step struct {
	At     time.Duration
	Peer   int    // from 0
	Action string // "kill", "freeze", "stop", "restart" or "thaw"
}

// An outage is a fault with the step that undoes it.
type outage struct {
	peer        int
	from, until time.Duration
	fault, cure string
}

func (o outage) overlaps(other outage) bool {
	return o.peer == other.peer && o.from <= other.until && other.from <= o.until
}

// pausesForBoth is how many pauses long a run must be to have one of each kind.
const pausesForBoth = 3

// longPauses freezes all peers at once and then a single one, by turns, with half a
// pause before each. Chance would seldom stop all for long, as a host that sleeps does.
func longPauses(seed uint64, peers int, duration, pause time.Duration) (outages []outage) {
	rng := rand.New(rand.NewPCG(seed, pauseStream))
	for at, all := pause/2, true; pause > 0 && at+pause <= duration; at, all = at+pause+pause/2, !all {
		frozen := rng.Perm(peers)
		if !all {
			frozen = frozen[:1]
		}
		for _, peer := range frozen {
			outages = append(outages, outage{peer, at, at + pause, doFreeze, doThaw})
		}
	}
	return outages
}

// schedule draws the faults of a run, each with the step that undoes it. They
// come at random, so some overlap and now and then cost the quorum. At the end
// of the run all peers are up. maxPause may be 0, for no long pauses.
func schedule(seed uint64, peers int, gap, duration, maxPause time.Duration) []Step {
	outages := longPauses(seed, peers, duration, maxPause)
	long := slices.Clip(outages)
	rng := rand.New(rand.NewPCG(seed, faultStream))
	back := make([]time.Duration, peers)
	for at := time.Duration(0); ; {
		if at += time.Duration(rng.ExpFloat64() * float64(gap)); at >= duration {
			break
		}
		order := rng.Perm(peers)
		up := slices.IndexFunc(order, func(i int) bool { return back[i] < at })
		if up < 0 {
			continue
		}
		peer := order[up]
		fault, cure := []string{doKill, doKill, doFreeze, doFreeze, doStop}[rng.IntN(5)], doRestart
		if fault == doFreeze {
			cure = doThaw
		}
		// Some are back before anyone has noticed, and some long after.
		length := time.Duration(rng.Float64() * 2.5 * float64(gap))
		if maxPause > 0 {
			length = min(length, maxPause)
		}
		if o := (outage{peer, at, min(at+length, duration), fault, cure}); !slices.ContainsFunc(long, o.overlaps) {
			outages, back[peer] = append(outages, o), o.until
		}
	}
	var steps []Step
	for _, o := range outages {
		steps = append(steps, Step{o.from, o.peer, o.fault}, Step{o.until, o.peer, o.cure})
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return steps
}
