package federation

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/reduce"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/weights"
)

// Average offers an update that was trained from [Job.Model] on so many samples,
// and returns the next model. With 0 samples it only receives that model. The
// caller must not change the update until Average returns.
//
// If the round went on without this trainer, the result is the newest model and
// is not Included. After an error, unless it is [ErrClosed] or the disk failed,
// Average can be called again.
func (j *Job) Average(ctx context.Context, update *weights.Model, samples int64, opts ...Option) (Result, error) {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	return j.average(ctx, update, samples, opts)
}

func newOffer(samples int64, opts []Option) (round.Offer, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if samples < 0 {
		return round.Offer{}, fmt.Errorf("%w: the sample count is %d, and cannot be negative", ErrBadUpdate, samples)
	}
	if err := round.CheckMetrics(o.metrics); err != nil {
		return round.Offer{}, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	return round.Offer{ID: rand.Uint64(), Samples: samples, Metrics: maps.Clone(o.metrics)}, nil
}

func (j *Job) average(ctx context.Context, update *weights.Model, samples int64, opts []Option) (Result, error) {
	if !j.averaging.TryLock() {
		return Result{}, fmt.Errorf("%w: another call of Average is under way", ErrBusy)
	}
	defer j.averaging.Unlock()
	began, base, before := time.Now(), j.base, j.roster
	if last := j.cfg.Rounds; last > 0 && base.Round >= last {
		return Result{}, fmt.Errorf("%w: %q is at round %d, and its last is %d; raise --rounds to go on", ErrFinished, j.cfg.Name, base.Round, last)
	}
	terms, err := newOffer(samples, opts)
	if err != nil {
		return Result{}, err
	}
	o := &offer{id: terms.ID}
	if o.update, err = j.checkAgainst(base, update); err != nil {
		return Result{}, err
	}
	head, err := j.exchange(ctx, o, terms)
	o.readers.Wait()
	if err != nil {
		return Result{}, err
	}

	result := Result{Manifest: public(head), Model: j.Model(), Sent: o.sent, Received: o.received, Elapsed: time.Since(began)}
	result.Included, result.Forked = j.fate(base, head, o.id)
	switch log := &j.engine.log; {
	case result.Forked:
		log.Warn().Int("round", head.Round).Msg("the network was split, and this side's history lost; going on from the other side's model")
	case !result.Included && samples > 0:
		log.Warn().Int("round", head.Round).Msgf("round %d went on without this trainer's update; going on from the newest model", base.Round+1)
	}
	if after := j.rosterOf(head); j.cfg.AfterScale != nil && !slices.Equal(before, after) {
		j.cfg.AfterScale(change(before, after))
	}
	return result, nil
}

// exchange offers an update, and takes the model that follows its base.
func (j *Job) exchange(ctx context.Context, o *offer, terms round.Offer) (*round.Manifest, error) {
	e, t := j.engine, j.trainer
	e.lock.Lock()
	defer e.lock.Unlock()
	if t.err != nil {
		return nil, t.err
	}
	t.offer = o
	defer func() {
		if e.trainer == t {
			e.machine.Withdraw()
			e.step()
		}
		t.offer, e.fresh = nil, fresh{}
	}()
	moved := func() bool { return e.machine.Head().ID() != j.base.ID() }
	if !moved() {
		e.machine.Offer(terms)
		e.step()
	}
	for !moved() {
		err := e.wait(ctx, t, func() bool { return moved() || o.void || o.barrier != nil })
		switch {
		case moved():
			continue
		case err == nil && o.void:
			return nil, fmt.Errorf("round %d: %w; the model is unchanged", j.base.Round+1, ErrNoSamples)
		case err == nil:
			err = j.runBarrier(ctx, o)
		}
		if err != nil {
			return nil, err
		}
	}
	if _, counted := e.machine.Head().Contribution(e.node.ID()); !counted {
		// If this fails, the model at hand is still newer than the caller's.
		_ = j.catchUp(ctx)
	}
	return j.take()
}

// runBarrier is called with the engine's lock, and drops it for the user's code.
func (j *Job) runBarrier(ctx context.Context, o *offer) error {
	e, next := j.engine, o.barrier
	o.barrier = nil
	err := func() error {
		e.lock.Unlock()
		defer e.lock.Lock()
		return j.cfg.BeforeScale(ctx, change(j.roster, next))
	}()
	if err != nil {
		return fmt.Errorf("the barrier before scaling: %w", err)
	}
	e.machine.Clear(next)
	e.step()
	return nil
}

// fate looks in the history that leads to head for what became of an offer.
func (j *Job) fate(base, head *round.Manifest, offer uint64) (included, forked bool) {
	history := j.engine.store.History()
	next := head
	if head.Parent != base.ID() {
		i := slices.IndexFunc(history, func(m *round.Manifest) bool { return m.Round == base.Round+1 })
		if i < 0 {
			return false, head.Round <= base.Round || head.JobID != base.JobID
		}
		next = history[i]
	}
	c, ok := next.Contribution(j.engine.node.ID())
	return ok && c.Offer == offer, next.Parent != base.ID()
}

func change(before, after []peer.ID) Change {
	without := func(all, some []peer.ID) []peer.ID {
		return slices.DeleteFunc(append([]peer.ID{}, all...), func(p peer.ID) bool { return slices.Contains(some, p) })
	}
	return Change{Roster: slices.Clone(after), Joined: without(after, before), Left: without(before, after)}
}

// checkAgainst refuses an update that does not fit the round that it follows.
func (j *Job) checkAgainst(base *round.Manifest, update *weights.Model) (*reduce.Update, error) {
	e := j.engine
	sp, err := e.store.Spec(base.Spec)
	if err != nil {
		sp = j.trainer.spec // base was lost in a fork, and the layout is the same
	}
	return j.check(sp, update, sync.OnceValues(func() (*weights.Model, error) {
		e.lock.Lock()
		head := e.machine.Head()
		lease := e.hold(head)
		e.lock.Unlock()
		defer lease.Release()
		return e.read(head.Model)
	}))
}

func (j *Job) check(sp *spec.Spec, update *weights.Model, model func() (*weights.Model, error)) (*reduce.Update, error) {
	data, err := sp.Data(update, model)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	return reduce.NewUpdate(data), nil
}
