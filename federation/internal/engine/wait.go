package engine

import (
	"slices"
	"time"
)

// waiter is work of the owner's that waits for a condition.
type waiter struct {
	ready    func() bool
	deadline time.Duration
	then     func()
}

// await runs then at the first step with nothing to save at which ready holds, or
// else after limit.
func (e *Engine) await(limit time.Duration, ready func() bool, then func()) {
	e.waiters = append(e.waiters, &waiter{ready, e.Host.Now() + limit, then})
}

func always() bool { return true }

// wake lets go on whatever can, and reports whether anything did. saved says that the
// machine's state is on disk. If it is not, a wait can end only by giving up.
func (e *Engine) wake(saved bool) (woke bool) {
	for _, c := range slices.Clone(e.calls) {
		woke = c.wake(saved) || woke
	}
	if woke {
		return true // the machine may have changed, and not be saved any more
	}
	for i, w := range e.waiters {
		if e.ctx.Err() != nil || e.Host.Now() >= w.deadline || saved && w.ready() {
			e.waiters = slices.Delete(e.waiters, i, i+1)
			w.then()
			return true
		}
	}
	return false
}
