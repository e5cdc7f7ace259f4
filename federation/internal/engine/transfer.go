package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
)

// progress counts bytes for work in the background. total is those of the model.
type progress struct{ fetched, stored, total atomic.Int64 }

func (p *progress) addFetched(n int) { p.fetched.Add(int64(n)) }
func (p *progress) addStored(n int)  { p.stored.Add(int64(n)) }

// extent says how much of the model has arrived, out of how much.
func (p *progress) extent() (moved, total int64) {
	return min(p.fetched.Load(), p.total.Load()), p.total.Load()
}

// transfer runs one of the machine's tasks: a sum, a fetch or an opening.
type transfer struct {
	progress
	task *round.Task
	// head and trainer are those at its start. trainer is nil on a peer that is none.
	head    *round.Manifest
	trainer *Trainer
	// lease holds head, and whatever the transfer stores.
	lease  *store.Lease
	ctx    context.Context
	cancel context.CancelFunc
	// sum is set once one has started, and sent and received count what any before it moved.
	sum            Sum
	sent, received int64
	// abort ends a transfer that is cancelled while no work runs for it.
	abort func()
	// reads is the call whose update the sum reads, for as long as it does.
	reads *Call
	cost  *Cost
	began time.Duration // of the round's first attempt
}

// fresh is a round that this peer has just made, with its data if that was in memory.
type fresh struct {
	id round.Hash
	heap.Block
}

func (t *transfer) traffic() (sent, received int64) {
	if t.sum != nil {
		return t.sent + t.sum.Counters().Sent.Load(), t.received + t.sum.Counters().Received.Load()
	}
	return 0, t.fetched.Load()
}

// moved grows with any progress.
func (t *transfer) moved() int64 {
	sent, received := t.traffic()
	return sent + received + t.stored.Load()
}

func (t *transfer) waits() []round.Wait {
	if t.sum == nil {
		return nil
	}
	return t.sum.Waits()
}

func (t *transfer) extent() (moved, total int64) {
	if t.sum != nil {
		return min(t.sum.Counters().Finished.Load(), t.total.Load()), t.total.Load()
	}
	return t.progress.extent()
}

func (e *Engine) startTransfer(task *round.Task) {
	head := e.machine.Head()
	t := &transfer{task: task, head: head, trainer: e.trainer, lease: e.Store.HoldRound(head), cost: &Cost{}}
	t.ctx, t.cancel = context.WithCancel(e.ctx)
	e.transfers = append(e.transfers, t)
	plan := task.Plan
	if plan != nil && !plan.Base.IsZero() {
		t.cost, t.began = e.ledger.attempt(plan.Base, e.Host.Now())
	}
	if t.cost.Attempts == 1 {
		e.Host.RoundStarted(plan.Base.Round+1, plan.Ballot.Proposer)
	}
	if plan != nil && plan.Ballot.Attempt > 2 {
		e.Log.Debug().Uint32("attempt", plan.Ballot.Attempt).Stringer("proposer", plan.Ballot.Proposer).Msg("the round is planned again")
	}
	switch {
	case task.Opens != nil:
		e.startOpening(t)
	case plan == nil || !plan.Adopt.IsZero():
		e.fetchRound(t)
	default:
		e.startSum(t)
	}
}

func (e *Engine) cancelTransfers(which func(*transfer) bool) {
	for _, t := range slices.Clone(e.transfers) {
		if which(t) && t.ctx.Err() == nil {
			if t.cancel(); t.sum != nil {
				t.sum.Cancel()
			} else if t.abort != nil {
				t.abort()
			}
		}
	}
}

// endTransfer tells the machine how a task has ended. The head of result is the round
// that is stored now or, with a misfit, that of the other job. made is set if this peer
// has made that round.
func (e *Engine) endTransfer(t *transfer, result round.History, made *fresh, err error) {
	cancelled := t.ctx.Err() != nil
	t.cancel()
	e.transfers = slices.DeleteFunc(e.transfers, func(other *transfer) bool { return other == t })
	e.disk.unnamed = append(e.disk.unnamed, t.lease)

	sent, received := t.traffic()
	if t.cost.Sent, t.cost.Received = t.cost.Sent+sent, t.cost.Received+received; err == nil && t.cost.Attempts > 0 {
		e.ledger.finish(t.cost, e.Host.Now()-t.began)
	}
	if t.trainer.offer() != nil {
		c := t.trainer.call
		c.result.Sent, c.result.Received = c.result.Sent+sent, c.result.Received+received
		if made != nil && !t.task.Over() {
			c.fresh = *made
		}
	}

	_, unstorable := errors.AsType[store.WriteError](err)
	_, unable := errors.AsType[unfit](err)
	mismatch, mismatched := errors.AsType[misfit](err)
	switch {
	case err == nil:
		e.machine.Done(t.task, result)
		return
	case cancelled:
	case t.task.KeepFor != nil && (unstorable || unable):
		e.Log.Warn().Msg("the job's last model is not kept for the trainers that missed it: " + err.Error())
		e.keepsNothing = true
	case unstorable || unable:
		e.halt(err)
	case mismatched && t.head != nil:
		// This peer has trained in the job, so it is the other one that is wrong.
		e.Log.Warn().Msg("ignoring another job of this name, which its peers should forget: " + err.Error())
		e.machine.Shun(result.Head().JobID)
	case mismatched:
		e.refuse(t.trainer, mismatch)
	default:
		e.Log.Debug().Err(err).Msg("a transfer failed")
	}
	e.machine.Failed(t.task, "")
}
