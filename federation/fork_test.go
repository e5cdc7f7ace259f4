package federation

import (
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

func TestAMajoritysRoundsOutlastALongerHistoryOfAMinority(t *testing.T) {
	t.Parallel()
	w := wired(t, 5, nettest.Full(5))
	call := func(p *testPeer, value float32) (Result, error) {
		cfg, samples := Config{Name: "j", Peers: 5}, int64(4000)
		if p == w.peers[4] {
			cfg.MinPeers, samples = 1, 1
		}
		return Average(nettest.Context(t), p.Node, cfg, nil, vector(value), samples)
	}
	rounds := func(peers []*testPeer, n int, value float32) []Result {
		results := make([]Result, len(peers))
		for range n {
			must(t, peers, func(i int, p *testPeer) (err error) {
				results[i], err = call(p, value)
				return err
			})
		}
		return results
	}
	rounds(w.peers, 1, 0)
	w.around((*nettest.Proxy).Cut, 4)
	rounds(w.peers[4:], 4, -1)
	want := rounds(w.peers[:4], 3, 1)[0]

	w.around((*nettest.Proxy).Restore, 4)
	nettest.Eventually(t, "all hold one model", func() bool { return Jobs(w.peers[0].Node)[0].Hash == Jobs(w.peers[4].Node)[0].Hash })
	if got := Jobs(w.peers[0].Node)[0]; got.Hash != want.Hash || got.Round != 4 {
		t.Fatalf("the majority is now at round %d, with another model than its own", got.Round)
	}
	w.peers[4].awaitLog(t, "history lost")
	for again := range 2 {
		for i, r := range rounds(w.peers, 1, 2) {
			if r.Round != 5+again || r.Forked != (i == 4 && again == 0) {
				t.Fatalf("peer %d got round %d, forked %v", i, r.Round, r.Forked)
			}
		}
	}
}
