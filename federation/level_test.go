package federation

import (
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// No setting needs a level yet, so the test gives the engine such a spec itself.
func TestACarrierThatIsTooOldIsNamedAndPlannedAround(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Line(3), func(i int, _ *node.Config, env *environment) {
		if i == 1 {
			env.Level = round.Basic
		}
	})
	old, trainers := peers[1], []*testPeer{peers[0], peers[2]}
	var mode spec.Mode
	mode.Require(round.Latest)
	var joins []func() (*engine.Result, error)
	for _, p := range trainers {
		sp, _ := spec.New(vector(0), nil, nil, mode)
		trainer := &engine.Trainer{Policy: round.Policy{Peers: 2}, Spec: sp, Trained: vector(0), Starts: true}
		call := newCall(t.Context(), p.ID(), &engine.Call{Kind: engine.Join, Trainer: trainer})
		s, _ := service.Of(p.Node)
		owner, _ := s.Do("j", call.begin)
		joins = append(joins, background(func() (*engine.Result, error) { return call.wait(nettest.Context(t), owner, Config{}) }))
	}
	for _, p := range trainers {
		p.awaitStatus(t, Waiting, "upgrade "+old.ID().String())
	}
	nettest.Connect(t, peers[0].Node, peers[2].Node)
	for _, wait := range joins {
		if _, err := wait(); err != nil {
			t.Fatal(err)
		}
	}
	// To a trainer, the level is a setting that it lacks.
	nettest.Eventually(t, "it knows that the job has started", func() bool {
		return slices.ContainsFunc(Jobs(old.Node), func(s Status) bool { return len(s.Holders) == len(trainers) })
	})
	_, err := Join(nettest.Context(t), old.Node, Config{Name: "j"}, vector(0))
	wantText(t, err, `setting "level" is not set here`)
}
