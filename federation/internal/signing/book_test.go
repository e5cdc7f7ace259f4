package signing

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/tunnel"
)

func anyone(peer.ID) bool { return true }

// books returns those of some peers that have all contributed to one round.
func books(n int) (all []*book) {
	m := round.Manifest{Round: 1}
	for range n {
		key, _, _ := crypto.GenerateEd25519Key(nil)
		id, _ := peer.IDFromPrivateKey(key)
		all, m.Contributors = append(all, &book{self: id, identity: tunnel.NewIdentity(key)}), append(m.Contributors, round.Contributor{Peer: id})
	}
	slices.SortFunc(m.Contributors, func(a, b round.Contributor) int { return cmp.Compare(a.Peer, b.Peer) })
	for _, b := range all {
		b.follow(round.History{m.Seal(round.Hash{1})}, time.Now())
	}
	return all
}

func TestNobodyCanSignForAnother(t *testing.T) {
	all := books(3)
	a, b, c := all[0], all[1], all[2]
	ofC := c.gives(a.wants(anyone))
	forged := []given{{ofC[0].ID, ofC[0].Place, b.identity.Sign(ofManifest, ofC[0].ID[:])}}
	forOtherUse := []given{{ofC[0].ID, ofC[0].Place, c.identity.Sign(ofFile, ofC[0].ID[:])}}
	outOfRange := []given{{ofC[0].ID, -1, ofC[0].Signature}, {ofC[0].ID, 3, ofC[0].Signature}}
	if n := a.take(b.self, forged) + a.take(b.self, forOtherUse) + a.take(c.self, outOfRange); n != 0 {
		t.Fatalf("%d false signatures were taken", n)
	}
	if b.take(c.self, ofC) != 1 || a.take(b.self, b.gives(a.wants(anyone))) != 2 || len(a.wants(anyone)) > 0 {
		t.Error("a true signature was not passed on")
	}
}
