package dashboard

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
)

func TestAPeerStaysDepartedUntilItReturnsOrIsOld(t *testing.T) {
	j, now := newJournal(), time.Now()
	j.learnRoles([]node.Member{{ID: "a", Role: "site"}})
	j.note(node.Event{Kind: node.MemberFailed, Peer: "a"}, nil, now)
	j.note(node.Event{Kind: node.MemberLeft, Peer: "b"}, nil, now)
	j.note(node.Event{Kind: node.MemberJoined, Peer: "b"}, []node.Member{{ID: "b"}}, now)
	if entries, departed := j.read(now); len(entries) != 3 || len(departed) != 1 || departed[0].Peer != "a" || departed[0].role != "site" {
		t.Errorf("entries %v, departed %v", entries, departed)
	}
	if _, departed := j.read(now.Add(keepDeparted + time.Second)); len(departed) > 0 {
		t.Errorf("still there: %v", departed)
	}
}

func TestARoundIsTimedFromTheCommitJustBefore(t *testing.T) {
	j, start := newJournal(), time.Now()
	// Round 4 is skipped, and a fork then replaces round 6.
	for i, round := range []int{1, 2, 3, 5, 6, 7, 6} {
		j.note(node.Event{Kind: node.RoundCommitted, Name: "j", Round: round}, nil, start.Add(time.Duration(i)*time.Second))
	}
	want := map[int]time.Duration{2: time.Second, 3: time.Second, 6: 3 * time.Second}
	if got := j.durations("j"); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheJournalIsBounded(t *testing.T) {
	j, now := newJournal(), time.Now()
	for i := range 2 * maxRounds {
		id, at := peer.ID(fmt.Sprint(i)), now.Add(time.Duration(i))
		j.note(node.Event{Kind: node.MemberJoined, Peer: id}, []node.Member{{ID: id}}, at)
		j.note(node.Event{Kind: node.MemberFailed, Peer: id}, nil, at)
		j.note(node.Event{Kind: node.RoundCommitted, Name: "long", Round: i}, nil, at)
		j.note(node.Event{Kind: node.RoundCommitted, Name: string(id)}, nil, at)
	}
	got := [...]int{len(j.entries), len(j.departed), len(j.roles), len(j.commits), len(j.durations("long"))}
	if want := [...]int{maxEntries, maxDeparted, 0, maxJobs, maxRounds}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
