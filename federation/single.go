package federation

import (
	"context"
	"errors"

	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Average takes part in one round of a job, with an update that need not be
// based on the job's model. initial may be nil: a new job then has no starting
// model, and its first result is round 1.
//
// The peer stays a trainer of the job, across restarts too, so that later rounds
// wait for it. [Forget] ends that. Where the job is asynchronous or selects
// trainers, the update is taken to be trained from the model that Average last
// returned. A peer that joins an asynchronous job under way, or has restarted,
// knows of none: its first update is Stale, and it gets the model to train from.
func Average(ctx context.Context, n *node.Node, cfg Config, initial, update *weights.Model, samples int64, opts ...Option) (Result, error) {
	ctx, cancel := cfg.limit(ctx)
	defer cancel()
	if _, err := checkTerms(samples, opts); err != nil {
		return Result{}, err
	}
	model := update
	if initial != nil {
		model = initial
	}
	j, err := enter(n, cfg, model, initial != nil)
	if err != nil {
		return Result{}, err
	}
	e := j.engine
	var result Result
	if initial != nil {
		// The update need not wait for the job to start to be told that it is bad.
		_, err = j.check(j.trainer.spec, update, func() (*weights.Model, error) { return initial, nil })
	}
	known := false
	if err == nil {
		e.lock.Lock()
		known, err = j.assumeBase(ctx)
		e.lock.Unlock()
	}
	if err == nil && (known || samples == 0 || j.finishedAt(j.base)) {
		result, err = j.Average(ctx, update, samples, opts...)
	} else if err == nil {
		result, err = j.startAfresh(ctx, update)
	}

	e.lock.Lock()
	stays := e.trainer == j.trainer && (err == nil || errors.Is(err, ErrNoSamples) || e.resident != nil || cfg.Buffer > 0 && e.cut.offeredOn != nil)
	if stays {
		policy := j.trainer.policy
		policy.Barrier = false
		j.trainer.owned = false
		if e.resident == nil || *e.resident != policy {
			e.resident = &policy
			if err := e.save(e.stored.Saved); err != nil {
				e.halt(err)
			}
		}
	}
	e.lock.Unlock()
	if !stays {
		e.leave(j.trainer)
	}
	return result, err
}

// assumeBase finds the round that the update of a single call follows. known is
// false if the job needs to know that round, and it cannot be told.
func (j *Job) assumeBase(ctx context.Context) (known bool, err error) {
	e := j.engine
	if err := j.catchUp(ctx); err != nil {
		return false, err
	}
	j.rewind()
	head, last, first := e.machine.Head(), e.handed.round, e.store.History()[0]
	j.base, known = head, true
	switch {
	case j.cfg.Buffer == 0 && j.cfg.Select == 0:
	// In these jobs rounds do not wait for this peer, and may have passed it by.
	case last != nil && last.JobID == head.JobID:
		j.base = last
	case first.Round == 0 && (j.trainer.founds || head.Round == 0):
		e.hand(first, j.cfg.Buffer > 0)
		known = j.cfg.Buffer == 0 || first.Model.IsZero() || e.handed.lease.Hold(store.Blob{Kind: store.Model, Hash: first.Model})
		j.base = first
	default:
		known = j.cfg.Buffer == 0
	}
	j.roster = j.rosterOf(j.base)
	return known, nil
}

// startAfresh drops an update whose change cannot be told. Taken for one from the
// newest model, it would undo all the rounds that it knows nothing of.
func (j *Job) startAfresh(ctx context.Context, update *weights.Model) (Result, error) {
	e := j.engine
	if err := j.Check(update); err != nil {
		return Result{}, err
	}
	e.lock.Lock()
	defer e.lock.Unlock()
	head, err := j.take(ctx)
	if err != nil {
		return Result{}, err
	}
	e.log.Warn().Int("round", head.Round).Msg("this peer has handed out no model of this asynchronous job since it started, so the update is dropped as stale; train from the newest model")
	return Result{Manifest: public(head), Model: j.Model(), Stale: true}, nil
}
