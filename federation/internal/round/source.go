package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// longestChain is the most peers that pass a model along one line, in which each sends it
// once. More form a binary tree, whose depth grows slowly.
const longestChain = 16

// Source returns the peer from which self is to take the model that a plan adopts, while
// that peer may still be getting it, or "" if there is none. All who have the same view of
// the members get one tree. A peer that is not in the plan only joins its neighbors.
func (p *Plan) Source(members Members, self peer.ID) peer.ID {
	fan := 1
	if len(p.Peers) > longestChain {
		fan = 2
	}
	listed := func(q peer.ID) bool { _, ok := p.Index(q); return ok }
	reached := map[peer.ID]bool{}
	for _, q := range p.Holders {
		reached[q] = true
	}
	// A peer that has its takers gets more only once no other can serve them.
	for queue, busy := slices.Clone(p.Holders), []peer.ID(nil); len(queue)+len(busy) > 0; queue = queue[1:] {
		if len(queue) == 0 {
			queue, busy = append(queue, busy[0]), busy[1:]
		}
		from := queue[0]
		near := slices.Clone(members.Links[from])
		for _, q := range members.Links[from] {
			if !listed(q) {
				near = append(near, members.Links[q]...)
			}
		}
		served := 0
		for _, q := range near {
			if reached[q] || !listed(q) || members.Levels[q] < Shaping {
				continue
			}
			if q == self {
				return from
			}
			reached[q], queue = true, append(queue, q)
			if served++; served == fan {
				busy = append(busy, from)
				break
			}
		}
	}
	return ""
}
