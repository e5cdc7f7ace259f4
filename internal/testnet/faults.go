package testnet

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// An Action is something that a chaos run does to a peer.
type Action string

// The first three are faults, and the others undo them.
const (
	Kill    Action = "kill"
	Freeze  Action = "freeze"
	Stop    Action = "stop" // gracefully
	Restart Action = "restart"
	Thaw    Action = "thaw"
)

// A Step is one action at one time.
type Step struct {
	At     time.Duration
	Peer   int // from 0
	Action Action
}

// schedule draws the faults of a run, each with the step that undoes it. They
// come at random, so some overlap and now and then cost the quorum. At the end
// of the run all peers are up.
func schedule(seed uint64, peers int, gap, duration time.Duration) []Step {
	rng := rand.New(rand.NewPCG(seed, faultStream))
	back := make([]time.Duration, peers)
	var steps []Step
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
		fault, cure := []Action{Kill, Kill, Freeze, Freeze, Stop}[rng.IntN(5)], Restart
		if fault == Freeze {
			cure = Thaw
		}
		// Some are back before anyone has noticed, and some long after.
		back[peer] = min(at+time.Duration(rng.Float64()*2.5*float64(gap)), duration)
		steps = append(steps, Step{at, peer, fault}, Step{back[peer], peer, cure})
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return steps
}
