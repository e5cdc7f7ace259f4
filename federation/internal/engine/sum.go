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
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
)

var errOver = errors.New("the attempt ended before its sum began")

// outcome is what a trainer that receives a sum makes of it. Its methods are work for
// the background, one after the other.
type outcome struct {
	store    *store.Store
	lease    *store.Lease
	progress *progress
	draft    round.Manifest
	head     *round.Manifest
	spec     *spec.Spec
	// optimizer makes the round's model out of the sum. It is nil if they are one.
	optimizer strategy.Optimizer
	local     treesum.Local
	// local lies in these. result is empty if the sum goes straight to the file.
	result, residual heap.Block
	offer            *offer
	// file is the model's, and starts with header. Without an optimizer it is written
	// while the sum arrives.
	header []byte
	file   *store.Assembly
	// summed is set once the sum is whole. Until then, writing it is no sign of
	// progress: a slow disk's backlog would hide a sum that has stalled.
	summed atomic.Bool
}

// newOutcome is that of a trainer's transfer, for a manifest that follows its head.
func (e *Engine) newOutcome(t *transfer, draft round.Manifest) *outcome {
	o := &outcome{store: e.Store, lease: t.lease, progress: &t.progress, draft: draft, head: t.head, spec: e.Store.Spec(t.head.Spec)}
	if o.header = o.spec.Header; !t.head.Model.IsZero() {
		o.optimizer, _ = t.trainer.Strategy.(strategy.Optimizer)
	}
	return o
}

// streams reports whether a job's sum is its model, and needs no other to be made.
func streams(sp *spec.Spec) bool {
	return sp.Mode.Pack == pack.None && !sp.Mode.Secure() && (sp.Mode.Strategy == "" || sp.Mode.Gather && sp.Mode.Slots == 0)
}

func (e *Engine) startSum(t *transfer) {
	plan, trainer := t.task.Plan, t.trainer
	t.total.Store(int64(plan.Size()))
	var combiner strategy.Combiner
	if t.task.Receives {
		combiner, _ = trainer.Strategy.(strategy.Combiner)
		if plan.Draft.Spec != t.head.Spec || !e.Store.Spec(t.head.Spec).Fits(plan) || plan.Gather && combiner == nil {
			e.endTransfer(t, nil, nil, errors.New("the plan is for another layout or mode than the job's"))
			return
		}
	}
	if plan.Draft.Sealing != nil {
		e.startSealedSum(t)
		return
	}
	if !t.task.Receives {
		e.runSum(t, plan.Sum(e.Job), treesum.Local{}, func(err error) { e.endTransfer(t, nil, nil, err) })
		return
	}

	o := e.newOutcome(t, *plan.Draft)
	o.local.Combiner = combiner
	if o.offer = trainer.offer(); o.offer != nil {
		if o.result, trainer.call.room = trainer.call.room, (heap.Block{}); t.task.Contributes {
			o.local.Update = treesum.NewUpdate(o.offer.tensors)
		}
	}
	// The residual of an attempt that fails is dropped, which loses at most one step
	// of the compression.
	o.residual, trainer.residual = trainer.residual, heap.Block{}

	unwanted := (o.offer == nil || trainer.call.WantsFile) && o.optimizer == nil
	if plan.Pack == pack.None && (unwanted || len(o.result.Data) == o.spec.Size()) {
		e.sumInto(t, plan.Sum(e.Job), o)
		return
	}
	e.attempt(func() error { return o.prepare(plan) }, func(err error) {
		if err != nil {
			e.endTransfer(t, nil, nil, err)
		} else {
			e.sumInto(t, plan.Sum(e.Job), o)
		}
	})
}

// sumInto runs a sum whose result this peer stores.
func (e *Engine) sumInto(t *transfer, desc *treesum.Description, o *outcome) {
	o.local.Result, o.local.Residual = o.result.Data, mean.View[float32](o.residual.Data)
	if o.optimizer == nil {
		o.assemble(desc.Size())
		o.local.Filled = o.file.Filled
	}
	e.runSum(t, desc, o.local, func(err error) {
		if err == nil {
			t.trainer.residual = o.residual
			o.summed.Store(true)
			e.background(func() func() {
				manifest, err := o.finish()
				return func() { e.endRound(t, o, manifest, err) }
			})
			return
		}
		if o.file != nil {
			e.background(func() func() {
				o.file.Drop()
				return func() {}
			})
		}
		e.endTransfer(t, nil, nil, err)
	})
}

// runSum moves the weights.
func (e *Engine) runSum(t *transfer, desc *treesum.Description, local treesum.Local, done func(error)) {
	if t.ctx.Err() != nil || t.task.Over() || t.task.Contributes && (t.trainer.offer() == nil || local.Update == nil) {
		done(errOver)
		return
	}
	if t.task.Contributes {
		t.reads = t.trainer.call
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
	t.sent, t.received = t.traffic()
	began := e.Host.Now()
	t.sum = e.Host.Sum(desc, local, broke, func(err error) {
		if _, ofWeights := desc.Key.(round.Key); ofWeights && err == nil {
			took := e.Host.Now() - began
			e.rates.note(t.sum.Rates(took), took)
		}
		if e.working--; t.reads != nil {
			t.reads.readers--
			t.reads = nil
		}
		done(err)
	})
}

// endRound ends a transfer that has stored a round, or failed to.
func (e *Engine) endRound(t *transfer, o *outcome, manifest *round.Manifest, err error) {
	if err != nil {
		e.endTransfer(t, nil, nil, fmt.Errorf("round %d: %w", o.draft.Round, err))
	} else {
		e.endTransfer(t, round.History{manifest}, &fresh{manifest.ID(), o.result}, nil)
	}
}

// prepare finds room for the result. Where changes travel, it starts as the last model.
func (o *outcome) prepare(plan *round.Plan) (err error) {
	if len(o.result.Data) != o.spec.Size() {
		o.result, err = heap.Place(o.spec.Size())
	}
	if err == nil && plan.Pack != pack.None && o.residual.Data == nil {
		o.residual, err = heap.Place(4 * treesum.Elements(plan.Runs))
	}
	if err == nil && plan.Pack != pack.None {
		err = readAfter(o.store, o.head.Model, len(o.header), o.result.Data, o.progress.addStored)
	}
	if err != nil {
		return unfit{err}
	}
	return nil
}

func (o *outcome) assemble(size int) {
	o.file = o.lease.Assemble(o.header, size, o.result.Data, func(n int) {
		if o.summed.Load() {
			o.progress.addStored(n)
		}
	})
}

// finish takes the outer optimizer's step, if any, and stores the round.
func (o *outcome) finish() (*round.Manifest, error) {
	draft := o.draft
	if o.optimizer != nil {
		state, err := o.lease.Put(store.Model, o.progress.addStored, func(next io.Writer) error {
			return readBlob(o.store, o.head.Model, func(model io.Reader) error {
				return readBlob(o.store, o.head.State, func(state io.Reader) error {
					return o.spec.Step(o.optimizer, draft.Round, o.result.Data, model, state, next)
				})
			})
		})
		if err != nil {
			return nil, unfit{err}
		}
		draft.State = state.Hash
		o.assemble(o.spec.Size())
		o.file.Filled(0, o.result.Data)
	}
	model, err := o.file.Finish()
	if err != nil {
		return nil, err
	}
	manifest := draft.Seal(model.Hash)
	_, err = o.lease.PutBytes(store.Manifest, manifest.Encoded())
	return manifest, err
}
