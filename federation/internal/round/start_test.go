package round

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestARoundWaitsAWhileForASeatThatItHasNotHeardFrom(t *testing.T) {
	const c = peer.ID("\x00\x01c")
	head := Manifest{Version: manifestVersion, Job: "j", Spec: Hash{1}, Roster: []Seat{{Peer: a, Term: 1}, {Peer: b, Term: 1}, {Peer: c, Term: 1}}}.Seal(Hash{2})
	timing, policy := Timing{time.Second, 10 * time.Second}, Policy{Peers: 3, Wait: time.Hour}
	m := New(a, "j", timing, 1, Record{Saved: Saved{Term: 1}, History: History{head}})
	m.SetMembers(Members{Links: map[peer.ID][]peer.ID{a: {b}, b: {a, c}, c: {b}}})
	m.Join(policy, Founder{}, Method{})
	m.Offer(Offer{ID: 1, Samples: 1})
	m.Announced(&Status{Peer: b, Epoch: 1, Role: Trainer, Term: 1, Head: head.Ref(), Policy: policy, Offer: &Offer{ID: 2, Samples: 1}})
	var ready []bool
	for _, m.now = range []time.Duration{0, timing.Stall - 1, timing.Stall} {
		ready = append(ready, m.callRoll().ready)
	}
	if !slices.Equal(ready, []bool{false, false, true}) {
		t.Fatalf("at first, just before a stall and after one, the round was ready: %v", ready)
	}
}
