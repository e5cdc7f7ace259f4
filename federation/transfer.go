package federation

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/node"
)

// transfer runs one of the machine's tasks: a sum or a fetch.
type transfer struct {
	cancel context.CancelFunc
	lease  *store.Lease
	sum    atomic.Pointer[treesum.Sum]
	// fetched and stored count bytes, and total those of the model.
	fetched, stored, total atomic.Int64
}

// fresh is the data of a round's model, kept from its sum until it is handed to
// the trainer so that it need not be read back.
type fresh struct {
	id   round.Hash
	data []byte
}

// advance notes progress on the disk.
func (t *transfer) advance(n int) { t.stored.Add(int64(n)) }

func (t *transfer) traffic() (sent, received int64) {
	if s := t.sum.Load(); s != nil {
		return s.Sent.Load(), s.Received.Load()
	}
	return 0, t.fetched.Load()
}

func (t *transfer) progress() (int64, []round.Wait) {
	sent, received := t.traffic()
	var waits []round.Wait
	if s := t.sum.Load(); s != nil {
		waits = s.Waits()
	}
	return sent + received + t.stored.Load(), waits
}

// extent says how much of the model has arrived, out of how much.
func (t *transfer) extent() (moved, total int64) {
	if s := t.sum.Load(); s != nil {
		return s.Finished.Load(), t.total.Load()
	}
	return min(t.fetched.Load(), t.total.Load()), t.total.Load()
}

func (e *engine) startTransfer(task *round.Task) {
	ctx, cancel := context.WithCancel(e.life)
	head, owner := e.machine.Head(), e.trainer
	t := &transfer{cancel: cancel, lease: e.hold(head)}
	e.transfers[task] = t
	plan := task.Plan
	cost := &Cost{}
	if plan != nil && !plan.Base.IsZero() {
		cost = e.ledger.attempt(plan.Base)
	}
	began := e.ledger.began
	if cost.Attempts == 1 {
		e.node.Notify(node.Event{Kind: node.RoundStarted, Peer: plan.Ballot.Proposer, Name: e.name, Round: plan.Base.Round + 1})
	}
	if plan != nil && plan.Ballot.Attempt > 2 {
		e.log.Debug().Uint32("attempt", plan.Ballot.Attempt).Stringer("proposer", plan.Ballot.Proposer).Msg("the round is planned again")
	}

	var o *offer
	if task.Contributes {
		o = owner.offer
		o.readers.Add(1)
	}
	var local treesum.Local
	if w := owner.waiting(); w != nil && task.Receives {
		local.Result, w.room = w.room, nil
	}
	e.work.Go(func() {
		defer t.lease.Release() // by then the state file names what is worth keeping
		defer cancel()
		var manifest *round.Manifest
		var data []byte
		var err error
		if plan == nil || !plan.Adopt.IsZero() {
			manifest, err = e.fetchRound(ctx, task, t, head, owner.spec)
		} else {
			s := &summing{engine: e, transfer: t, task: task, head: head, owner: owner, offer: o, local: local}
			if manifest, err = s.run(ctx); manifest != nil {
				data = s.local.Result
			}
			defer func() {
				if s := t.sum.Load(); s != nil {
					s.Close(err == nil)
				}
			}()
		}

		e.lock.Lock()
		defer e.lock.Unlock()
		delete(e.transfers, task)
		sent, received := t.traffic()
		if cost.Sent, cost.Received = cost.Sent+sent, cost.Received+received; err == nil && cost.Attempts > 0 {
			e.ledger.finish(cost, began)
		}
		if o := owner.waiting(); o != nil {
			o.sent, o.received = o.sent+sent, o.received+received
			if data != nil {
				e.fresh = fresh{manifest.ID(), data}
			}
		}
		_, unstorable := errors.AsType[store.WriteError](err)
		_, unable := errors.AsType[unfit](err)
		switch {
		case err == nil:
			e.machine.Done(task, e.store.Ancestry(manifest))
		case ctx.Err() != nil:
		case unstorable || unable:
			e.halt(err)
		case errors.Is(err, ErrMismatch) && head != nil:
			// This peer has trained in the job, so it is the other one that is wrong.
			e.log.Warn().Msg("ignoring another job of this name, which its peers should forget: " + err.Error())
			e.machine.Shun(manifest.JobID)
			e.machine.Failed(task, "")
		case errors.Is(err, ErrMismatch):
			e.refuse(owner, err)
			e.machine.Failed(task, "")
		default:
			e.log.Debug().Err(err).Msg("a transfer failed")
			e.machine.Failed(task, "")
		}
		e.step()
	})
}
