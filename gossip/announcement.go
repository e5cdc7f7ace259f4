package gossip

import (
	"bytes"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const maxAddrs = 16

// announcement is a wire.Announcement made ready for use. A peer holds one for
// every member, so it keeps little, and shares what it can with the others.
type announcement struct {
	signed *wire.Signed
	id     peer.ID

	Epoch, Version, Instance, Links, Settled, Machine uint64
	Static, Leaving                                   bool

	Role     string
	Commands []string
	State    map[string][]byte
	Removed  [][]byte

	neighbors []peer.ID             // in order
	instances []uint64              // of each neighbor
	addrs     []multiaddr.Multiaddr // each ends in /p2p/ID
	rawAddrs  [][]byte              // that addrs was made from
}

// parse needs the router's lock.
func (r *Router) parse(a *wire.Announcement, signed *wire.Signed) announcement {
	p := announcement{
		signed: signed, id: r.known(a.Peer), Epoch: a.Epoch, Version: a.Version, Instance: a.Instance,
		Links: a.Links, Settled: a.Settled, Machine: a.Machine, Static: a.Static, Leaving: a.Leaving,
		Role: a.Role, Commands: a.Commands, State: a.State, Removed: a.Removed,
		rawAddrs: slices.Clone(a.Addrs[:min(len(a.Addrs), maxAddrs)]),
	}
	if slices.Equal(p.Commands, r.own.Commands) {
		p.Commands = r.own.Commands
	}
	slices.SortFunc(a.Neighbors, func(x, y *wire.Announcement_Neighbor) int { return bytes.Compare(x.Peer, y.Peer) })
	neighbors := slices.CompactFunc(a.Neighbors, func(x, y *wire.Announcement_Neighbor) bool { return bytes.Equal(x.Peer, y.Peer) })
	p.neighbors, p.instances = make([]peer.ID, len(neighbors)), make([]uint64, len(neighbors))
	for i, n := range neighbors {
		p.neighbors[i], p.instances[i] = r.known(n.Peer), n.Instance
	}
	if old := r.records[p.id]; old != nil && slices.EqualFunc(old.rawAddrs, p.rawAddrs, bytes.Equal) {
		p.addrs = old.addrs
	} else {
		p.addrs = parseAddrs(p.id, p.rawAddrs)
	}
	return p
}

// known returns an ID in the memory of the table's own copy, if there is one.
func (r *Router) known(id []byte) peer.ID {
	if rec := r.records[peer.ID(id)]; rec != nil {
		return rec.id
	}
	return peer.ID(id)
}

func parseAddrs(id peer.ID, raw [][]byte) []multiaddr.Multiaddr {
	info := peer.AddrInfo{ID: id}
	for _, b := range raw {
		// An address of a kind that only later releases know is skipped.
		if addr, err := multiaddr.NewMultiaddrBytes(b); err == nil && wire.Text(addr.String()) == addr.String() {
			info.Addrs = append(info.Addrs, addr)
		}
	}
	if len(info.Addrs) == 0 {
		return nil
	}
	addrs, _ := peer.AddrInfoToP2pAddrs(&info)
	return addrs
}

// lists reports whether a announces a link to this instance of p.
func (a *announcement) lists(p peer.ID, instance uint64) bool {
	i, ok := slices.BinarySearch(a.neighbors, p)
	return ok && a.instances[i] == instance
}

func (a *announcement) before(epoch, version uint64) bool {
	return a.Epoch < epoch || a.Epoch == epoch && a.Version < version
}
