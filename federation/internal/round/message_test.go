package round

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
)

const a, b = peer.ID("\x00\x01a"), peer.ID("\x00\x01b")

var start = Manifest{Version: manifestVersion, Job: "j", Spec: Hash{1}, Roster: []Seat{{Peer: a, Term: 1}, {Peer: b, Term: 1}}}.Seal(Hash{2})

func sumPlan() *Plan {
	draft := *start
	draft.Round, draft.Parent, draft.Contributors = 1, start.ID(), []Contributor{{a, 1, 5}, {b, 2, 5}}
	return &Plan{
		Base: start.Ref(), Ballot: Ballot{1, b, 1}, Draft: &draft,
		Peers: []peer.ID{a, b}, Receives: []bool{true, true}, Links: [][]int{{1}, nil}, Runs: []Run{{Kind: mean.F32, Size: 8}},
	}
}

var spoilers = map[string]func(*Plan){
	"unlinked":                  func(p *Plan) { p.Links[0] = nil },
	"a link out of range":       func(p *Plan) { p.Links[0][0] = 2 },
	"a contributor twice":       func(p *Plan) { p.Draft.Contributors[1].Peer = a },
	"samples past 64 bits":      func(p *Plan) { p.Draft.Contributors[1].Samples = 1<<63 - 1 },
	"half an element":           func(p *Plan) { p.Runs[0].Size = 6 },
	"an unknown kind":           func(p *Plan) { p.Runs[0].Kind = 99 },
	"a sum with no base":        func(p *Plan) { p.Base, p.Draft.Parent = Ref{}, Hash{} },
	"a carrier that must adopt": func(p *Plan) { p.Adopt, p.Receives[0] = Hash{3}, false },
}

func TestMalformedPlansAreRefused(t *testing.T) {
	if err := (&Message{Plan: sumPlan()}).Check(); err != nil {
		t.Fatal(err)
	}
	for name, spoil := range spoilers {
		p := sumPlan()
		if spoil(p); (&Message{Plan: p}).Check() == nil {
			t.Errorf("a plan passes with %s", name)
		}
	}
}

// Whatever passes Check must be safe to act on.
func FuzzMessage(f *testing.F) {
	f.Add(codec.Marshal(Message{Plan: sumPlan()}))
	f.Add(codec.Marshal(Message{Status: &Status{Peer: b, Role: Trainer, Term: 1, Head: start.Ref(), Offer: &Offer{ID: 2, Samples: 5}}}))
	f.Add(codec.Marshal(Message{Notice: &Notice{Base: start.ID(), Next: []peer.ID{a}}}))
	for _, spoil := range spoilers {
		p := sumPlan()
		spoil(p)
		f.Add(codec.Marshal(Message{Plan: p}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var msg Message
		if codec.Unmarshal(data, &msg) != nil || msg.Check() != nil {
			return
		}
		m := New(a, "j", Timing{time.Second, 10 * time.Second}, 1, Record{Saved: Saved{Term: 1}, History: History{start}})
		m.SetMembers(Members{Links: map[peer.ID][]peer.ID{a: {b}, b: {a}}})
		m.Join(Policy{Peers: 2, Wait: time.Second}, Founder{}, Method{Runs: sumPlan().Runs})
		m.Offer(Offer{ID: 1, Samples: 5})
		m.Receive(b, msg)
		for now := range 20 {
			for _, task := range m.Advance(time.Duration(now) * time.Second).Start {
				if p := task.Plan; p != nil && p.Adopt.IsZero() && len(p.Trees()) == 0 {
					t.Fatal("a sum has no tree")
				}
			}
			m.Outlook()
		}
	})
}

func TestAPlanMustWeighAnOfferAsItsTrainerDid(t *testing.T) {
	for samples, follows := range map[int64]bool{5: true, 4: false, 0: false} {
		m := New(a, "j", Timing{time.Second, 10 * time.Second}, 1, Record{Saved: Saved{Term: 1}, History: History{start}})
		m.Join(Policy{Peers: 2}, Founder{}, Method{})
		m.Offer(Offer{ID: 1, Samples: samples})
		p := sumPlan()
		m.Receive(p.Ballot.Proposer, Message{Plan: p})
		if started := len(m.Advance(0).Start) > 0; started != follows {
			t.Errorf("with an offer of %d samples, the sum started: %v", samples, started)
		}
	}
}
