package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// A peer that wants to join announces a seat. The lowest ID among the free seats
// reserves enough of them, and confirms once all have agreed. A seat holds one
// reservation at a time, so two peers that both take themselves for the lowest
// cannot form groups that overlap.

const (
	retryPause = 50 * time.Millisecond
	// sayAfter is how long Join waits in silence.
	sayAfter = 2 * time.Second
)

// Join returns once the group is complete and its members agree on their ranks,
// which follow the order of their IDs. It logs whom it waits for, and names them
// in its error if ctx ends. Only Join itself is bound by ctx.
func Join(ctx context.Context, n *node.Node, cfg Config) (_ *Group, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("join group %q: %w", cfg.Name, err)
		}
	}()
	if err := cfg.check(n); err != nil {
		return nil, err
	}
	d, err := deskOf(n)
	if err != nil {
		return nil, err
	}
	g := &Group{node: n, desk: d, cfg: cfg, ticket: rand.Uint64() | 1, changed: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.mu.Lock()
	if err := d.add(g); err != nil {
		g.mu.Unlock()
		g.cancel()
		return nil, err
	}
	err = g.announce()
	g.wg.Go(g.watch)
	g.mu.Unlock()
	if err == nil {
		err = g.form(ctx)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Group) form(ctx context.Context) error {
	ticker := time.NewTicker(sayAfter)
	defer ticker.Stop()
	said := ""
	for {
		members := g.node.Changed()
		g.mu.Lock()
		formed, reserved, err, changed := g.formed, g.ranks != nil, g.err, g.changed
		g.mu.Unlock()
		if formed {
			return nil
		} else if err != nil {
			return err
		}
		roster, waiting := g.possibleRoster()
		var retry <-chan time.Time
		if roster != nil && !reserved && peer.ID(roster.Entries[0].Peer) == g.node.ID() {
			if g.propose(ctx, roster) {
				continue
			}
			retry, changed = time.After(retryPause+rand.N(retryPause)), nil
		}
		select {
		case <-members:
		case <-changed:
		case <-retry:
		case <-ticker.C:
			if waiting != said {
				g.node.Logger().Info().Str("group", g.cfg.Name).Msg(waiting)
				said = waiting
			}
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", waiting, ctx.Err())
		}
	}
}

// possibleRoster returns the roster that the free seats would make, if they are enough,
// and a sentence on what the group waits for.
func (g *Group) possibleRoster() (*wire.Roster, string) {
	seats, roster := g.seats(g.node.Members()), new(wire.Roster)
	var absent, taken, differ []peer.ID
	for _, id := range slices.Sorted(maps.Keys(seats)) {
		switch seat := seats[id]; {
		case seat == nil:
			absent = append(absent, id)
		case seat.Taken:
			taken = append(taken, id)
		case int(seat.Size) != g.cfg.Size || seat.Role != g.cfg.Role:
			differ = append(differ, id)
		default:
			roster.Entries = append(roster.Entries, &wire.Roster_Entry{Peer: []byte(id), Ticket: seat.Ticket})
		}
	}
	size := g.cfg.Size
	if size == 0 {
		size = min(len(seats), maxSize)
	}
	if len(roster.Entries) >= size {
		roster.Entries = roster.Entries[:size]
		return roster, fmt.Sprintf("waiting for %s to hand out the ranks", peer.ID(roster.Entries[0].Peer))
	}
	waiting := fmt.Sprintf("%d of %d members have joined", len(roster.Entries), size)
	for _, others := range []struct {
		ids []peer.ID
		why string
	}{{absent, "not joined"}, {differ, "asking for another size or role"}, {taken, "in a complete group of this name"}} {
		if len(others.ids) > 0 {
			waiting += fmt.Sprintf("; %s: %s", others.why, wire.Names(others.ids))
		}
	}
	return nil, waiting
}

// propose tries to form the group, and reports whether it did.
func (g *Group) propose(ctx context.Context, roster *wire.Roster) bool {
	g.mu.Lock()
	err := g.reserve(g.node.ID(), roster)
	g.mu.Unlock()
	if err != nil {
		return false
	}
	// ask calls the other members, and returns the rank of one that fails, or -1.
	ask := func(call *wire.GroupCall) int {
		failed := make([]bool, len(roster.Entries))
		var wg sync.WaitGroup
		for i, e := range roster.Entries[1:] {
			wg.Go(func() { failed[i+1] = g.call(ctx, peer.ID(e.Peer), e.Ticket, call) != nil })
		}
		wg.Wait()
		return slices.Index(failed, true)
	}
	agreed := ask(&wire.GroupCall{Kind: &wire.GroupCall_Reserve{Reserve: roster}}) < 0
	missed := ask(&wire.GroupCall{Kind: &wire.GroupCall_Confirm{Confirm: agreed}})
	g.mu.Lock()
	defer g.mu.Unlock()
	agreed = agreed && ctx.Err() == nil
	if g.confirm(g.node.ID(), agreed) != nil || !agreed {
		return false
	}
	if missed >= 0 {
		g.fail(g.lost(g.ranks[missed]))
	}
	return true
}

// reserve holds this peer's seat for a roster. From then on packets are taken,
// since others may have their confirmation first. It needs g.mu.
func (g *Group) reserve(from peer.ID, roster *wire.Roster) error {
	entries := roster.GetEntries()
	if g.formed || g.err != nil || g.ranks != nil && g.ranks[0].id != from {
		return errors.New("the seat is taken")
	}
	// Having seen each seat, this peer can take its absence later for a loss.
	seats, self := g.seats(g.node.Members()), -1
	var ranks []*rank
	for i, e := range entries {
		id := peer.ID(e.Peer)
		if seat := seats[id]; seat == nil || seat.Ticket != e.Ticket || i > 0 && id <= ranks[i-1].id {
			return fmt.Errorf("the seat of %s is not known here", id)
		}
		if id == g.node.ID() {
			self = i
		}
		ranks = append(ranks, &rank{id: id, index: i, ticket: e.Ticket})
	}
	if self < 0 || ranks[0].id != from {
		return errors.New("the roster does not start with its sender, or lacks this peer")
	}
	g.ranks, g.self = ranks, self
	return nil
}

// confirm forms the group that from has reserved, or frees the seat. It needs g.mu.
func (g *Group) confirm(from peer.ID, agreed bool) error {
	if g.formed || g.err != nil || g.ranks == nil || g.ranks[0].id != from {
		return errors.New("the caller holds no reservation")
	}
	if !agreed {
		g.ranks = nil
		return nil
	}
	g.formed = true
	g.failIfMemberLost()
	return g.announce()
}

// watch looks for lost members whenever the network changes.
func (g *Group) watch() {
	for {
		changed := g.node.Changed()
		g.mu.Lock()
		g.failIfMemberLost()
		g.mu.Unlock()
		select {
		case <-changed:
		case <-g.ctx.Done():
			return
		}
	}
}

// failIfMemberLost fails the group if a member's seat has gone without a last packet, or
// says that another's has. It needs g.mu.
func (g *Group) failIfMemberLost() {
	if g.ranks == nil || g.err != nil {
		return
	}
	members := g.node.Members()
	seats, present := g.seats(members), make(map[peer.ID]bool, len(members))
	for _, m := range members {
		present[m.ID] = true
		if r := g.rankOf(m.ID); r != nil {
			r.neighbors = m.Neighbors
		}
	}
	if !g.formed {
		if first := g.ranks[0]; seats[first.id].GetTicket() != first.ticket || seats[first.id].Taken {
			g.ranks = nil
			g.notify()
		}
		return
	}
	// A member that has learned of a death may give up its seat at once, so a
	// missing seat is the weakest evidence of who failed. Those behind a dead member
	// vanish with it, but only it had a link to one that is still here.
	var dead, cutOff, blamed, unseated *rank
	for _, r := range g.ranks {
		switch seat, member := seats[r.id]; {
		case r.left || r.told.last: // neither side has more to say to the other
		case !member && slices.ContainsFunc(r.neighbors, func(p peer.ID) bool { return present[p] }):
			dead = r
		case !member:
			cutOff = r
		case seat.GetTicket() != r.ticket:
			unseated = r
		case len(seat.Lost) > 0:
			blamed = g.rankOf(peer.ID(seat.Lost))
		}
	}
	for _, r := range []*rank{dead, cutOff, blamed, unseated} {
		if r != nil {
			g.fail(g.lost(r))
		}
	}
}
