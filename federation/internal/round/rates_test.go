package round

import (
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func meshOf(n int) (Members, []peer.ID) {
	members, ids := Members{Links: graph{}, Levels: map[peer.ID]Level{}}, make([]peer.ID, n)
	for i := range ids {
		ids[i] = peer.ID(fmt.Sprintf("peer%03d", i))
	}
	for i, id := range ids {
		members.Links[id], members.Levels[id] = slices.Delete(slices.Clone(ids), i, i+1), Latest
	}
	return members, ids
}

func TestNoPlanHasAShapeThatOneOfItsPeersCannotFollow(t *testing.T) {
	for _, oldest := range []Level{Basic, Secure, Shaping} {
		members, ids := meshOf(4)
		members.Levels[ids[2]] = oldest
		m := New(ids[0], "j", Timing{}, 1, Record{})
		m.SetMembers(members)
		var receivers []*Status
		for _, id := range ids {
			s := &Status{Peer: id, Offer: &Offer{}}
			for _, other := range members.Links[id] {
				rate := Rate{Tag: TagOf(other), Busy: 30_000, Mean: 100}
				if id == ids[3] || other == ids[3] {
					rate.Busy = 300
				}
				s.Offer.Rates = append(s.Offer.Rates, rate)
			}
			m.put(s)
			receivers = append(receivers, s)
		}
		p := &Plan{Runs: []Run{{Size: 1 << 20}}}
		p.lay(members.Links, receivers, m.survey)
		if shaped := oldest == Shaping; (p.Shape != nil) != shaped || (p.Needs == Shaping) != shaped {
			t.Errorf("beside level %d the plan needs %d, and has the shape %+v", oldest, p.Needs, p.Shape)
		}
	}
}

func TestEverySourceLeadsToAHolder(t *testing.T) {
	for n, most := range map[int]int{2: 1, 16: 1, 100: 2} {
		members, ids := meshOf(n)
		members.Levels[ids[0]] = Secure
		p, takers := &Plan{Peers: ids, Holders: ids[n-1:]}, map[peer.ID]int{}
		for _, id := range ids[1 : n-1] {
			takers[p.Source(members, id)]++
			for steps := 0; id != ids[n-1]; steps++ {
				if id = p.Source(members, id); id == "" || id == ids[0] || steps > longestChain {
					t.Fatalf("of %d peers, one is led to %q in %d steps", n, id, steps)
				}
			}
		}
		for id, count := range takers {
			if count > most {
				t.Errorf("of %d peers, %d take from %q", n, count, id)
			}
		}
	}
}
