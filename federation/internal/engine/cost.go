package engine

import (
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// Cost has the fields of federation.Cost.
type Cost struct {
	Round          int
	Sent, Received int64
	Elapsed        time.Duration
	Attempts       int
}

// Costs lists, oldest first, the last rounds in whose sum this peer has taken part.
func (e *Engine) Costs() []Cost { return slices.Clone(e.ledger.costs) }

type ledger struct {
	costs           []Cost
	rounds, retries int64
	// open is the round that follows base, whose first plan came at began.
	open  *Cost
	base  round.Ref
	began time.Duration
}

// attempt notes a plan, and returns the cost that its transfer adds to.
func (l *ledger) attempt(base round.Ref, now time.Duration) (_ *Cost, began time.Duration) {
	if base != l.base {
		l.open, l.base, l.began = &Cost{Round: base.Round + 1}, base, now
	} else {
		l.retries++
	}
	l.open.Attempts++
	return l.open, l.began
}

// finish records an attempt that succeeded.
func (l *ledger) finish(c *Cost, elapsed time.Duration) {
	c.Elapsed = elapsed
	if last := len(l.costs) - 1; last >= 0 && l.costs[last].Round == c.Round {
		l.costs[last] = *c
		return
	}
	l.rounds++
	l.costs = append(l.costs[max(0, len(l.costs)+1-round.MaxHistory):], *c)
}
