package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// patience is how long Close waits for sends that make no progress.
const patience = 5 * time.Second

// Group is this peer's place in a complete group. It is safe for concurrent use.
type Group struct {
	node   *node.Node
	desk   *desk
	cfg    Config
	ticket uint64

	ctx     context.Context // ends when the group fails or closes
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	closing sync.Once

	mu      sync.Mutex
	changed chan struct{}
	ranks   []*rank // fixed once formed
	self    int
	formed  bool
	leaving bool
	reached uint64 // barriers that this peer has entered
	passed  uint64 // and left
	err     error  // why nothing more can happen
}

// Rank returns this peer's rank, from 0 to Size()-1.
func (g *Group) Rank() int { return g.self }

// Size returns the number of members.
func (g *Group) Size() int { return len(g.ranks) }

// Peers lists the members by rank.
func (g *Group) Peers() []peer.ID {
	ids := make([]peer.ID, len(g.ranks))
	for i, r := range g.ranks {
		ids[i] = r.id
	}
	return ids
}

func (g *Group) rankOf(id peer.ID) *rank {
	i, ok := slices.BinarySearchFunc(g.ranks, id, func(r *rank, id peer.ID) int { return cmp.Compare(r.id, id) })
	if !ok {
		return nil
	}
	return g.ranks[i]
}

func (g *Group) lost(r *rank) error {
	return &LostError{Group: g.cfg.Name, Peer: r.id, Rank: r.index, Left: r.left}
}

// notify wakes whoever waits on the group. It needs g.mu.
func (g *Group) notify() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// fail ends everything under way. The seat tells the other members, so that none
// waits for a peer that has given up. It needs g.mu.
func (g *Group) fail(err error) {
	if g.err != nil {
		return
	}
	g.err = err
	g.cancel()
	for _, r := range g.ranks {
		r.abandon(err)
	}
	if _, lost := err.(*LostError); lost { //nolint:errorlint // fail is never given a wrapped one.
		_ = g.announce() // if that fails the node is closing, which tells them too
	}
	g.notify()
}

// Barrier returns once every member has called it as often as this peer. If ctx
// ends first, the error names those that have not, and the next call goes on
// waiting at the same barrier.
func (g *Group) Barrier(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.leaving {
		return ErrClosed
	}
	barrier := g.passed + 1
	g.reached = barrier
	g.ranks[g.self].reached = barrier
	for _, r := range g.ranks {
		g.startSending(r)
	}
	for {
		var missing []peer.ID
		err := g.err
		for _, r := range g.ranks {
			if r.reached < barrier {
				missing = append(missing, r.id)
				if err == nil && r.left {
					err = g.lost(r)
				}
			}
		}
		switch {
		case missing == nil:
			g.passed = max(g.passed, barrier)
			return nil
		case err != nil:
			return err
		case ctx.Err() != nil:
			return fmt.Errorf("group %q: the barrier still waits for %s: %w", g.cfg.Name, wire.Names(missing), ctx.Err())
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
}

// Close leaves the group, after delivering what was sent. It gives up on that
// after 5 s without progress. Closing the node closes its groups.
func (g *Group) Close() error {
	g.closing.Do(func() {
		g.mu.Lock()
		g.leaving = true
		for stalled := false; g.formed && !stalled && g.unfinished(); {
			changed := g.changed
			g.mu.Unlock()
			select {
			case <-changed:
			case <-time.After(patience):
				stalled = true
			}
			g.mu.Lock()
		}
		g.fail(ErrClosed)
		g.mu.Unlock()
		g.wg.Wait()
		_ = g.node.SetState(g.cfg.key(), nil) // fails only if the node has closed
		g.desk.remove(g)
	})
	return nil
}

// unfinished sends each member its last packet, and reports whether any has yet
// to get it. It needs g.mu.
func (g *Group) unfinished() (pending bool) {
	for _, r := range g.ranks {
		g.startSending(r)
		pending = pending || g.err == nil && !r.left && (r.sending || !r.told.last)
	}
	return pending
}
