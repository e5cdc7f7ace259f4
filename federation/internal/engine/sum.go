package engine

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
)

// outcome is what a trainer that receives a sum makes of it. Its methods are work for
// the background, one after the other.
type outcome struct {
	store    *store.Store
	lease    *store.Lease
	progress *progress
	plan     *round.Plan
	head     *round.Manifest
	spec     *spec.Spec
	// optimizer makes the round's model out of the sum. It is nil if they are one.
	optimizer strategy.Optimizer
	local     treesum.Local
	// file is the model's. Without an optimizer it is written while the sum arrives.
	file *store.Assembly
	// summed is set once the sum is whole. Until then, writing it is no sign of
	// progress: a slow disk's backlog would hide a sum that has stalled.
	summed atomic.Bool
}

func (e *Engine) startSum(t *transfer) {
	plan := t.task.Plan
	t.total.Store(int64(plan.Size()))
	if !t.task.Receives {
		e.runSum(t, treesum.Local{}, func(err error) { e.endTransfer(t, nil, nil, err) })
		return
	}

	trainer := t.trainer
	o := &outcome{store: e.Store, lease: t.lease, progress: &t.progress, plan: plan, head: t.head, spec: e.Store.Spec(t.head.Spec)}
	if combiner, ok := trainer.Strategy.(strategy.Combiner); ok {
		o.local.Combiner = combiner
	}
	if plan.Draft.Spec != t.head.Spec || !o.spec.Fits(plan) || plan.Gather && o.local.Combiner == nil {
		e.endTransfer(t, nil, nil, errors.New("the plan is for another layout or mode than the job's"))
		return
	}
	if !t.head.Model.IsZero() {
		o.optimizer, _ = trainer.Strategy.(strategy.Optimizer)
	}
	if trainer.offer() != nil {
		o.local.Result, trainer.call.room = trainer.call.room, nil
	}
	// The residual of an attempt that fails is dropped, which loses at most one step
	// of the compression.
	o.local.Residual, trainer.residual = trainer.residual, nil

	start := func(err error) {
		if err != nil {
			e.endTransfer(t, nil, nil, err)
			return
		}
		if o.optimizer == nil {
			o.assemble()
			o.local.Filled = o.file.Filled
		}
		e.runSum(t, o.local, func(err error) { e.storeSum(t, o, err) })
	}
	if o.prepared() {
		start(nil)
		return
	}
	e.background(func() func() {
		err := o.prepare()
		return func() { start(err) }
	})
}

// runSum moves the weights, and adds this peer's update if the plan has it.
func (e *Engine) runSum(t *transfer, local treesum.Local, done func(error)) {
	if t.ctx.Err() != nil || t.task.Over() || t.task.Contributes && t.trainer.offer() == nil {
		done(errors.New("the attempt ended before its sum began"))
		return
	}
	if t.task.Contributes {
		t.reads, local.Update = t.trainer.call, t.trainer.offer().update
		t.reads.readers++
	}
	broke := func(neighbor peer.ID, err error) {
		e.Log.Debug().Err(err).Stringer("neighbor", neighbor).Msg("a stream of the sum failed")
		if errors.Is(err, treesum.ErrNaN) && t.trainer == e.trainer {
			e.halt(fmt.Errorf("strategy %q %w", t.trainer.Strategy.Name(), spec.ErrNaN))
		} else {
			e.machine.Failed(t.task, neighbor)
		}
	}
	e.working++
	t.sum = e.Host.Sum(t.task.Plan.Sum(e.Job), local, broke, func(err error) {
		if e.working--; t.reads != nil {
			t.reads.readers--
			t.reads = nil
		}
		done(err)
	})
}

func (e *Engine) storeSum(t *transfer, o *outcome, err error) {
	if err != nil {
		if o.file != nil {
			e.background(func() func() {
				o.file.Drop()
				return func() {}
			})
		}
		e.endTransfer(t, nil, nil, err)
		return
	}
	t.trainer.residual = o.local.Residual
	o.summed.Store(true)
	e.background(func() func() {
		manifest, err := o.finish()
		return func() {
			if err != nil {
				e.endTransfer(t, nil, nil, fmt.Errorf("round %d: %w", o.plan.Draft.Round, err))
			} else {
				e.endTransfer(t, round.History{manifest}, o.local.Result, nil)
			}
		}
	})
}

func (o *outcome) prepared() bool {
	return len(o.local.Result) == o.spec.Size() && o.plan.Pack == pack.None
}

// prepare finds room for the result. Where changes travel, it starts as the last model.
func (o *outcome) prepare() (err error) {
	if len(o.local.Result) != o.spec.Size() {
		if o.local.Result, err = heap.Take(o.spec.Size()); err != nil {
			return unfit{err}
		}
	}
	if o.prepared() {
		return nil
	}
	if o.local.Residual == nil {
		o.local.Residual = make([]float32, treesum.Elements(o.plan.Runs))
	}
	if err := readData(o.store, o.spec, o.head.Model, o.local.Result, o.progress.addStored); err != nil {
		return unfit{err}
	}
	return nil
}

func (o *outcome) assemble() {
	o.file = o.lease.Assemble(o.spec.Header, o.local.Result, func(n int) {
		if o.summed.Load() {
			o.progress.addStored(n)
		}
	})
}

// finish takes the outer optimizer's step, if any, and stores the round.
func (o *outcome) finish() (*round.Manifest, error) {
	draft := *o.plan.Draft
	if o.optimizer != nil {
		state, err := o.lease.Put(store.Model, o.progress.addStored, func(next io.Writer) error {
			return readBlob(o.store, o.head.Model, func(model io.Reader) error {
				return readBlob(o.store, o.head.State, func(state io.Reader) error {
					return o.spec.Step(o.optimizer, draft.Round, o.local.Result, model, state, next)
				})
			})
		})
		if err != nil {
			return nil, unfit{err}
		}
		draft.State = state.Hash
		o.assemble()
		o.file.Filled(0, len(o.local.Result))
	}
	model, err := o.file.Finish()
	if err != nil {
		return nil, err
	}
	manifest := draft.Seal(model.Hash)
	_, err = o.lease.PutBytes(store.Manifest, manifest.Encoded())
	return manifest, err
}
