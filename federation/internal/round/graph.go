package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// graph is a connected set of peers, each with its neighbors in the set.
type graph map[peer.ID][]peer.ID

func (g graph) has(p peer.ID) bool {
	_, ok := g[p]
	return ok
}

// component returns the connected part of links that holds the most of want,
// once the peers and links for which skip holds are taken out.
func component(links graph, want []*Status, skip func(culprit) bool) graph {
	var best graph
	most := 0
	seen := map[peer.ID]bool{}
	for _, s := range want {
		if seen[s.Peer] || skip(culprit{a: s.Peer}) {
			continue
		}
		g := graph{}
		seen[s.Peer] = true
		for queue := []peer.ID{s.Peer}; len(queue) > 0; queue = queue[1:] {
			p := queue[0]
			g[p] = make([]peer.ID, 0, len(links[p]))
			for _, q := range links[p] {
				if skip(culprit{a: q}) || skip(link(p, q)) {
					continue
				}
				g[p] = append(g[p], q)
				if !seen[q] {
					seen[q], queue = true, append(queue, q)
				}
			}
		}
		if n := g.count(want); n > most {
			best, most = g, n
		}
	}
	return best
}

func (g graph) count(statuses []*Status) int {
	n := 0
	for _, s := range statuses {
		if g.has(s.Peer) {
			n++
		}
	}
	return n
}

// usable leaves out the peers that are too old for the job, and the culprits that are
// barred unless no quorum would remain.
func (m *Machine) usable(trainers []*Status) graph {
	outdated := func(c culprit) bool { return c.b == "" && m.outdated(c.a) }
	if len(m.suspects) > 0 {
		g := component(m.links, trainers, func(c culprit) bool { return outdated(c) || m.suspects.barred(c, m.now) })
		if m.forecast(filter(trainers, func(s *Status) bool { return g.has(s.Peer) })).Reached() {
			return g
		}
	}
	if m.method.Needs == Basic && m.connected() {
		return m.links
	}
	return component(m.links, trainers, outdated)
}

// connected reports whether all members are joined by peers that serve federation.
func (m *Machine) connected() bool {
	if m.reach == 0 {
		m.reach = len(component(m.links, []*Status{&m.me}, func(culprit) bool { return false }))
	}
	return m.reach == len(m.links)
}

// route narrows the roll's graph to the soundest part that joins the receivers.
func (m *Machine) route(f roll, receivers []*Status) graph {
	receives := make(map[peer.ID]bool, len(receivers))
	for _, s := range receivers {
		receives[s.Peer] = true
	}
	// A trainer that does not receive is slow or silent, and one that has left is
	// about to exit. Neither should carry where others can.
	doubtful := func(c culprit) bool {
		if c.b == "" && receives[c.a] {
			return false
		}
		s := m.statuses[c.a]
		return m.suspects.avoided(c, m.now) || c.b == "" && s != nil && s.Role != Holder
	}
	if g := component(f.graph, receivers, doubtful); g.count(receivers) == len(receivers) {
		return g
	}
	return f.graph
}

// enlist makes the receivers the plan's only peers.
func (p *Plan) enlist(receivers []*Status) {
	p.Peers, p.Receives = idsOf(receivers), slices.Repeat([]bool{true}, len(receivers))
}

// lay writes g into the plan, less the peers that no tree would use.
func (p *Plan) lay(g graph, receivers []*Status, survey func(*Plan) *tree.Shape) {
	p.index(g, receivers)
	p.Shape = survey(p)
	used := map[peer.ID]bool{}
	for _, t := range p.Trees() {
		for i, parent := range t.Parent {
			used[p.Peers[i]] = used[p.Peers[i]] || parent != tree.Unused
		}
	}
	p.index(component(g, receivers, func(c culprit) bool { return c.b == "" && !used[c.a] }), receivers)
	if len(p.Peers) < len(g) {
		p.Shape = survey(p)
	}
	if p.Shape != nil {
		p.Needs = max(p.Needs, Shaping)
	}
}

func (p *Plan) index(g graph, receivers []*Status) {
	p.Peers = sortedKeys(g)
	p.Receives, p.Links = make([]bool, len(g)), make([][]int, len(g))
	for _, s := range receivers {
		i, _ := p.Index(s.Peer)
		p.Receives[i] = true
	}
	for a, id := range p.Peers {
		for _, q := range g[id] {
			if b, _ := p.Index(q); b > a {
				p.Links[a] = append(p.Links[a], b)
			}
		}
	}
}

// Trees returns the trees along which a plan's sum flows.
func (p *Plan) Trees() []tree.Tree { return p.Shape.Build(p.adjacency(), p.Receives, p.Size()) }

func (p *Plan) adjacency() [][]int {
	links := make([][]int, len(p.Peers))
	for a, higher := range p.Links {
		for _, b := range higher {
			links[a], links[b] = append(links[a], b), append(links[b], a)
		}
	}
	return links
}

// Path returns a shortest way from one peer to the nearest of the holders, less
// its start, or nil. It takes no link for which avoid holds.
func Path(links map[peer.ID][]peer.ID, from peer.ID, holders []peer.ID, avoid func(p, q peer.ID) bool) []peer.ID {
	previous := map[peer.ID]peer.ID{from: from}
	for queue := []peer.ID{from}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if p != from && slices.Contains(holders, p) {
			var path []peer.ID
			for ; p != from; p = previous[p] {
				path = append(path, p)
			}
			slices.Reverse(path)
			return path
		}
		// Peers start at different neighbors, so that they do not all ask one holder.
		start, _ := slices.BinarySearch(links[p], from)
		for _, q := range slices.Concat(links[p][start:], links[p][:start]) {
			if _, seen := previous[q]; !seen && !avoid(p, q) {
				previous[q], queue = p, append(queue, q)
			}
		}
	}
	return nil
}
