package treesum

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// Share says whose updates a subtree holds.
type Share struct {
	// Contributors are sorted indices into the description's contributors.
	Contributors []int `cbor:"1,keyasint,omitempty"`
	// Samples is their total, and so is 0 only if there are none.
	Samples int64 `cbor:"2,keyasint,omitempty"`
}

func (s *Share) add(contributor int, samples int64) {
	s.Contributors, s.Samples = append(s.Contributors, contributor), s.Samples+samples
}

// Part is one peer's place in one shard's tree.
type Part struct {
	Shard int
	// From and To bound the shard within the data, in bytes.
	From, To int
	// Parent is empty at the root.
	Parent peer.ID
	// Children is in the order of the peers, which is that in which they are summed.
	Children []Child
	// Own is this peer's update, if it has one. Total is Own and the children's
	// shares together, of which no two have a contributor in common.
	Own, Total Share
}

// Root reports whether the shard is finished here.
func (p *Part) Root() bool { return p.Parent == "" }

// weight is how much a share counts in the mean of this peer's subtree.
func (p *Part) weight(of Share) float64 { return float64(of.Samples) / float64(p.Total.Samples) }

// Child is a neighbor below, and the share that is expected from it.
type Child struct {
	Peer  peer.ID
	Share Share
	// sent counts the bytes of the result that it has been written.
	sent int64
}

// Check refuses a child that claims another Total than the expected one.
func (c *Child) Check(claimed Share) error {
	if claimed.Samples != c.Share.Samples || !slices.Equal(claimed.Contributors, c.Share.Contributors) {
		return fmt.Errorf("its partial sum holds %v where the plan has %v", claimed, c.Share)
	}
	return nil
}

// part returns the place of peer me in a shard's tree, which it is in.
func (d *Description) part(shard, me int) Part {
	t := d.Trees[shard]
	part := Part{Shard: shard, From: t.From, To: t.To}
	if parent := t.Parent[me]; parent != tree.Root {
		part.Parent = d.Peers[parent]
	}
	below := make([]int, 0, 16) // the children's indices, mostly on the stack
	for p, parent := range t.Parent {
		if parent == me {
			below, part.Children = append(below, p), append(part.Children, Child{Peer: d.Peers[p]})
		}
	}
	for i, c := range d.Contributors {
		p := c.Peer
		for p >= 0 && p != me && t.Parent[p] != me {
			p = t.Parent[p]
		}
		if p < 0 {
			continue
		}
		share := &part.Own
		if child, ok := slices.BinarySearch(below, p); ok {
			share = &part.Children[child].Share
		}
		share.add(i, c.Samples)
		part.Total.add(i, c.Samples)
	}
	return part
}
