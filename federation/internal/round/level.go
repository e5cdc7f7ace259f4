package round

import "github.com/libp2p/go-libp2p/core/peer"

// Level says what a peer can do. Each level includes all below it.
//
// Peers skip the fields that they do not know, so one that is too old for a job would
// not notice. It is kept out by the others: no plan names it, not even as a carrier.
type Level uint8

// The levels.
const (
	// Basic is that of the first release, which announces none.
	Basic Level = iota
	// Keeping peers keep a job's last model for the trainers that missed it.
	Keeping
	// Secure peers take part in secure jobs, and in those that list their sites.
	Secure
	// Shaping peers follow plans that have a shape, and pass a starting model on while it arrives.
	Shaping

	// Latest is this release's.
	Latest = Shaping
)

func (m *Machine) outdated(p peer.ID) bool {
	return m.method.Needs > Basic && m.levels[p] < m.method.Needs
}

// toUpgrade lists the outdated members that keep a trainer out of g: the trainer
// itself, or those on the shortest way to it.
func (m *Machine) toUpgrade(g graph) (peers Peers) {
	if m.method.Needs == Basic {
		return nil
	}
	for _, s := range m.peers {
		if s.Role != Trainer || s == &m.me || !m.live(s.Peer) || g.has(s.Peer) && g.has(m.me.Peer) {
			continue
		}
		path := Path(m.links, m.me.Peer, []peer.ID{s.Peer}, func(_, q peer.ID) bool { return q != s.Peer && m.outdated(q) })
		if path == nil {
			path = Path(m.links, m.me.Peer, []peer.ID{s.Peer}, func(_, _ peer.ID) bool { return false })
		}
		for _, p := range path {
			if m.outdated(p) {
				peers = peers.with(p)
			}
		}
	}
	return peers
}
