package federation

import (
	"context"
	"errors"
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
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Job is one trainer's handle on a job. Its methods are safe for concurrent
// use, but only one call of Average can be under way.
type Job struct {
	engine  *engine
	trainer *trainer
	cfg     Config
	resumed bool
	// averaging is held for the length of a call of Average.
	averaging sync.Mutex
	frozen    frozen

	mu     sync.Mutex
	base   *round.Manifest // the round that the caller was last handed
	model  *weights.Model
	roster []peer.ID
}

// Join makes the node a trainer in a job, and returns once the job has started
// and this peer holds its newest model. ctx bounds only that wait.
//
// initial gives the layout, and is a candidate for the starting model of a new
// job. Train from [Job.Model], which every trainer shares, and not from initial.
func Join(ctx context.Context, n *node.Node, cfg Config, initial *weights.Model) (*Job, error) {
	ctx, cancel := cfg.limit(ctx)
	defer cancel()
	j, err := enter(n, cfg, initial, true)
	if err != nil {
		return nil, err
	}
	e := j.engine
	e.lock.Lock()
	if err = j.catchUp(ctx); err == nil {
		_, err = j.take()
	}
	e.lock.Unlock()
	if err != nil {
		e.leave(j.trainer)
		return nil, err
	}
	if j.model == nil {
		// The job was started by Average with no model, and its first round is open.
		j.model = initial.Clone()
	}
	j.resumed = j.base.Round > 0
	return j, nil
}

// Average takes part in one round of a job, with an update that need not be
// based on the job's model. initial may be nil: a new job then has no starting
// model, and its first result is round 1.
//
// The peer stays a trainer of the job, across restarts too, so that later rounds
// wait for it. [Forget] ends that.
func Average(ctx context.Context, n *node.Node, cfg Config, initial, update *weights.Model, samples int64, opts ...Option) (Result, error) {
	ctx, cancel := cfg.limit(ctx)
	defer cancel()
	if _, err := newOffer(samples, opts); err != nil {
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
	if err == nil {
		e.lock.Lock()
		if err = j.catchUp(ctx); err == nil {
			j.base = e.machine.Head()
			j.roster = j.rosterOf(j.base)
		}
		e.lock.Unlock()
	}
	if err == nil {
		result, err = j.average(ctx, update, samples, opts)
	}

	e.lock.Lock()
	stays := e.trainer == j.trainer && (err == nil || errors.Is(err, ErrNoSamples) || e.resident != nil)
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

func enter(n *node.Node, cfg Config, model *weights.Model, start bool) (*Job, error) {
	policy, err := cfg.policy()
	if err != nil {
		return nil, err
	}
	s, err := serviceOf(n)
	if err != nil {
		return nil, err
	}
	e, err := s.current(cfg.Name)
	if err != nil {
		return nil, err
	}
	t, err := e.enrol(cfg, policy, model, start)
	if err != nil {
		return nil, err
	}
	return &Job{engine: e, trainer: t, cfg: cfg}, nil
}

// catchUp waits until this peer holds the newest model. Where rounds outrun
// downloads it settles for a whole one that was the newest when it was asked for.
func (j *Job) catchUp(ctx context.Context) error {
	e := j.engine
	downloads, last := 0, e.machine.Head()
	return e.wait(ctx, j.trainer, func() bool {
		if head := e.machine.Head(); head != last {
			downloads, last = downloads+1, head
		}
		return last != nil && (downloads > 2 || !e.machine.Behind())
	})
}

// take hands the head to the caller. It is called with the engine's lock, and
// drops it while it reads from the store.
func (j *Job) take() (*round.Manifest, error) {
	e := j.engine
	head, fresh := e.machine.Head(), e.fresh
	e.fresh.data, e.fresh.id = nil, round.Hash{}
	lease := e.hold(head)
	defer lease.Release()
	e.lock.Unlock()
	defer e.lock.Lock()

	if fresh.id != head.ID() {
		fresh.data = nil
	}
	model, err := e.load(head, fresh.data, &j.frozen)
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.base, j.model, j.roster = head, model, j.rosterOf(head)
	return head, nil
}

// rosterOf adds this peer to a roster that does not name it yet, so that a
// newcomer has the rank that the next round will give it.
func (j *Job) rosterOf(m *round.Manifest) []peer.ID {
	roster, self := m.Trainers(), j.engine.node.ID()
	if i, ok := slices.BinarySearch(roster, self); !ok {
		return slices.Insert(roster, i, self)
	}
	return roster
}

// Round is the number of the round whose model [Job.Model] returns.
func (j *Job) Round() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.base.Round
}

// Model is the model that Join or the last Average ended with. It belongs to the
// caller, who may train it in place and pass it to Average. Only its frozen
// tensors must stay as they are, since every round's model shares them.
func (j *Job) Model() *weights.Model {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.model
}

// Manifest is the record of [Job.Round].
func (j *Job) Manifest() Manifest {
	j.mu.Lock()
	defer j.mu.Unlock()
	return public(j.base)
}

// Rank is this trainer's place in the roster, from 0 to Size-1. A newcomer
// counts itself in before the others do, at the end of its first round.
func (j *Job) Rank() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Index(j.roster, j.engine.node.ID())
}

// Size is the number of trainers in the roster.
func (j *Job) Size() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.roster)
}

// Resumed reports whether the job was past its start when this trainer joined.
func (j *Job) Resumed() bool { return j.resumed }

// Status says what the job is doing and what it waits for.
func (j *Job) Status() Status {
	status, _ := j.engine.status()
	return status
}

// Leave says goodbye, so that no round waits for this trainer, and returns once
// no other trainer needs the model from it. Closing the node leaves too.
func (j *Job) Leave() error {
	j.engine.leave(j.trainer)
	j.engine.linger()
	return nil
}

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
