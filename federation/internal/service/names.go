package service

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// NamesKey is that of a job's sites among the node's lists of names.
func NamesKey(job string) string { return statePrefix + job }

// listSites names the sites of a stored job that this peer has trained in. The list of
// one that it only keeps for others is not its user's, so it names nobody.
func (s *Service) listSites(st *store.Store, found store.Contents) {
	head := found.History.Head()
	if head == nil || found.Saved.Term == 0 {
		return
	}
	sites := map[string]peer.ID{}
	for id, name := range st.Spec(head.Spec).SiteNames() {
		sites[name] = id
	}
	_ = s.node.ListNames(NamesKey(found.Job), sites) // without them, IDs are shown
}
