package neighbors

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/transport"
)

const (
	// maxContacts bounds the peers remembered, besides neighbors and named ones.
	maxContacts = 256
	// forgetAfter is how long a peer that nobody named is redialed in vain.
	forgetAfter = 7 * 24 * time.Hour
	// savePause is the time between two attempts to save the ledger.
	savePause = 5 * time.Second
)

// contact is what the dialer knows of a peer.
type contact struct {
	named     []multiaddr.Multiaddr // from the user; they beat the announced ones
	announced []multiaddr.Multiaddr // each ends in /p2p/ID
	removed   [][]byte              // from its allow list

	awaited  bool // a bootstrap peer that has not answered yet
	nameless bool // one whose ID is not known yet
	pinned   bool // joined by Connect, so its link is never spare
	restored bool // a neighbor before this peer restarted, and not since
	neighbor bool // a neighbor now or earlier
	parted   bool // disconnected on request

	since    time.Time // when it was last a neighbor or a member
	next     time.Time // no dial before this
	failures int
	punches  int       // that have failed in a row
	punchAt  time.Time // no punch before this
	abort    func()    // set while a dial is under way
	said     string    // the last failure logged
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
	c.failures, c.punches, c.punchAt, c.said = 0, 0, time.Time{}, ""
}

// addrs returns where to dial, without the peer's ID. A static peer keeps to
// the addresses that it was given, since they may be the only permitted path.
func (c *contact) addrs(static bool) []multiaddr.Multiaddr {
	addrs := slices.Clone(c.named)
	if len(addrs) > 0 && (static || c.failures%2 == 0) {
		return addrs
	}
	return append(addrs, withoutID(c.announced)...)
}

// withoutID returns addresses without the peer's ID.
func withoutID(addrs []multiaddr.Multiaddr) (out []multiaddr.Multiaddr) {
	for _, a := range addrs {
		if a, _ = peer.SplitAddr(a); len(a) > 0 {
			out = append(out, a)
		}
	}
	return out
}

// restoreContacts fills the contacts from the folder and the bootstrap list. It needs m.mu.
func (m *Manager) restoreContacts() {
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
		m.bootstrap(p)
	}
}

// bootstrap has p dialed until it answers. It needs m.mu.
func (m *Manager) bootstrap(p peer.AddrInfo) {
	if p.ID == m.self {
		m.wg.Go(func() { m.checkOwn(p) })
		return
	}
	c := m.contact(cmp.Or(p.ID, transport.Placeholder(p.Addrs[0])))
	if !c.awaited {
		c.named = nil
	}
	c.named, c.nameless, c.awaited = slices.Concat(c.named, p.Addrs), p.ID == "", m.links[p.ID] == nil
	c.next, c.failures = time.Now(), 0
}

// barredBy returns the peer whose allow list keeps p out, or "". Besides its own list,
// a peer heeds removals from those of the peers that its user named. Or a site that the
// hub has put out would stay in by its links to the other sites. It needs m.mu.
func (m *Manager) barredBy(p peer.ID) peer.ID {
	if !m.cfg.Policy.Allows(p) {
		return m.self
	}
	if c := m.contacts[p]; c != nil && c.named != nil {
		return ""
	}
	return m.barred[p]
}

// updateContacts notes what the members announce, and forgets the peers longest gone. It
// needs m.mu.
func (m *Manager) updateContacts(members []link.Member, now time.Time) {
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
		c.since, c.removed = now, p.Removed
		addrs := p.Addrs
		if p.Machine != m.machine && p.Machine != 0 && m.machine != 0 {
			// Here, its loopback addresses would lead to whatever else has those ports.
			addrs = slices.DeleteFunc(slices.Clone(addrs), manet.IsIPLoopback)
		}
		if !slices.EqualFunc(c.announced, addrs, multiaddr.Multiaddr.Equal) {
			c.announced = addrs
			signal(m.save)
		}
	}
	var idle []peer.ID
	clear(m.barred)
	for id, c := range m.contacts {
		if c.named != nil {
			for _, p := range c.removed {
				m.barred[peer.ID(p)] = id
			}
		}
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

// saveLoop writes the known peers, and the entries that neighbors have sent, whenever they change.
func (m *Manager) saveLoop() {
	if m.cfg.Dir.Path == "" {
		return
	}
	saved := m.cfg.Dir.Peers
	var again <-chan time.Time
	for stopping := false; !stopping; {
		select {
		case <-m.save:
		case <-again:
		case <-m.ctx.Done():
			stopping = true
		}
		if err := m.cfg.Policy.Ledger.Flush(); err != nil {
			m.noisy.Warn().Err(err).Msg("cannot save who has been invited and revoked; trying again")
			again = time.After(savePause)
		}
		known := m.known()
		if reflect.DeepEqual(known, saved) {
			continue
		}
		if err := m.cfg.Dir.SetPeers(known); err != nil {
			m.noisy.Warn().Err(err).Msg("cannot save the known peers, so a restart will need `bootstrap`")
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
