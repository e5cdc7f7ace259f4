package federation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/reduce"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/node"
)

// transfer runs one of the machine's tasks: a sum or a fetch.
type transfer struct {
	cancel context.CancelFunc
	lease  *store.Lease
	sum    atomic.Pointer[reduce.Sum]
	// fetched and stored count bytes, and total those of the model.
	fetched, stored, total atomic.Int64
}

// fresh is the data of a round's model, kept from its sum until it is handed to
// the trainer so that it need not be read back.
type fresh struct {
	id   round.Hash
	data []byte
}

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
	t := &transfer{cancel: cancel, lease: e.store.Lease()}
	e.transfers[task] = t
	plan := task.Plan
	if plan != nil && !plan.Base.IsZero() && plan.Base != e.started {
		e.started = plan.Base
		e.node.Notify(node.Event{Kind: node.RoundStarted, Peer: plan.Ballot.Proposer, Name: e.name, Round: plan.Base.Round + 1})
	}
	if plan != nil && plan.Ballot.Attempt > 2 {
		e.log.Debug().Uint32("attempt", plan.Ballot.Attempt).Stringer("proposer", plan.Ballot.Proposer).Msg("the round is planned again")
	}

	head, owner := e.machine.Head(), e.trainer
	var o *offer
	if task.Contributes {
		o = owner.offer
		o.readers.Add(1)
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
			manifest, data, err = e.sum(ctx, task, t, head, o)
			defer func() {
				if s := t.sum.Load(); s != nil {
					s.Close(err == nil)
				}
			}()
		}

		e.lock.Lock()
		defer e.lock.Unlock()
		delete(e.transfers, task)
		if o := owner.waiting(); o != nil {
			sent, received := t.traffic()
			o.sent, o.received = o.sent+sent, o.received+received
			if data != nil {
				e.fresh = fresh{manifest.ID(), data}
			}
		}
		_, unstorable := errors.AsType[store.WriteError](err)
		switch {
		case err == nil:
			e.machine.Done(task, manifest)
		case ctx.Err() != nil:
		case unstorable:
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

// sum takes part in a plan's sum, and stores the result if this peer receives it.
func (e *engine) sum(ctx context.Context, task *round.Task, t *transfer, head *round.Manifest, o *offer) (*round.Manifest, []byte, error) {
	plan := task.Plan
	var update *reduce.Update
	release := func() {}
	if o != nil {
		update, release = o.update, o.readers.Done
	}
	var sp *spec.Spec
	var data []byte
	if task.Receives {
		var err error
		if sp, err = e.store.Spec(head.Spec); err == nil && (plan.Draft.Spec != head.Spec || !slices.Equal(plan.Runs, sp.Runs())) {
			err = errors.New("the plan is for another layout than the job's")
		}
		if err != nil {
			release()
			return nil, nil, err
		}
		heap.MakeRoom(int64(sp.Size()))
		data = make([]byte, sp.Size())
	}
	sum := e.hub.NewSum(e.name, plan, update, data)
	t.total.Store(int64(plan.Size()))
	t.sum.Store(sum)
	err := sum.Run(ctx, func(broken peer.ID, err error) {
		e.log.Debug().Err(err).Stringer("neighbor", broken).Msg("a stream of the sum failed")
		e.lock.Lock()
		defer e.lock.Unlock()
		e.machine.Failed(task, broken)
		e.step()
	})
	release()
	if err != nil || !task.Receives {
		return nil, nil, err
	}

	model, err := t.lease.Put(store.Model, func(n int) { t.stored.Add(int64(n)) }, func(w io.Writer) error {
		if _, err := w.Write(sp.Header); err != nil {
			return err
		}
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("round %d: %w", plan.Draft.Round, err)
	}
	manifest := plan.Draft.Seal(model.Hash)
	if _, err := t.lease.PutBytes(store.Manifest, manifest.Encoded()); err != nil {
		return nil, nil, fmt.Errorf("round %d: %w", plan.Draft.Round, err)
	}
	return manifest, data, nil
}
