package federation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Average offers an update that was trained from [Job.Model] on so many samples,
// and returns the next model. With 0 samples it only receives that model. The
// caller must not change the update until Average returns.
//
// If a synchronous round went on without this trainer, the result is the newest
// model and is not Included. An asynchronous job counts the update in a later
// round, unless it has become Stale.
//
// After an error, unless it is [ErrClosed] or the disk failed, Average can be
// called again with the same update, which is still counted at most once.
//
// In a private job the update must come from [Job.NoisySum] alone. It takes no metrics,
// and counts as one sample whatever is given.
func (j *Job) Average(ctx context.Context, update *weights.Model, samples int64, opts ...Option) (Result, error) {
	c, err := newOffer(engine.Average, []Update{{Model: update, Samples: samples}}, opts)
	if err != nil {
		return Result{}, err
	}
	c.OfHeld = true
	return j.call(ctx, c)
}

// Update is the mean of some updates that were trained from one round's model.
type Update struct {
	Model   *weights.Model
	Samples int64
	// Count is how many updates Model is the mean of. The default is 1.
	Count int
	// Round is the round that they were trained from, and Base is its model. Base
	// may be nil for [Job.Round], and in a synchronous job.
	Round int
	Base  *weights.Model
}

// AverageAll is Average for a trainer that collects the updates of others. It
// offers up to 64, which may have been trained from different rounds, as one
// contribution. Those that are too stale are left out: in a synchronous job, all
// that are not of the newest round. The [Manifest.Bases] of the round that counts
// them says which those were. The result is the newest round, which may be later.
func (j *Job) AverageAll(ctx context.Context, updates []Update, opts ...Option) (Result, error) {
	c, err := newOffer(engine.Average, updates, opts)
	if err != nil {
		return Result{}, err
	}
	return j.call(ctx, c)
}

// Check returns the error, if any, with which Average would refuse an update's
// tensors. It offers nothing, and may be called while Average runs.
func (j *Job) Check(update *weights.Model) error { return j.owner.Check(j.latest().Spec, update) }

// Follow offers nothing, and returns the newest model once that is newer than
// [Job.Round]. A synchronous round still waits for this trainer's offer.
func (j *Job) Follow(ctx context.Context) (Result, error) {
	return j.call(ctx, &engine.Call{Kind: engine.Follow})
}

// Turn says whether to train from [Job.Model]. Unless the job selects trainers,
// it returns true at once. Otherwise it returns true once this trainer is selected
// or must replace one that was, and false once it has taken a newer model instead.
func (j *Job) Turn(ctx context.Context) (train bool, err error) {
	r, err := j.call(ctx, &engine.Call{Kind: engine.Turn})
	return err == nil && r.Job == "", err
}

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
	began := time.Now()
	if cfg.Epsilon != 0 {
		return Result{}, fmt.Errorf("%w: `epsilon` adds no noise to a model that has been trained already; train with the built-in learner, or make noisy sums from Go or Python", ErrInvalid)
	}
	c, err := newOffer(engine.Once, []Update{{Model: update, Samples: samples}}, opts)
	if err != nil {
		return Result{}, err
	}
	model := update
	if c.OfHeld = true; initial != nil {
		model = initial
	}
	j, err := enter(ctx, n, cfg, c, model, initial != nil)
	if err != nil {
		return Result{}, err
	}
	return j.report(j.held, began), nil
}

func newOffer(kind engine.Kind, updates []Update, opts []Option) (*engine.Call, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if err := round.CheckMetrics(o.metrics); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	c := &engine.Call{Kind: kind, Metrics: maps.Clone(o.metrics), Until: o.until}
	for _, u := range updates {
		if u.Samples < 0 {
			return nil, fmt.Errorf("%w: the sample count is %d, and cannot be negative", ErrBadUpdate, u.Samples)
		}
		c.Updates = append(c.Updates, engine.Update(u))
	}
	return c, nil
}

var errCalling = fmt.Errorf("%w: another call of Average, Follow, Turn or Sum is under way, or a Pending's Result has not been taken", ErrBusy)

// call runs one of the calls that may hand over a model. If it hands over none, the
// result is zero.
func (j *Job) call(ctx context.Context, c *engine.Call) (Result, error) {
	if !j.calling.TryLock() {
		return Result{}, errCalling
	}
	defer j.calling.Unlock()
	if err := j.guard(ctx, c); err != nil {
		return Result{}, err
	}
	began := time.Now()
	r, err := j.run(ctx, c)
	if err != nil || r.Train {
		return Result{}, err
	}
	if arrival := receipt.Asked(ctx); arrival != nil {
		arrival.OnConfirm(func() { j.stepped.Store(false) }) // until then, the call may be repeated
	} else {
		j.stepped.Store(false)
	}
	return j.take(r, began), nil
}

func (j *Job) run(ctx context.Context, c *engine.Call) (*engine.Result, error) {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	c.Trainer = j.trainer
	pending := newCall(ctx, j.self, c)
	if !j.owner.Do(pending.begin) {
		return nil, ErrClosed
	}
	r, err := pending.wait(ctx, j.owner, j.cfg)
	return r, shown(j.node).InError(err)
}

// take moves the job on to a result's round.
func (j *Job) take(r *engine.Result, began time.Time) Result {
	j.mu.Lock()
	j.held = r
	j.mu.Unlock()
	return j.report(r, began)
}

// report tells the user of a change in the roster, and gives a result its public form.
func (j *Job) report(r *engine.Result, began time.Time) Result {
	result := Result{
		Manifest: public(r.Round), Model: r.Model, Included: r.Included, Stale: r.Stale, Forked: r.Forked,
		Sent: r.Sent, Received: r.Received, Elapsed: time.Since(began),
	}
	if j.cfg.AfterScale != nil && r.From != nil {
		if before, after := rosterOf(r.From, j.self), rosterOf(r.Round, j.self); !slices.Equal(before, after) {
			j.cfg.AfterScale(change(before, after))
		}
	}
	return result
}
