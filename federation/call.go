package federation

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/receipt"
)

// pendingCall is a call that a job's owner is working on.
type pendingCall struct {
	*engine.Call
	answers chan answer
	// barriers holds the change of the roster that waits for the user's barrier. The
	// engine asks for one at a time.
	barriers chan Change
	// confirmation is nil unless the caller passes the result on, and may fail to.
	confirmation *receipt.Receipt
}

type answer struct {
	result *engine.Result
	err    error
}

func newCall(ctx context.Context, self peer.ID, c *engine.Call) *pendingCall {
	p := &pendingCall{c, make(chan answer, 1), make(chan Change, 1), receipt.Asked(ctx)}
	c.Receipt, c.Loan = p.confirmation != nil, heap.Borrowed(ctx)
	c.WantsFile = c.Receipt && p.confirmation.WantsFile
	c.Done = func(r *engine.Result, err error) { p.answers <- answer{r, err} }
	c.Barrier = func(from *round.Manifest, next []peer.ID) {
		p.barriers <- change(rosterOf(from, self), next)
	}
	return p
}

func (p *pendingCall) begin(e *engine.Engine) { e.Begin(p.Call) }

// wait returns the answer, which a call gives even when it is cut short: only then has
// the engine let go of the caller's memory. The user's barrier runs here, in the
// caller's goroutine.
func (p *pendingCall) wait(ctx context.Context, owner *service.Owner, cfg Config) (*engine.Result, error) {
	var a *answer
	cutShort := func(cause error) {
		owner.Do(func(e *engine.Engine) { e.Cancel(p.Call, cause) })
		a = new(<-p.answers)
	}
	defer func() {
		if a == nil { // the barrier has panicked
			cutShort(context.Canceled)
		}
	}()
	for a == nil {
		select {
		case got := <-p.answers:
			a = &got
		case <-ctx.Done():
			cutShort(context.Cause(ctx))
		case c := <-p.barriers:
			next := slices.Clone(c.Roster)
			if err := cfg.BeforeScale(ctx, c); err != nil {
				cutShort(fmt.Errorf("the barrier before scaling: %w", err))
			} else {
				owner.Do(func(e *engine.Engine) { e.Cleared(p.Call, next) })
			}
		}
	}
	if a.err != nil {
		return nil, a.err
	}
	// The engine remembers its result until that is confirmed, and need not keep the model.
	result := *a.result
	if a.result.Model = nil; p.confirmation != nil {
		p.confirmation.File = result.File
		p.confirmation.OnConfirm(func() { owner.Do(func(e *engine.Engine) { e.Confirm(a.result) }) })
	}
	return &result, nil
}

// rosterOf adds this peer to a roster that does not name it yet, so that a
// newcomer has the rank that the next round will give it.
func rosterOf(m *round.Manifest, self peer.ID) []peer.ID {
	var roster []peer.ID
	if m != nil {
		roster = m.Trainers()
	}
	if i, ok := slices.BinarySearch(roster, self); !ok {
		return slices.Insert(roster, i, self)
	}
	return roster
}

func change(before, after []peer.ID) Change {
	without := func(all, some []peer.ID) []peer.ID {
		return slices.DeleteFunc(append([]peer.ID{}, all...), func(p peer.ID) bool { return slices.Contains(some, p) })
	}
	return Change{Roster: slices.Clone(after), Joined: without(after, before), Left: without(before, after)}
}

func (c Config) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("job %q %w after %v", c.Name, ErrTimeout, c.Timeout))
}
