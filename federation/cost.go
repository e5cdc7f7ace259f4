package federation

import (
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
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
func Costs(n *node.Node, job string) []Cost {
	s, err := serviceOf(n)
	if err != nil {
		return nil
	}
	e := s.find(job)
	if e == nil {
		return nil
	}
	e.lock.Lock()
	defer e.lock.Unlock()
	return slices.Clone(e.ledger.costs)
}

// ledger keeps the costs. The engine's lock guards it.
type ledger struct {
	costs           []Cost
	rounds, retries int64
	// open is the round that follows base, whose first plan came at began.
	open  *Cost
	base  round.Ref
	began time.Time
}

// attempt notes a plan, and returns the cost that its transfer adds to.
func (l *ledger) attempt(base round.Ref) *Cost {
	if base != l.base {
		l.open, l.base, l.began = &Cost{Round: base.Round + 1}, base, time.Now()
	} else {
		l.retries++
	}
	l.open.Attempts++
	return l.open
}

// finish records an attempt that succeeded. began is as attempt left it.
func (l *ledger) finish(c *Cost, began time.Time) {
	c.Elapsed = time.Since(began)
	if last := len(l.costs) - 1; last >= 0 && l.costs[last].Round == c.Round {
		l.costs[last] = *c
		return
	}
	l.rounds++
	l.costs = append(l.costs[max(0, len(l.costs)+1-store.MaxHistory):], *c)
}
