package service

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
)

// What one neighbor may hold of the bounds that all of them share.
const (
	maxEarlySumsEach = 512
	MaxFetchesEach   = 32
)

// limitEach resets the streams of a neighbor for which handle already runs so
// many times.
func limitEach(limit int, handle func(peer.ID, node.Stream)) func(peer.ID, node.Stream) {
	var mu sync.Mutex
	running := map[peer.ID]int{}
	add := func(p peer.ID, delta int) int {
		mu.Lock()
		defer mu.Unlock()
		if running[p] += delta; running[p] == 0 {
			delete(running, p)
		}
		return running[p]
	}
	return func(from peer.ID, s node.Stream) {
		defer add(from, -1)
		if add(from, 1) > limit {
			_ = s.Reset()
			return
		}
		handle(from, s)
	}
}
