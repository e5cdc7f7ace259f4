package federation

import (
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/node"
)

// Cost is what one round's sum cost one peer.
type Cost struct {
	Round int `json:"round"`
	// Sent and Received count bytes of weights, over all attempts.
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
	// Elapsed runs from the first plan to the stored result.
	Elapsed  time.Duration `json:"elapsed_ns"`
	Attempts int           `json:"attempts"`
}

// Costs lists, oldest first, the last 1,000 rounds of a job in whose sum the node
// has taken part since it started, as a trainer or by carrying for others.
func Costs(n *node.Node, job string) (costs []Cost) {
	s, err := service.Of(n)
	if err != nil {
		return nil
	}
	if o := s.Find(job); o != nil {
		o.Ask(func(e *engine.Engine) {
			for _, c := range e.Costs() {
				costs = append(costs, Cost(c))
			}
		})
	}
	return costs
}
