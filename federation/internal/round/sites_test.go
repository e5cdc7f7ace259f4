package round

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestASiteTakesNoWordFromAnOutsider(t *testing.T) {
	head := Manifest{Version: manifestVersion, Job: "j", Spec: Hash{1}, Roster: []Seat{{Peer: "a", Term: 1}, {Peer: "b", Term: 1}, {Peer: "c", Term: 1}}}.Seal(Hash{2})
	ballot := Ballot{Attempt: 5, Proposer: "x"}
	for name, c := range map[string]struct {
		msg   Message
		taken func(*Machine, Actions) bool
	}{
		"a plan": {
			Message{Plan: &Plan{Base: head.Ref(), Ballot: ballot, Adopt: Hash{3}, Peers: []peer.ID{"a"}, Receives: []bool{true}}},
			func(_ *Machine, acts Actions) bool { return len(acts.Start) > 0 },
		},
		"a call for promises": {
			Message{Status: &Status{Peer: "x", Epoch: 1, Role: Trainer, Head: head.Ref(), Vote: Vote{Promised: ballot}}},
			func(m *Machine, _ Actions) bool { return m.me.Vote.Promised == ballot },
		},
		"a later round": {
			Message{Status: &Status{Peer: "x", Epoch: 1, Head: Ref{Round: 9, ID: Hash{4}}}},
			func(m *Machine, _ Actions) bool { return m.Behind() },
		},
		"a site's goodbye": {
			Message{Status: &Status{Peer: "b", Epoch: 1, Term: 1, Role: Left, Head: head.Ref()}},
			func(m *Machine, _ Actions) bool { return len(m.goodbyes()) > 0 },
		},
		"a notice": {
			Message{Notice: &Notice{Base: head.ID(), Void: []Contributor{{Peer: "a", Offer: 7}}}},
			func(_ *Machine, acts Actions) bool { return acts.Void },
		},
	} {
		for _, sites := range [][]peer.ID{nil, {"a", "b", "c"}} {
			m := New("a", "j", Timing{time.Second, time.Minute}, 1, Record{History: History{head}, Saved: Saved{Term: 1}})
			m.SetMembers(Members{Links: map[peer.ID][]peer.ID{"a": {"x"}, "x": {"a"}}})
			m.Join(Policy{}, Founder{}, Method{Sites: sites})
			m.Offer(Offer{ID: 7, Samples: 1})
			m.Receive("x", c.msg)
			if taken := c.taken(m, m.Advance(0)); taken != (sites == nil) {
				t.Errorf("with the sites %q, %s from x was taken: %v", sites, name, taken)
			}
		}
	}
}
