package gossip

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// Up to tinyNetwork members, a change of links is never held back. Up to
	// smallNetwork, working out the view is cheap enough to do at every change.
	tinyNetwork, smallNetwork = 8, 32
	// burst is how many changes of links a larger network may announce at once.
	burst = 3
	// maxHold is the longest that a large network holds an announcement at each hop.
	maxHold = 100 * time.Millisecond
)

// own is what this peer has to say of itself.
type own struct {
	link.Profile
	state   map[string][]byte // replaced, never changed: members share it
	epoch   uint64
	version uint64
	links   uint64 // grows with each change of neighbors
	leaving bool
	removed []peer.ID // from the allow list

	unsent, urgent       bool
	paidUntil, lastState time.Time // paidUntil moves on by one gap with each urgent announcement
	lastRefuted          time.Time
	timer                *time.Timer
}

// SetCommands announces the commands that list returns. It calls list under the
// router's lock, so that of two racing changes the later one stands.
func (r *Router) SetCommands(list func() []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if names := list(); !slices.Equal(names, r.own.Commands) {
		r.own.Commands = names
		r.changed(true)
	}
}

// SetState puts a value in this peer's announcement. nil removes it.
func (r *Router) SetState(key string, value []byte) error {
	if err := wire.CheckName(key); err != nil {
		return fmt.Errorf("set state: %w", err)
	}
	if len(value) > wire.MaxValue {
		return fmt.Errorf("set state %q: the value has %d bytes, and the limit is %d", key, len(value), wire.MaxValue)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old, ok := r.own.state[key]; ok == (value != nil) && bytes.Equal(old, value) {
		return nil
	}
	state := map[string][]byte{}
	maps.Copy(state, r.own.state)
	if value == nil {
		delete(state, key)
	} else {
		state[key] = bytes.Clone(value)
	}
	size := 0
	for k, v := range state {
		size += len(k) + len(v)
	}
	if size > wire.MaxState {
		return fmt.Errorf("set state %q: this peer's state would take %d bytes, and the limit is %d; remove a key", key, size, wire.MaxState)
	}
	r.own.state = state
	r.changed(false)
	return nil
}

// Leave announces that this peer stops on purpose. It is the last announcement.
func (r *Router) Leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own.leaving = true
	r.announce(true)
}

// changed notes a change in r.own, and announces it now or sets the time to.
func (r *Router) changed(urgent bool) {
	r.own.unsent, r.own.urgent = true, r.own.urgent || urgent
	r.invalidate()
	r.announceIfDue()
}

func (r *Router) announceIfDue() {
	if !r.own.unsent || r.own.leaving || r.ctx.Err() != nil {
		return
	}
	// Every member handles every announcement, so the pace falls as they grow.
	n := time.Duration(len(r.view.members))
	wait := max(500*time.Millisecond, n*20*time.Millisecond) - time.Since(r.own.lastState)
	if r.own.urgent {
		var gap time.Duration
		if n > tinyNetwork {
			gap = min(n*5*time.Millisecond, 2*time.Second)
		}
		if now := time.Now(); gap == 0 || r.own.paidUntil.Before(now) {
			r.own.paidUntil = now
		}
		if wait = time.Until(r.own.paidUntil) - (burst-1)*gap; wait <= 0 {
			r.own.paidUntil = r.own.paidUntil.Add(gap)
		}
	}
	switch {
	case wait <= 0:
		r.announce(r.own.urgent)
	case r.own.timer == nil:
		r.own.timer = time.AfterFunc(wait, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.announceIfDue()
		})
	default:
		r.own.timer.Reset(wait)
	}
}

// announce signs and sends a new announcement. An urgent one is flooded over the
// links, which lose nothing. One that only changes state goes by GossipSub.
func (r *Router) announce(urgent bool) {
	o := &r.own
	o.version++
	o.unsent, o.urgent = false, false
	a := &wire.Announcement{
		Peer: []byte(r.self), Epoch: o.epoch, Version: o.version, Instance: r.cfg.Instance,
		Role: o.Role, Commands: o.Commands, State: o.state, Links: o.links,
		Settled: r.settled(), Static: r.cfg.Static, Leaving: o.leaving, Machine: o.Machine, Rival: r.rival,
	}
	for _, addr := range o.Addrs {
		a.Addrs = append(a.Addrs, addr.Bytes())
	}
	for _, p := range o.removed {
		a.Removed = append(a.Removed, []byte(p))
	}
	for p, n := range r.links {
		a.Neighbors = append(a.Neighbors, &wire.Announcement_Neighbor{Peer: []byte(p), Instance: n.Instance})
	}
	signed, err := wire.Sign(r.cfg.Dir.Key, a)
	if err != nil {
		r.cfg.Log.Error().Err(err).Msg("cannot sign this peer's announcement")
		return
	}
	r.records[r.self] = &record{announcement: r.parse(a, signed)}
	r.invalidate()
	if urgent {
		r.flood(r.self, signed, nil, nil)
		return
	}
	o.lastState = time.Now()
	if !r.sendOutsideMesh(r.self, signed, "") {
		select {
		case <-r.publish:
		default:
		}
		r.publish <- signed
	}
}

// flood sends an announcement to every neighbor that may lack it.
func (r *Router) flood(origin peer.ID, signed *wire.Signed, from *link.Link, covered []peer.ID) {
	news := &wire.News{Announcement: signed, Links: r.own.links}
	for p, n := range r.links {
		if n.Link != from && !has(covered, p) {
			r.sendAnnouncement(n, origin, news)
		}
	}
}

// sendAnnouncement sends an announcement over one link. In a large network it waits a moment
// first: many then share a packet, the versions of a peer whose links are changing
// merge into one, and those that the neighbor sends meanwhile need not go back.
func (r *Router) sendAnnouncement(n *neighbor, origin peer.ID, news *wire.News) {
	switch {
	case r.records[origin].Leaving:
		n.DropNews(origin)
		n.SendFarewell(origin, news)
	case origin == r.self || len(r.records) <= smallNetwork:
		n.SendNews(origin, news)
	default:
		n.HoldNews(origin, news, min(time.Duration(len(r.records))*time.Millisecond, maxHold))
	}
}

// refute answers an announcement in this peer's name that outranks its own. That
// happens when a folder is copied, or restored from a backup while the clock is behind.
func (r *Router) refute(a *wire.Announcement) {
	if a.Instance == r.cfg.Instance || a.Epoch < r.own.epoch || time.Since(r.own.lastRefuted) < time.Second || r.ctx.Err() != nil {
		return
	}
	epoch := a.Epoch + 1
	r.own.epoch, r.own.lastRefuted = epoch, time.Now()
	r.changed(true)
	r.wg.Go(func() {
		if err := r.cfg.Dir.SetEpoch(epoch); err != nil {
			r.noisy.Warn().Err(err).Msg("cannot save this peer's epoch")
		}
	})
}

func has(sorted []peer.ID, p peer.ID) bool {
	_, ok := slices.BinarySearch(sorted, p)
	return ok
}
