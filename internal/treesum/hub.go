package treesum

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
)

const (
	maxHello = 32 << 10
	// maxEarly bounds the streams that wait for their sum to start.
	maxEarly = 4096
)

// Stream carries bytes between two neighbors, with flow control of its own.
type Stream interface {
	io.ReadWriteCloser
	// Reset gives both ends an error, and drops what has not been read.
	Reset() error
	SetDeadline(time.Time) error
}

// hello opens the stream of one edge of one tree. The child's parts
// follow it, and the result comes back the other way. Both are bare elements,
// whose number and kinds follow from the description.
type hello struct {
	Name  string    `cbor:"1,keyasint"`
	Key   codec.Raw `cbor:"2,keyasint"`
	Shard int       `cbor:"3,keyasint"`
	Share Share     `cbor:"4,keyasint"`
}

type edge struct {
	name  string
	key   string
	shard int
	child peer.ID
}

type arrival struct {
	stream Stream
	share  Share
}

// Hub opens a peer's streams to its parents, and hands those from its children
// to the sums that they belong to. Every edge has a stream of its own, so that a
// blocked tree never blocks another.
type Hub struct {
	self     peer.ID
	open     func(context.Context, peer.ID) (Stream, error)
	patience time.Duration

	// early has a token for each stream that no sum has taken yet.
	early chan struct{}

	mu sync.Mutex
	// meetings has an entry only while someone waits at it.
	meetings map[edge]*meeting
}

// meeting is where a stream and its sum wait for each other.
type meeting struct {
	arrivals chan arrival
	waiting  int
}

// NewHub returns a hub in which a stream waits for its sum for patience.
func NewHub[S Stream](self peer.ID, open func(context.Context, peer.ID) (S, error), patience time.Duration) *Hub {
	return &Hub{
		self:     self,
		open:     func(ctx context.Context, to peer.ID) (Stream, error) { return open(ctx, to) },
		patience: patience,
		meetings: map[edge]*meeting{},
		early:    make(chan struct{}, maxEarly),
	}
}

// Accept takes over a stream that a neighbor has opened.
func (h *Hub) Accept(ctx context.Context, from peer.ID, s Stream) {
	select {
	case h.early <- struct{}{}:
		defer func() { <-h.early }()
	default:
		_ = s.Reset()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, h.patience)
	defer cancel()
	var hi hello
	stop := context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })
	if err := codec.ReadFrame(s, maxHello, &hi); !stop() || err != nil {
		_ = s.Reset()
		return
	}
	arrivals, leave := h.meet(edge{hi.Name, string(hi.Key), hi.Shard, from})
	defer leave()
	select {
	case arrivals <- arrival{s, hi.Share}:
	case <-ctx.Done():
		_ = s.Reset()
	}
}

func (h *Hub) await(ctx context.Context, e edge) (arrival, error) {
	arrivals, leave := h.meet(e)
	defer leave()
	select {
	case a := <-arrivals:
		return a, nil
	case <-ctx.Done():
		return arrival{}, ctx.Err()
	}
}

func (h *Hub) meet(e edge) (chan arrival, func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m := h.meetings[e]
	if m == nil {
		m = &meeting{arrivals: make(chan arrival)}
		h.meetings[e] = m
	}
	m.waiting++
	return m.arrivals, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if m.waiting--; m.waiting == 0 {
			delete(h.meetings, e)
		}
	}
}
