package node

import (
	"bytes"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// EventKind says what has happened. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// NeighborUp and NeighborDown are for a link that is made, and one that ends.
	NeighborUp   EventKind = "neighbor_up"
	NeighborDown EventKind = "neighbor_down"
	// MemberJoined is for a peer to which a path has appeared.
	MemberJoined EventKind = "member_joined"
	// MemberLeft is for a peer that said goodbye.
	MemberLeft EventKind = "member_left"
	// MemberFailed is for a peer to which no path leads any more.
	MemberFailed EventKind = "member_failed"
	// RoundStarted and RoundCommitted are for the jobs of this peer.
	RoundStarted   EventKind = "round_started"
	RoundCommitted EventKind = "round_committed"
	// UserEvent comes from Emit, on any member.
	UserEvent EventKind = "user"
)

// Event is something that has happened in the network.
type Event struct {
	Kind EventKind `json:"kind"`
	// Peer is the neighbor or member concerned, or the peer that called Emit.
	Peer peer.ID `json:"peer,omitempty"`
	// Name is the job, or the name given to Emit.
	Name string `json:"name,omitempty"`
	// Round is the one that has started or been committed.
	Round int `json:"round,omitempty"`
	// Reason says why a link ended or a member went.
	Reason string `json:"reason,omitempty"`
	// Payload is shared among subscribers, who must not change it.
	Payload []byte `json:"payload,omitempty"`
}

// A subscriber may fall this far behind before it loses events.
const (
	maxBacklog      = 1 << 16
	maxBacklogBytes = 64 << 20
)

type events struct {
	mu          sync.Mutex
	closed      bool
	subscribers map[*subscriber]struct{}
	running     goroutineCount
	dropped     atomic.Uint64
}

// subscriber has a goroutine only while it has a backlog.
type subscriber struct {
	callback func(Event)
	backlog  []Event
	bytes    int
	running  bool
}

// Subscribe calls callback with each later event, one at a time and in order. A
// slow callback delays only itself, and loses events once it is 65,536 of them or
// 64 MiB behind. After cancel, only a call already under way goes on.
func (n *Node) Subscribe(callback func(Event)) (cancel func()) {
	ev, s := &n.events, &subscriber{callback: callback}
	ev.mu.Lock()
	defer ev.mu.Unlock()
	if ev.subscribers == nil {
		ev.subscribers = map[*subscriber]struct{}{}
	}
	ev.subscribers[s] = struct{}{}
	return func() {
		ev.mu.Lock()
		defer ev.mu.Unlock()
		delete(ev.subscribers, s)
		s.backlog = nil
	}
}

// Notify gives e to this node's subscribers. It never blocks.
func (n *Node) Notify(e Event) {
	ev := &n.events
	ev.mu.Lock()
	defer ev.mu.Unlock()
	if ev.closed {
		return
	}
	for s := range ev.subscribers {
		if len(s.backlog) >= maxBacklog || s.bytes >= maxBacklogBytes {
			ev.dropped.Add(1)
			n.noisy.Warn().Msg("a subscriber is too slow, and loses events")
			continue
		}
		s.backlog, s.bytes = append(s.backlog, e), s.bytes+len(e.Payload)
		if !s.running {
			s.running = true
			ev.running.add(1)
			go n.drain(s)
		}
	}
}

func (n *Node) drain(s *subscriber) {
	ev := &n.events
	defer ev.running.add(-1)
	for {
		ev.mu.Lock()
		if len(s.backlog) == 0 {
			s.backlog, s.running = nil, false
			ev.mu.Unlock()
			return
		}
		e := s.backlog[0]
		s.backlog[0] = Event{}
		s.backlog, s.bytes = s.backlog[1:], s.bytes-len(e.Payload)
		ev.mu.Unlock()
		func() {
			defer func() {
				if v := recover(); v != nil {
					n.logPanic(v, "a subscriber")
				}
			}()
			s.callback(e)
		}()
	}
}

func (ev *events) close() {
	ev.mu.Lock()
	ev.closed = true
	ev.mu.Unlock()
	ev.running.wait()
}

// Emit gives a UserEvent to the subscribers of every member, this peer included.
// It travels like a broadcast.
func (n *Node) Emit(ctx context.Context, name string, payload []byte) error {
	if err := wire.CheckName(name); err != nil {
		return invalid{fmt.Errorf("emit: %w", err)}
	}
	if err := n.Broadcast(ctx, commands.Message{Command: eventCommand, Args: []string{name}, Payload: payload}); err != nil {
		return err
	}
	n.Notify(Event{Kind: UserEvent, Peer: n.ID(), Name: name, Payload: bytes.Clone(payload)})
	return nil
}

func (n *Node) logPanic(v any, who string) {
	n.noisy.Error().Str("panic", wire.Text(fmt.Sprint(v))).Bytes("stack", debug.Stack()).Msg(who + " panicked")
}
