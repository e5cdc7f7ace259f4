package federation

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestInventedJobsCrowdOutNeitherOtherMembersNorTheUser(t *testing.T) {
	p := startPeer(t, 0, node.Config{})
	s, _ := service.Of(p.Node)
	for member, want := range []int{engine.MaxJobs, engine.MaxJobs, engine.MaxJobs, engine.MaxJobs, engine.MaxJobs, 0} {
		taken := 0
		for i := range 2 * engine.MaxJobs {
			payload := codec.Marshal(round.Message{Job: fmt.Sprint(member, i), Notice: &round.Notice{}})
			if _, err := s.Receive(t.Context(), commands.Message{Source: peer.ID(fmt.Sprint(member)), Payload: payload}); err == nil {
				taken++
			}
		}
		if taken != want {
			t.Fatalf("member %d brought %d jobs, want %d", member, taken, want)
		}
	}
	if _, err := Average(nettest.Context(t), p.Node, Config{Name: "mine", Peers: 1}, nil, vector(1), 1); err != nil {
		t.Fatal(err)
	}
}

func TestOneNeighborCannotHoldEveryFetch(t *testing.T) {
	peers := network(t, 3, nettest.Full(3))
	join(t, peers[:1], Config{Name: "j", Peers: 1}, vector(7))
	s, _ := service.Of(peers[0].Node)
	sessions := func() int64 { n, _ := s.Serving(); return n }
	for range 200 {
		stream, err := peers[1].OpenStream(nettest.Context(t), peers[0].ID(), service.FetchStream)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = stream.Reset() })
		_, _ = stream.Write([]byte{0})
	}
	nettest.Eventually(t, "the idle fetches are held", func() bool { return sessions() >= service.MaxFetchesEach })
	nettest.Eventually(t, "the job is known", func() bool { j := Jobs(peers[2].Node); return len(j) > 0 && len(j[0].Holders) > 0 })
	if m, _, err := Model(nettest.Context(t), peers[2].Node, "j"); err != nil || floats(m)[0] != 7 || sessions() > service.MaxFetchesEach+1 {
		t.Fatalf("got %v, %v, with %d sessions", m, err, sessions())
	}
}
