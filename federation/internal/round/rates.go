package round

import (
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
	// KB is the kilobytes that came in a second while the link was busy.
	KB uint32 `cbor:"2,keyasint"`
	// Lossy is as in treesum.Rate.
	Lossy bool `cbor:"3,keyasint,omitempty"`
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
	seen, lossy := map[end]float64{}, false
	for i, id := range p.Peers {
		if m.levels[id] < Shaping {
			return nil
		}
		if s := m.statuses[id]; s != nil && s.Offer != nil {
			for _, r := range s.Offer.Rates {
				seen[end{i, r.Tag}], lossy = 1e3*float64(r.KB), lossy || r.Lossy
			}
		}
	}
	if len(seen) == 0 {
		return nil
	}
	return tree.Survey(p.adjacency(), p.Receives, p.Size(), func(a, b int) float64 {
		there, back := seen[end{a, TagOf(p.Peers[b])}], seen[end{b, TagOf(p.Peers[a])}]
		switch {
		case there > 0 && back > 0:
			return min(there, back)
		case there+back == 0 && lossy && !(p.Receives[a] && p.Receives[b]):
			return tree.Fast // the way through a carrier is worth a try
		}
		return there + back
	})
}
