package federation

import (
	"context"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Job is one trainer's handle on a job. Its methods are safe for concurrent
// use, but only one call of Average, AverageAll, Follow or Turn can be under way.
type Job struct {
	engine  *engine
	trainer *trainer
	cfg     Config
	resumed bool
	// averaging is held for the length of such a call.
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
		_, err = j.take(context.Background()) // Join gives no receipts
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
func (j *Job) take(ctx context.Context) (*round.Manifest, error) {
	return j.takeRound(ctx, j.engine.machine.Head())
}

func (j *Job) takeRound(ctx context.Context, head *round.Manifest) (*round.Manifest, error) {
	e := j.engine
	fresh := e.fresh
	e.fresh.data, e.fresh.id = nil, round.Hash{}
	lease := e.hold(head)
	defer lease.Release()
	if fresh.id != head.ID() {
		fresh.data = nil
	}
	var model *weights.Model
	var err error
	if e.unlocked(func() { model, err = e.load(head, fresh.data, &j.frozen) }); err != nil {
		return nil, err
	}
	if e.trainer == j.trainer {
		j.deliver(ctx, head)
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

// Model is the model that Join or the last round handed over. It belongs to the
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

// Abandon stops training with no goodbye, as a crash would. The trainer keeps its
// seat, which still counts toward the quorum, and takes it up again with [Join].
// It does nothing after Leave.
func (j *Job) Abandon() {
	e := j.engine
	e.lock.Lock()
	defer e.lock.Unlock()
	if e.trainer == j.trainer {
		e.dismiss(ErrClosed)
		e.machine.Halt()
		e.step()
	}
}
