// Package reduce carries out one peer's part in a plan's sum. For each shard,
// partial means flow up a tree chunk by chunk and the result flows back down.
// Who takes part, and what to do when the sum fails, is left to package round.
package reduce

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/tree"
	"github.com/p2pnode/p2pnode/weights"
)

// Share says whose updates a partial mean holds.
type Share struct {
	// Contributors are sorted indices into the plan's contributors.
	Contributors []int `cbor:"1,keyasint,omitempty"`
	Samples      int64 `cbor:"2,keyasint,omitempty"`
}

// Merge adds o to s, unless that would count someone twice.
func (s *Share) Merge(o Share) error {
	merged := slices.Concat(s.Contributors, o.Contributors)
	slices.Sort(merged)
	for i := 1; i < len(merged); i++ {
		if merged[i] == merged[i-1] {
			return fmt.Errorf("%w: number %d of the plan", weights.ErrOverlap, merged[i])
		}
	}
	s.Contributors, s.Samples = merged, s.Samples+o.Samples
	return nil
}

func (s Share) equal(o Share) bool {
	return s.Samples == o.Samples && slices.Equal(s.Contributors, o.Contributors)
}

// Part is one peer's place in one shard's tree.
type Part struct {
	Shard    int
	From, To int
	Parent   peer.ID // empty at the root
	Children []Child // in the order in which they are summed
	// Own is this peer's update, if it has one, and Total that of its subtree.
	Own, Total Share
}

// Child is a neighbor below, and the share that the plan expects from it.
type Child struct {
	Peer  peer.ID
	Share Share
}

// Parts returns the places of self in the trees of a plan.
func Parts(plan *round.Plan, self peer.ID) []Part {
	me, _ := plan.Index(self)
	var parts []Part
	for shard, t := range plan.Trees() {
		if t.Parent[me] == tree.Unused {
			continue
		}
		part := Part{Shard: shard, From: t.From, To: t.To}
		if t.Parent[me] != tree.Root {
			part.Parent = plan.Peers[t.Parent[me]]
		}
		shares := map[int]*Share{me: &part.Own}
		for p, parent := range t.Parent {
			if parent == me {
				shares[p] = &Share{}
			}
		}
		for i, c := range plan.Draft.Contributors {
			p, _ := plan.Index(c.Peer)
			for p >= 0 && shares[p] == nil {
				p = t.Parent[p]
			}
			if p >= 0 {
				for _, s := range []*Share{shares[p], &part.Total} {
					s.Contributors, s.Samples = append(s.Contributors, i), s.Samples+c.Samples
				}
			}
		}
		for p, parent := range t.Parent {
			if parent == me {
				part.Children = append(part.Children, Child{plan.Peers[p], *shares[p]})
			}
		}
		parts = append(parts, part)
	}
	return parts
}
