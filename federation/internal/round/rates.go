package round

import (
	"cmp"
	"encoding/binary"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// MaxRates bounds the links that an offer tells of.
const MaxRates = 64

// Rate is what a trainer has seen of one of its links in earlier sums.
type Rate struct {
	// Tag is TagOf the neighbor.
	Tag uint32 `cbor:"1,keyasint"`
	// These are as in tree.Rate, in kilobytes.
	Busy  uint32 `cbor:"2,keyasint"`
	Mean  uint32 `cbor:"3,keyasint"`
	Alone uint32 `cbor:"4,keyasint,omitempty"`
	// Lossy is as in treesum.Rate.
	Lossy bool `cbor:"5,keyasint,omitempty"`
}

// TagOf is the last four bytes of an ID. Two neighbors with one tag cost only speed.
func TagOf(p peer.ID) uint32 {
	return binary.BigEndian.Uint32([]byte("\x00\x00\x00\x00" + p)[len(p):])
}

// survey gives the shape for a plan's links, if the offers tell of any that are slow and
// all of its peers can follow.
func (m *Machine) survey(p *Plan) *tree.Shape {
	type end struct {
		peer int
		tag  uint32
	}
	seen, lossy := map[end]Rate{}, make([]bool, len(p.Peers))
	for i, id := range p.Peers {
		if m.levels[id] < Shaping {
			return nil
		}
		if s := m.statuses[id]; s != nil && s.Offer != nil {
			for _, r := range s.Offer.Rates {
				seen[end{i, r.Tag}] = r
			}
		}
	}
	if len(seen) == 0 {
		return nil
	}
	for a, higher := range p.Links {
		for _, b := range higher {
			if seen[end{a, TagOf(p.Peers[b])}].Lossy || seen[end{b, TagOf(p.Peers[a])}].Lossy {
				lossy[a], lossy[b] = true, true
			}
		}
	}
	// A link is as slow as either end has seen it.
	lower := func(there, back uint32) float64 { return 1e3 * float64(cmp.Or(min(there, back), there, back)) }
	return tree.Survey(p.adjacency(), p.Receives, p.Size(), func(a, b int) tree.Rate {
		there, back := seen[end{a, TagOf(p.Peers[b])}], seen[end{b, TagOf(p.Peers[a])}]
		r := tree.Rate{Busy: lower(there.Busy, back.Busy), Mean: lower(there.Mean, back.Mean), Alone: lower(there.Alone, back.Alone)}
		if r.Busy == 0 && (lossy[a] && !p.Receives[b] || lossy[b] && !p.Receives[a]) {
			r.Busy = tree.Fast // the way through a carrier is worth a try
		}
		return r
	})
}
