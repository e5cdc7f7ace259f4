package neighbors

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// A small network becomes a full mesh. In a large one a peer looks for half of
	// maxNeighbors, which leaves room for those that dial it.
	maxNeighbors = 16
	// fewNeighbors is the number below which a peer may dial even a full one.
	fewNeighbors = 4
	maxDials     = 16

	minPause      = 50 * time.Millisecond
	maxNamedPause = 2 * time.Second
	maxPause      = 5 * time.Minute
	fullPause     = 10 * time.Second
	twinPause     = time.Second
	// crossPause holds back the higher ID of two peers that have just learned of
	// each other, so that their dials seldom cross.
	crossPause = 250 * time.Millisecond
	// repeatAfter is how often an unchanged reason to wait is logged again.
	repeatAfter = 30 * time.Second
)

// MembersChanged tells the dialer to look at the members again. It never blocks.
func (m *Manager) MembersChanged() { signal(m.wake) }

func (m *Manager) dialLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-m.wake:
		case <-timer.C:
		case <-m.ctx.Done():
			return
		}
		timer.Reset(m.startDueDials(m.handler.Members()))
	}
}

func find(members []link.Member, id peer.ID) *link.Member {
	i, ok := slices.BinarySearchFunc(members, id, func(m link.Member, id peer.ID) int { return cmp.Compare(m.ID, id) })
	if !ok {
		return nil
	}
	return &members[i]
}

// startDueDials starts the dials that are due, and returns the time until the next one.
func (m *Manager) startDueDials(members []link.Member) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return maxPause
	}
	now := time.Now()
	m.updateContacts(members, now)
	m.dropSpareLink(members)

	room := maxNeighbors - len(m.links)
	if len(members)-1 > maxNeighbors {
		room -= maxNeighbors / 2
	}
	dials := 0
	for id, c := range m.contacts {
		if c.abort != nil {
			dials++
			if find(members, id) != nil {
				room--
			}
		}
	}
	wait, ledger := maxPause, m.cfg.Policy.Ledger.View()
	for id, c := range m.contacts { // in random order, which makes the graph random
		if m.links[id] != nil || c.abort != nil || c.parted || ledger.Out(id) != nil {
			continue
		}
		member := find(members, id)
		purpose, wanted := m.wants(c, member, room)
		if !wanted {
			continue
		}
		relay := m.relayFor(c, member, now)
		switch {
		case c.named == nil && (len(c.announced) == 0 && relay == "" || dials >= maxDials || m.barredBy(id) != ""):
		case c.next.After(now):
			wait = min(wait, c.next.Sub(now))
		default:
			if dials++; member != nil {
				room--
			}
			m.redial(id, c, purpose, relay)
		}
	}
	return wait
}

// wants says whether to dial c, and what to tell it. member is nil if no path
// leads to c.
func (m *Manager) wants(c *contact, member *link.Member, room int) (wire.Hello_Purpose, bool) {
	switch {
	case c.awaited:
		return wire.Hello_PURPOSE_NAMED, true
	case m.cfg.Static:
		return wire.Hello_PURPOSE_NEEDED, c.named != nil || c.restored
	case member == nil || c.pinned:
		return wire.Hello_PURPOSE_NEEDED, true
	case len(member.Neighbors) < maxNeighbors:
		return wire.Hello_PURPOSE_SPARE, room > 0
	}
	return wire.Hello_PURPOSE_NEEDED, m.countLinksAndDials() < fewNeighbors
}

// countLinksAndDials counts the links, and the dials under way to peers that last answered.
func (m *Manager) countLinksAndDials() int {
	n := len(m.links)
	for _, c := range m.contacts {
		if c.abort != nil && c.failures == 0 {
			n++
		}
	}
	return n
}

// dropSpareLink lets go of one link too many, as a bootstrap peer collects them. It
// spares a link that is in use, or that either side might need.
func (m *Manager) dropSpareLink(members []link.Member) {
	if m.cfg.Static || len(m.links) <= maxNeighbors {
		return
	}
	for id, l := range m.links {
		p := find(members, id)
		if p == nil || p.Static || len(p.Neighbors) <= fewNeighbors || m.contacts[id].pinned || busy(l) {
			continue
		}
		if slices.ContainsFunc(p.Neighbors, func(q peer.ID) bool { return m.links[q] != nil }) {
			m.contacts[id].next = time.Now().Add(fullPause)
			m.sayGoodbye(l, wire.Goodbye_CAUSE_FULL, "one of the two has enough neighbors")
			return
		}
	}
}

func busy(l *link.Link) bool {
	for _, s := range l.Conn.GetStreams() {
		if s.Protocol() == bulkProtocol {
			return true
		}
	}
	return false
}

// redial dials c in the background, and failing that punches a hole to it, if there
// is a relay. It needs m.mu.
func (m *Manager) redial(id peer.ID, c *contact, purpose wire.Hello_Purpose, relay peer.ID) {
	ctx, cancel := context.WithCancel(m.ctx)
	if c.abort = cancel; relay != "" {
		m.punching++
	}
	p := peer.AddrInfo{ID: id, Addrs: c.addrs(m.cfg.Static)}
	m.wg.Go(func() {
		defer cancel()
		err := m.dial(ctx, p, purpose)
		if _, unreached := errors.AsType[*transport.DialError](err); unreached && relay != "" {
			err = m.punch(ctx, id, c, relay, purpose, err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if c.abort = nil; relay != "" {
			m.punching--
		}
		if err != nil && ctx.Err() == nil && !m.resolvePlaceholder(id, c, err) {
			m.backOff(id, c, err)
		}
		m.notify()
		signal(m.wake)
	})
}

// backOff sets the time of the next dial, and says why this peer waits. The pause
// grows by an eighth each time, so a peer that comes back is found again within
// an eighth of the time that it was away.
func (m *Manager) backOff(id peer.ID, c *contact, err error) {
	c.failures++
	limit := maxPause
	if c.named != nil || m.cfg.Static {
		limit = maxNamedPause
	}
	pause := minPause
	for i := 0; i < c.failures && pause < limit; i++ {
		pause += pause / 8
	}
	switch causeOf(err) {
	case wire.Goodbye_CAUSE_DISCONNECTED:
		c.parted = true
	case wire.Goodbye_CAUSE_FULL:
		pause = max(pause, fullPause)
	case wire.Goodbye_CAUSE_INCOMPATIBLE, wire.Goodbye_CAUSE_NOT_ADMITTED, wire.Goodbye_CAUSE_PUT_OUT:
		pause = max(pause, maxNamedPause)
	}
	now := time.Now()
	c.next = now.Add(pause - rand.N(pause/4))

	if err.Error() == c.said && now.Sub(c.saidAt) < repeatAfter {
		return
	}
	c.said, c.saidAt = err.Error(), now
	log, level, what := &m.log, zerolog.DebugLevel, "cannot reach a known peer; trying again"
	switch {
	case causeOf(err) == wire.Goodbye_CAUSE_PUT_OUT: // putOutBy has said so
	case c.awaited:
		level, what = zerolog.WarnLevel, "waiting for the bootstrap peer"
	case c.named != nil && errors.Is(err, ErrRefused) && causeOf(err) != wire.Goodbye_CAUSE_STOPPING:
		log, level = &m.noisy, zerolog.WarnLevel
	case len(m.links) == 0 && c.failures > 1 && (c.named != nil || c.restored):
		log, level = &m.noisy, zerolog.InfoLevel
	}
	if c.nameless {
		log.WithLevel(level).Err(err).Msg(what)
		return
	}
	log.WithLevel(level).Stringer("peer", id).Err(err).Msg(what)
}
