package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/receipt"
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
func (j *Job) Average(ctx context.Context, update *weights.Model, samples int64, opts ...Option) (Result, error) {
	return j.tell(ctx, func(ctx context.Context) (Result, error) {
		return j.average(ctx, []Update{{Model: update, Samples: samples, Round: j.Round()}}, opts)
	})
}

// AverageAll is Average for a trainer that collects the updates of others. It
// offers up to 64, which may have been trained from different rounds, as one
// contribution. Those that are too stale are left out: in a synchronous job, all
// that are not of the newest round. The [Manifest.Bases] of the round that counts
// them says which those were. The result is the newest round, which may be later.
func (j *Job) AverageAll(ctx context.Context, updates []Update, opts ...Option) (Result, error) {
	return j.tell(ctx, func(ctx context.Context) (Result, error) { return j.average(ctx, updates, opts) })
}

// tell is call, and adds to the result that rounds have been lost since the last
// one that arrived.
func (j *Job) tell(ctx context.Context, do func(context.Context) (Result, error)) (Result, error) {
	r, err := j.call(ctx, do)
	if err != nil {
		return r, err
	}
	e := j.engine
	e.lock.Lock()
	lost := e.machine.Lost()
	e.lock.Unlock()
	if !lost {
		return r, nil
	}
	told := func() {
		e.lock.Lock()
		defer e.lock.Unlock()
		e.machine.Told()
	}
	if asked := receipt.Asked(ctx); asked != nil {
		asked.OnConfirm(told)
	} else {
		told()
	}
	r.Forked = true
	return r, nil
}

// Follow offers nothing, and returns the newest model once that is newer than
// [Job.Round]. A synchronous round still waits for this trainer's offer.
func (j *Job) Follow(ctx context.Context) (Result, error) {
	return j.tell(ctx, func(ctx context.Context) (Result, error) { return j.follow(ctx, func() bool { return false }) })
}

// Turn says whether to train from [Job.Model]. Unless the job selects trainers,
// it returns true at once. Otherwise it returns true once this trainer is selected
// or must replace one that was, and false once it has taken a newer model instead.
func (j *Job) Turn(ctx context.Context) (train bool, err error) {
	m, self := j.engine.machine, j.engine.node.ID()
	_, err = j.call(ctx, func(ctx context.Context) (Result, error) {
		if train = j.cfg.Select == 0; train {
			return Result{}, nil
		}
		return j.follow(ctx, func() bool {
			train = !m.Behind() && slices.Contains(m.Selected(), self)
			return train
		})
	})
	return train && err == nil, err
}

// call runs one of the calls that may hand over a model.
func (j *Job) call(ctx context.Context, do func(context.Context) (Result, error)) (Result, error) {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	if !j.averaging.TryLock() {
		return Result{}, fmt.Errorf("%w: another call of Average, Follow or Turn is under way", ErrBusy)
	}
	defer j.averaging.Unlock()
	j.engine.lock.Lock()
	j.rewind()
	mayRepeat := j.engine.cut.offeredOn != nil
	j.engine.lock.Unlock()
	began, base, before := time.Now(), j.base, j.roster
	if j.finishedAt(base) && !mayRepeat {
		return Result{}, j.errFinished()
	}
	result, err := do(ctx)
	if err != nil || j.base == base && !result.Included {
		return Result{}, err
	}
	result.Manifest, result.Model, result.Elapsed = public(j.base), j.Model(), time.Since(began)
	if j.cfg.AfterScale != nil && !slices.Equal(before, j.roster) {
		j.cfg.AfterScale(change(before, j.roster))
	}
	return result, nil
}

func (j *Job) errFinished() error {
	return fmt.Errorf("%w: %q is at round %d, and its last is %d; raise `rounds` to go on", ErrFinished, j.cfg.Name, j.base.Round, j.cfg.Rounds)
}

func (j *Job) finishedAt(m *round.Manifest) bool { return j.cfg.Rounds > 0 && m.Round >= j.cfg.Rounds }

// follow takes the next model, unless instead comes to hold first.
func (j *Job) follow(ctx context.Context, instead func() bool) (r Result, err error) {
	e, base := j.engine, j.base
	e.lock.Lock()
	defer e.lock.Unlock()
	moved := func() bool { return e.machine.Head().ID() != base.ID() }
	if err := e.wait(ctx, j.trainer, func() bool { return moved() || instead() }); err != nil || !moved() {
		return r, err
	}
	_ = j.catchUp(ctx) // if this fails, the model at hand is still newer than the caller's
	head, err := j.take(ctx)
	if err == nil {
		_, r.Forked = j.fate(base, head)
	}
	return r, err
}

func (j *Job) average(ctx context.Context, updates []Update, opts []Option) (r Result, err error) {
	c, err := j.newContribution(updates, opts)
	if err != nil {
		return r, err
	}
	e, from := j.engine, j.base.Round
	e.lock.Lock()
	defer e.lock.Unlock()
	defer func() { e.fresh = fresh{} }()
	defer func() {
		if e.cut.offeredOn != nil {
			e.unlocked(func() { c.hashOnce() })
		}
	}()
	if first := j.repeated(c); first != nil {
		_, err = j.takeRound(ctx, first)
		return Result{Included: true}, err
	} else if j.finishedAt(j.base) {
		return r, j.errFinished()
	}
	base, resumed := j.base, false
	if c.spec.Mode.Buffer > 0 && len(c.parts) > 0 {
		if resumed = e.cut.offeredOn != nil; resumed {
			base = e.cut.offeredOn
		}
		j.hold(true)
		defer j.hold(false)
	}
	for ; ; resumed = false {
		o, err := j.exchange(ctx, c, base)
		if err != nil {
			return r, err
		}
		head := e.machine.Head()
		r.Sent, r.Received = r.Sent+o.sent, r.Received+o.received
		var counted uint64
		counted, r.Forked = j.fate(base, head)
		r.Included = counted != 0 && (counted == o.ID || e.repeats(c, counted))
		over := j.finishedAt(head) || c.until > 0 && head.Round >= c.until
		if r.Included || r.Forked || c.spec.Mode.Buffer == 0 || len(c.parts) == 0 || over {
			break
		}
		// Only the history can show that an offer did not count, and so may be made again.
		known := o.ID == 0 && !resumed || j.next(base, head) != nil
		// An update whose forerunner counted would add the same change again.
		if r.Stale = !known || e.cut.updates[counted] != nil || len(c.fresh(head)) == 0; r.Stale {
			break
		}
		base, e.fresh = head, fresh{}
	}
	if _, counted := e.machine.Head().Contribution(e.node.ID()); !counted {
		_ = j.catchUp(ctx) // if this fails, the model at hand is still newer than the caller's
	}
	head, err := j.take(ctx)
	if err == nil && r.Included && e.cut.offeredOn != nil && e.cut.result == nil {
		e.cut.result, e.cut.lease = head, e.hold(head)
	}
	switch {
	case err != nil || r.Included || r.Forked || len(c.parts) == 0:
	case r.Stale:
		e.log.Warn().Int("round", head.Round).Msgf("this trainer's update, from round %d, is too stale and is dropped; going on from the newest model", from)
	case c.spec.Mode.Buffer == 0 && c.spec.Mode.Select == 0:
		e.log.Warn().Int("round", head.Round).Msgf("round %d went on without this trainer's update; going on from the newest model", from+1)
	}
	return r, err
}

// hold is called with the engine's lock.
func (j *Job) hold(holding bool) {
	if e := j.engine; e.trainer == j.trainer {
		e.machine.Hold(holding)
		e.wake()
	}
}

// exchange offers a contribution to the round after base, and waits until the
// head has moved on. If it has already, the offer is empty. It is called with the
// engine's lock.
func (j *Job) exchange(ctx context.Context, c *contribution, base *round.Manifest) (o *offer, err error) {
	e, t := j.engine, j.trainer
	moved := func() bool { return e.machine.Head().ID() != base.ID() }
	if t.err != nil || moved() {
		return &offer{}, t.err
	}
	lease := e.hold(base)
	e.unlocked(func() {
		if o, err = c.offerOn(e, base); err == nil {
			o.room = heap.Dirty(c.spec.Size())
		}
	})
	if lease.Release(); err != nil || t.err != nil || moved() {
		return &offer{}, errors.Join(err, t.err)
	}

	if t.offer = o; o.Samples > 0 {
		e.noteOffer(o.ID, c, base)
	}
	defer func(o *offer) {
		if e.trainer == t {
			e.machine.Withdraw()
			e.step()
		}
		t.offer, o.room = nil, nil
		e.unlocked(o.readers.Wait)
	}(o)
	e.machine.Offer(o.Offer)
	e.step()
	for !moved() {
		err := e.wait(ctx, t, func() bool { return moved() || o.void || o.barrier != nil })
		switch {
		case moved():
			continue
		case err == nil && o.void:
			return nil, fmt.Errorf("round %d: %w; the model is unchanged", base.Round+1, ErrNoSamples)
		case err == nil:
			err = j.runBarrier(ctx, o)
		}
		if err != nil {
			return nil, err
		}
	}
	return o, nil
}

// runBarrier is called with the engine's lock, and drops it for the user's code.
func (j *Job) runBarrier(ctx context.Context, o *offer) (err error) {
	e, next := j.engine, o.barrier
	o.barrier = nil
	if e.unlocked(func() { err = j.cfg.BeforeScale(ctx, change(j.roster, next)) }); err != nil {
		return fmt.Errorf("the barrier before scaling: %w", err)
	}
	e.machine.Clear(next)
	e.step()
	return nil
}

// next finds, in the history that leads to head, the round after that of base.
func (j *Job) next(base, head *round.Manifest) *round.Manifest {
	if head.Parent == base.ID() {
		return head
	}
	history := j.engine.store.History()
	if i := slices.IndexFunc(history, func(m *round.Manifest) bool { return m.Round == base.Round+1 }); i >= 0 {
		return history[i]
	}
	return nil
}

// fate gives the ID of this peer's offer that the round after base counted, or 0.
func (j *Job) fate(base, head *round.Manifest) (counted uint64, forked bool) {
	next := j.next(base, head)
	if next == nil {
		return 0, head.Round <= base.Round || head.JobID != base.JobID
	}
	c, _ := next.Contribution(j.engine.node.ID())
	return c.Offer, next.Parent != base.ID()
}

func change(before, after []peer.ID) Change {
	without := func(all, some []peer.ID) []peer.ID {
		return slices.DeleteFunc(append([]peer.ID{}, all...), func(p peer.ID) bool { return slices.Contains(some, p) })
	}
	return Change{Roster: slices.Clone(after), Joined: without(after, before), Left: without(before, after)}
}
