package neighbors

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/peerdir"
)

const (
	// maxContacts bounds the peers remembered, besides neighbors and named ones.
	maxContacts = 256
	// forgetAfter is how long a peer that nobody named is redialed in vain.
	forgetAfter = 7 * 24 * time.Hour
)

// contact is what the dialer knows of a peer.
type contact struct {
	named     []multiaddr.Multiaddr // from the user; they beat the announced ones
	announced []multiaddr.Multiaddr // each ends in /p2p/ID

	awaited  bool // a bootstrap peer that has not answered yet
	pinned   bool // joined by Connect, so its link is never spare
	restored bool // a neighbor before this peer restarted, and not since
	neighbor bool // a neighbor now or earlier
	parted   bool // disconnected on request

	since    time.Time // when it was last a neighbor or a member
	next     time.Time // no dial before this
	failures int
	abort    func() // set while a dial is under way
	said     string // the last failure logged
	saidAt   time.Time
}

// contact finds or makes the entry for p. It needs m.mu.
func (m *Manager) contact(p peer.ID) *contact {
	c := m.contacts[p]
	if c == nil {
		now := time.Now()
		c = &contact{since: now, next: now}
		m.contacts[p] = c
	}
	return c
}

func (c *contact) linked() {
	c.neighbor, c.awaited, c.restored, c.parted = true, false, false, false
	c.failures, c.said = 0, ""
}

// addrs returns where to dial, without the peer's ID. A static peer keeps to
// the addresses that it was given, since they may be the only permitted path.
func (c *contact) addrs(static bool) []multiaddr.Multiaddr {
	addrs := slices.Clone(c.named)
	if len(addrs) > 0 && (static || c.failures%2 == 0) {
		return addrs
	}
	for _, a := range c.announced {
		if bare, _ := peer.SplitAddr(a); len(bare) > 0 {
			addrs = append(addrs, bare)
		}
	}
	return addrs
}

// restore fills the contacts from the folder and the bootstrap list. It needs m.mu.
func (m *Manager) restore() {
	for _, p := range m.cfg.Dir.Peers {
		var addrs []multiaddr.Multiaddr
		for _, text := range p.Addrs {
			if a, err := multiaddr.NewMultiaddr(text); err == nil {
				addrs = append(addrs, a)
			}
		}
		if p.ID == m.self || p.ID.Validate() != nil {
			continue
		}
		c := m.contact(p.ID)
		c.neighbor, c.restored = p.Neighbor, p.Neighbor
		if p.Named {
			c.named = addrs
		} else {
			c.announced = addrs
		}
	}
	for _, p := range m.cfg.Bootstrap {
		// Sites often share one list of bootstrap peers, which includes themselves.
		if p.ID == m.self {
			m.log.Warn().Msg("skipping a bootstrap address: " + ownAddress)
			continue
		}
		c := m.contact(p.ID)
		c.named, c.awaited = p.Addrs, true
	}
}

// learn notes the members' addresses, and forgets the peers longest gone. It
// needs m.mu.
func (m *Manager) learn(members []link.Member, now time.Time) {
	for i := range members {
		p := &members[i]
		c := m.contacts[p.ID]
		if c == nil {
			if p.ID == m.self || m.cfg.Static || len(m.contacts) >= maxContacts {
				continue
			}
			c = m.contact(p.ID)
			if m.self > p.ID {
				c.next = now.Add(crossPause)
			}
		}
		c.since = now
		if !slices.EqualFunc(c.announced, p.Addrs, multiaddr.Multiaddr.Equal) {
			c.announced = p.Addrs
			signal(m.save)
		}
	}
	var idle []peer.ID
	for id, c := range m.contacts {
		if m.links[id] == nil && c.abort == nil && c.named == nil && c.since.Before(now) {
			idle = append(idle, id)
		}
	}
	slices.SortFunc(idle, func(a, b peer.ID) int { return m.contacts[a].since.Compare(m.contacts[b].since) })
	for _, id := range idle {
		if len(m.contacts) < maxContacts && now.Sub(m.contacts[id].since) < forgetAfter {
			break
		}
		delete(m.contacts, id)
		signal(m.save)
	}
}

// saveLoop writes the known peers whenever they change.
func (m *Manager) saveLoop() {
	if m.cfg.Dir.Path == "" {
		return
	}
	saved := m.cfg.Dir.Peers
	for stopping := false; !stopping; {
		select {
		case <-m.save:
		case <-m.ctx.Done():
			stopping = true
		}
		known := m.known()
		if reflect.DeepEqual(known, saved) {
			continue
		}
		if err := m.cfg.Dir.SetPeers(known); err != nil {
			m.noisy.Warn().Err(err).Msg("cannot save the known peers, so a restart will need --bootstrap")
			continue
		}
		saved = known
	}
}

func (m *Manager) known() []peerdir.Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	var known []peerdir.Peer
	for id, c := range m.contacts {
		addrs := c.addrs(true)
		if c.parted || len(addrs) == 0 || c.awaited && !c.neighbor {
			continue
		}
		p := peerdir.Peer{ID: id, Neighbor: c.neighbor, Named: c.named != nil}
		for _, a := range addrs {
			p.Addrs = append(p.Addrs, a.String())
		}
		known = append(known, p)
	}
	slices.SortFunc(known, func(a, b peerdir.Peer) int { return cmp.Compare(a.ID, b.ID) })
	return known
}
