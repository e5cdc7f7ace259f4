package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Admits reports whether p may train and vote.
func (m Method) Admits(p peer.ID) bool {
	_, listed := slices.BinarySearch(m.Sites, p)
	return listed || m.Sites == nil
}
