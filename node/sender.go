package node

import (
	"context"
	"time"
)

// A handler that sends with a context of its own looks like any other caller, and
// must not deadlock all the same. So a send without a handler's context is judged by
// what the pools run when it begins:
//
//   - With no handler running, it is nobody's.
//   - With the user pool not full and the nested pool idle, it may use the user lane
//     whoever's it is. One worker is then left that does not wait on that lane, so
//     the pool drains. Only the turns of calls may all be held by its own callers.
//   - Otherwise the pools are crowded, and a call takes the nested lane at once,
//     since it cannot change lanes once it is sent.
//
// A wait that could be part of a deadlock lasts for doubtWait. If a handler from
// before the send still runs then, the send is taken for that handler's. When this
// is wrong, it has used the handlers' window or pool, which have bounds too.
const doubtWait = 50 * time.Millisecond

// sender is one send's standing with the pools.
type sender struct {
	// nested says that it is taken for a handler's.
	nested bool
	// lender is the pool that it must lend a worker while it waits, if any.
	lender *pool
	lent   bool

	// These are set while it is in doubt.
	pools   *pools
	began   time.Time
	crowded bool
}

// newSender's caller must call done.
func (n *Node) newSender(ctx context.Context) *sender {
	if p, ok := ctx.Value(poolKey{}).(*pool); ok {
		return &sender{nested: true, lender: p.lender()}
	}
	user, nested := n.pools.user.busy(), n.pools.nested.busy()
	if user+nested == 0 {
		return &sender{}
	}
	return &sender{pools: &n.pools, began: time.Now(), crowded: user >= n.pools.user.workers || nested > 0}
}

// doubtAboutTurn fires when a wait for a call's turn should be judged, or never.
func (s *sender) doubtAboutTurn() <-chan time.Time {
	if s.pools == nil {
		return nil
	}
	return time.After(doubtWait - time.Since(s.began))
}

// doubt is doubtAboutTurn for a wait on other peers.
func (s *sender) doubt() <-chan time.Time {
	if !s.crowded {
		return nil
	}
	return s.doubtAboutTurn()
}

// judge ends the doubt.
func (s *sender) judge() {
	if s.pools.nested.runsSince(s.began) {
		s.lender = &s.pools.nested
	}
	s.nested = s.lender != nil || s.pools.user.runsSince(s.began)
	s.pools = nil
}

// lend must come before each wait on other peers.
func (s *sender) lend() error {
	if s.lender == nil || s.lent {
		return nil
	}
	err := s.lender.lend()
	s.lent = err == nil
	return err
}

func (s *sender) done() {
	if s.lent {
		s.lender.reclaim()
	}
}
