package round

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Statuses and announcements travel apart, so either may come first, or be stale.
func TestARoundWaitsAWhileForASeatThatItHasNotHeardFrom(t *testing.T) {
	const c = peer.ID("\x00\x01c")
	head := Manifest{Version: manifestVersion, Job: "j", Spec: Hash{1}, Roster: []Seat{{Peer: a, Term: 1}, {Peer: b, Term: 1}, {Peer: c, Term: 1}}}.Seal(Hash{2})
	timing, policy := Timing{time.Second, 10 * time.Second}, Policy{Peers: 3, Wait: time.Hour}
	with := Members{Links: map[peer.ID][]peer.ID{a: {b}, b: {a, c}, c: {b}}}
	without := Members{Links: map[peer.ID][]peer.ID{a: {b}, b: {a}}}
	status := func(role Role) *Status {
		return &Status{Peer: c, Epoch: 1, Role: role, Term: 1, Head: head.Ref(), Policy: policy}
	}
	send := func(m *Machine, role Role) { m.Receive(c, Message{Job: "j", Status: status(role)}) }

	for name, test := range map[string]struct {
		resumed bool
		events  func(*Machine)
		waits   bool
	}{
		"a member with no status":           {true, func(m *Machine) { m.SetMembers(with) }, true},
		"a status before its member":        {true, func(m *Machine) { send(m, Trainer) }, true},
		"a stale announcement":              {true, func(m *Machine) { send(m, Trainer); m.SetMembers(with); m.Dropped(c) }, true},
		"no word of a seat of a new roster": {false, func(*Machine) {}, true},
		"no word since a restart":           {true, func(*Machine) {}, false},
		"one that has stopped training":     {false, func(m *Machine) { send(m, Holder) }, false},
		"one that has crashed":              {false, func(m *Machine) { m.Announced(status(Trainer)) }, false},
		"one that has come and gone":        {false, func(m *Machine) { m.SetMembers(with); send(m, Trainer); m.SetMembers(without) }, false},
		"one that has dropped the job":      {false, func(m *Machine) { m.SetMembers(with); m.Announced(status(Trainer)); m.Dropped(c) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			record := Record{Saved: Saved{Term: 1}, History: History{head}}
			m := New(a, "j", timing, 1, record)
			if !test.resumed {
				m = New(a, "j", timing, 1, Record{})
				m.Revert(record)
			}
			m.SetMembers(without)
			m.Join(policy, Founder{}, Method{})
			m.Offer(Offer{ID: 1, Samples: 1})
			m.Announced(&Status{Peer: b, Epoch: 1, Role: Trainer, Term: 1, Head: head.Ref(), Policy: policy, Offer: &Offer{ID: 2, Samples: 1}})
			test.events(m)
			var ready []bool
			for _, m.now = range []time.Duration{0, timing.Stall - 1, timing.Stall} {
				ready = append(ready, m.callRoll().ready)
			}
			if !slices.Equal(ready, []bool{!test.waits, !test.waits, true}) {
				t.Fatalf("at first, just before a stall and after one, the round was ready: %v", ready)
			}
		})
	}
}
