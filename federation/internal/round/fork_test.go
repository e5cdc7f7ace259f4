package round

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func chain(rounds int) (h History) {
	for r := range rounds {
		h = append(h, Manifest{Version: 1, Job: "j", Round: r, Parent: h.Head().ID(), Spec: Hash{1}, Roster: []Seat{{Peer: a, Term: 1}, {Peer: b, Term: 1}}}.Seal(Hash{2}))
	}
	return h
}

func trainerWith(history History, anchor *Anchor) *Machine {
	m := New(a, "j", Timing{time.Second, 10 * time.Second}, 1, Record{History: history, Saved: Saved{Term: 1, Anchor: anchor}})
	m.SetMembers(Members{Links: map[peer.ID][]peer.ID{a: {b}, b: {a}}})
	m.Join(Policy{Peers: 2}, Founder{}, Method{})
	return m
}

func holding(m *Manifest) *Status {
	return &Status{Peer: b, Epoch: 1, Seq: uint64(m.Round), Role: Trainer, Term: 1, Head: m.Ref()}
}

func TestAPeerFarBehindCatchesUpThoughRoundsOutrunItsDownload(t *testing.T) {
	all := chain(MaxHistory + 100)
	m, last := trainerWith(all[:4], nil), len(all)-1
	m.Announced(holding(all[last-1]))
	task := m.Advance(0).Start[0]
	m.Announced(holding(all[last]))
	if m.Done(task, all[:last].Trim()); m.Head() != all[last-1] || m.Lost() {
		t.Fatalf("the head is round %d, and rounds were lost: %v", m.Head().Round, m.Lost())
	}
}

// One trainer of two goes on alone, and never hears that the other saw both votes for round 4.
func TestAPeerThatReturnsAfterAllKeptRoundsErasesNone(t *testing.T) {
	all := chain(MaxHistory + 100)
	l := lineage{History: all[:4:4]}
	for _, next := range all[4:] {
		l = l.extend(next, false)
	}
	m := trainerWith(l.History, l.anchor)
	m.Announced(holding(all[4]))
	if acts := m.Advance(0); len(acts.Start) > 0 || acts.Announce.Confirmed != all[4].Ref() {
		t.Fatalf("it fetches %d rounds, and says %+v", len(acts.Start), acts.Announce)
	}
}

func TestAFalseRoundNumberDoesNotMoveTheAnchor(t *testing.T) {
	all := chain(6)
	m, odd := trainerWith(all, &Anchor{Round: all[3].Ref()}), holding(all[3])
	odd.Head.Round = 1000
	m.Announced(odd)
	if s := m.Advance(0).Announce; s.Confirmed != all[3].Ref() || s.Check() != nil {
		t.Fatalf("it now says %+v", s)
	}
}
