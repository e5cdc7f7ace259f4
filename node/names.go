package node

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/names"
)

// nameKey is where a peer's announcement says what it calls itself.
const nameKey = "p2pnode/name"

// Names says how to show people each peer that has a name, also one that has left. A
// name that is in no list of [Node.ListNames] is only what its peer calls itself. It is
// marked if there is such a list, or if another peer has it too. Callers share the
// result, and must not change it.
func (n *Node) Names() map[peer.ID]string {
	n.Members()
	return n.names.Shown()
}

// ListNames gives peers names that no other peer can take, in place of the list that
// had this key. If the list has this peer, that is what it calls itself from now on.
func (n *Node) ListNames(key string, list map[string]peer.ID) error {
	listed := make(map[peer.ID]string, len(list))
	for name, id := range list {
		if err := names.Check(name); err != nil {
			return invalid{err}
		} else if _, twice := listed[id]; twice {
			return invalid{fmt.Errorf("the peer %q is listed under two names; keep one", id)}
		}
		listed[id] = name
	}
	n.names.List(key, listed)
	if own, ok := listed[n.ID()]; ok {
		return n.router.SetState(nameKey, []byte(own))
	}
	return nil
}

// hearNames takes an invited site by the name that Revoke knows it by, whatever it calls itself.
func (n *Node) hearNames(members []Member) {
	ledger := n.ledger.View()
	n.names.Hear(func(yield func(peer.ID, []byte) bool) {
		for _, m := range members {
			name := m.State[nameKey]
			if site, invited := ledger.Site(m.ID); invited {
				name = []byte(site.Name)
			}
			if !yield(m.ID, name) {
				return
			}
		}
	})
}
