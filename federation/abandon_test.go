package federation

import (
	"errors"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

func TestATrainerThatAbandonsAJobKeepsItsSeat(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	cfg := Config{Name: "j"}
	join(t, peers, cfg, vector(0))
	step(t, peers)
	abandoned := peers[1].job
	abandoned.Abandon()
	if _, err := peers[1].average(nettest.Context(t)); !errors.Is(err, ErrClosed) {
		t.Fatalf("Average after Abandon gave %v", err)
	}
	if err := abandoned.Leave(); err != nil { // as a deferred Leave would, and too late for a goodbye
		t.Fatal(err)
	}
	waiting := background(func() (Result, error) { return peers[0].average(nettest.Context(t)) })
	peers[0].awaitStatus(t, Waiting, "a quorum: 1 of 2")

	join(t, peers[1:], cfg, vector(0))
	abandoned.Abandon() // must not touch the trainer that has taken its place
	if _, err := peers[1].average(nettest.Context(t)); err != nil {
		t.Fatal(err)
	}
	if r, err := waiting(); err != nil || r.Round != 2 || len(r.Contributors) != 2 {
		t.Fatalf("got %+v, %v", r, err)
	}
}
