package federation

import (
	"context"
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

// unfit is a reason why this trainer cannot finish any attempt at the round.
type unfit struct{ error }

func (u unfit) Unwrap() error { return u.error }

// summing is this peer's part in one plan's sum. owner is nil on a peer that only
// carries, and offer on any that does not contribute.
type summing struct {
	*engine
	*transfer
	task  *round.Task
	head  *round.Manifest
	owner *trainer
	offer *offer
	spec  *spec.Spec
	local treesum.Local
	model *store.Assembly // the result's file
	// summed is set once the result is whole. Until then, writing it is no sign of
	// progress: a slow disk's backlog would hide a sum that has stalled.
	summed atomic.Bool
}

// run takes part in the sum, and stores the result if this peer receives it.
func (s *summing) run(ctx context.Context) (*round.Manifest, error) {
	err := s.prepare()
	if err == nil {
		sum := s.hub.NewSum(s.task.Plan.Sum(s.name), s.local)
		s.total.Store(int64(s.task.Plan.Size()))
		s.sum.Store(sum)
		err = sum.Run(ctx, s.broke)
		s.summed.Store(err == nil)
	}
	if s.offer != nil {
		s.offer.readers.Done()
	}
	if err != nil && s.model != nil {
		s.work.Go(s.model.Drop)
	}
	if err != nil || !s.task.Receives {
		return nil, err
	}
	// The residual of an attempt that failed is dropped, which loses at most one
	// step of the compression.
	if residual := s.local.Residual; residual != nil {
		s.owner.residual.Store(&residual)
	}
	manifest, err := s.keep()
	if err != nil {
		return nil, fmt.Errorf("round %d: %w", s.task.Plan.Draft.Round, err)
	}
	return manifest, nil
}

func (s *summing) prepare() (err error) {
	plan := s.task.Plan
	if s.offer != nil {
		s.local.Update = s.offer.update
	}
	if !s.task.Receives {
		return nil
	}
	if s.spec, err = s.store.Spec(s.head.Spec); err != nil {
		return err
	}
	s.local.Combiner, _ = s.owner.strategy.(strategy.Combiner)
	if plan.Draft.Spec != s.head.Spec || !s.spec.Fits(plan) || plan.Gather && s.local.Combiner == nil {
		return errors.New("the plan is for another layout or mode than the job's")
	}
	if len(s.local.Result) != s.spec.Size() {
		s.local.Result = heap.Dirty(s.spec.Size())
	}
	if s.optimizer() == nil {
		s.assemble()
		s.local.Filled = s.model.Filled
	}
	if plan.Pack == pack.None {
		return nil
	}
	if kept := s.owner.residual.Swap(nil); kept != nil {
		s.local.Residual = *kept
	} else {
		s.local.Residual = make([]float32, treesum.Elements(plan.Runs))
	}
	if err := s.readData(s.spec, s.head.Model, s.local.Result, s.advance); err != nil {
		return unfit{err}
	}
	return nil
}

// optimizer is what makes the round's model out of the sum, or nil if they are one.
func (s *summing) optimizer() strategy.Optimizer {
	if o, ok := s.owner.strategy.(strategy.Optimizer); ok && !s.head.Model.IsZero() {
		return o
	}
	return nil
}

func (s *summing) assemble() {
	s.model = s.lease.Assemble(s.spec.Header, s.local.Result, func(n int) {
		if s.summed.Load() {
			s.advance(n)
		}
	})
}

func (s *summing) broke(neighbor peer.ID, err error) {
	s.log.Debug().Err(err).Stringer("neighbor", neighbor).Msg("a stream of the sum failed")
	s.lock.Lock()
	defer s.lock.Unlock()
	if errors.Is(err, treesum.ErrNaN) {
		s.halt(fmt.Errorf("strategy %q %w", s.owner.strategy.Name(), spec.ErrNaN))
		return
	}
	s.machine.Failed(s.task, neighbor)
	s.step()
}

// keep takes the outer optimizer's step, if any, and stores the round.
func (s *summing) keep() (*round.Manifest, error) {
	draft := *s.task.Plan.Draft
	if o := s.optimizer(); o != nil {
		state, err := s.lease.Put(store.Model, s.advance, func(next io.Writer) error {
			return s.readBlob(s.head.Model, func(model io.Reader) error {
				return s.readBlob(s.head.State, func(state io.Reader) error {
					return s.spec.Step(o, draft.Round, s.local.Result, model, state, next)
				})
			})
		})
		if err != nil {
			return nil, unfit{err}
		}
		draft.State = state.Hash
		s.assemble()
		s.model.Filled(0, len(s.local.Result))
	}
	model, err := s.model.Finish()
	if err != nil {
		return nil, err
	}
	manifest := draft.Seal(model.Hash)
	_, err = s.lease.PutBytes(store.Manifest, manifest.Encoded())
	return manifest, err
}
