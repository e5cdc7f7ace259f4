package engine

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// MaxQueued bounds each queue of control messages. Any beyond it are dropped, and
// repeated by their senders.
const (
	MaxQueued      = 2 * round.MaxPeers
	maxQueuedBytes = 16 << 20
)

// Inbox holds control messages until the next step. It is safe for concurrent use.
type Inbox struct {
	mu      sync.Mutex
	letters []letter
	bytes   int
}

type letter struct {
	from peer.ID
	msg  round.Message
}

// Put queues a message that has passed its check, and took size bytes on the wire.
func (b *Inbox) Put(from peer.ID, msg round.Message, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.letters) < MaxQueued && b.bytes < maxQueuedBytes {
		b.letters, b.bytes = append(b.letters, letter{from, msg}), b.bytes+size
	}
}

func (b *Inbox) take() []letter {
	b.mu.Lock()
	defer b.mu.Unlock()
	letters := b.letters
	b.letters, b.bytes = nil, 0
	return letters
}
