package federation

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Job is one trainer's handle on a job. Its methods are safe for concurrent
// use, but only one call of Average, AverageAll, Submit, Follow, Turn or Sum can be under way.
type Job struct {
	owner   *service.Owner
	trainer *engine.Trainer
	node    *node.Node
	self    peer.ID
	cfg     Config
	resumed bool
	// calling is held for the length of such a call.
	calling sync.Mutex

	mu sync.Mutex
	// held is the last result with a model. It is replaced, and never changed.
	held *engine.Result
	// made counts the sums since a round.
	made sumCount

	// account is nil unless the job is private. stepped says that NoisySum has been called since held.
	account *account
	stepped atomic.Bool
}

// Join makes the node a trainer in a job, and returns once the job has started
// and this peer holds its newest model. ctx bounds only that wait.
//
// initial gives the layout, and is a candidate for the starting model of a new
// job. Train from [Job.Model], which every trainer shares, and not from initial.
func Join(ctx context.Context, n *node.Node, cfg Config, initial *weights.Model) (*Job, error) {
	if joining.IsTrial(ctx) {
		if _, err := cfg.policy(); err != nil {
			return nil, err
		}
		_, err := cfg.account(n)
		return nil, err
	}
	j, err := enter(ctx, n, cfg, &engine.Call{Kind: engine.Join}, initial, true)
	if err != nil {
		return nil, err
	}
	if j.held.Model == nil {
		// The job was started by Average with no model, and its first round is open.
		if j.held.Model = initial; heap.Borrowed(ctx) == nil {
			j.held.Model = initial.Clone()
		}
	}
	if j.account != nil {
		if err := j.account.open(j); err != nil {
			return nil, errors.Join(err, j.Leave())
		}
	}
	j.resumed = j.held.Round.Round > 0
	j.owner.OpenSums(j.trainer, j.Round)
	return j, nil
}

// enter runs a call that makes the node a trainer. model gives the layout and, if
// starts is set, the starting weights.
func enter(ctx context.Context, n *node.Node, cfg Config, c *engine.Call, model *weights.Model, starts bool) (*Job, error) {
	cfg, err := cfg.withStudy()
	if err != nil {
		return nil, err
	}
	cfg.Secure = cfg.Secure || cfg.Epsilon != 0
	ctx, cancel := cfg.limit(ctx)
	defer cancel()
	if c.Trainer, err = cfg.trainer(model, starts, n.Logger()); err != nil {
		return nil, err
	}
	if !c.Trainer.Spec.Method().Admits(n.ID()) {
		return nil, cfg.notListed(n)
	}
	account, err := cfg.account(n)
	if err != nil {
		return nil, err
	}
	s, err := serve(n)
	if err != nil {
		return nil, err
	}
	if cfg.Sites != nil {
		_ = n.ListNames(service.NamesKey(cfg.Name), cfg.Sites) // they have been checked
	}
	if o := s.Find(cfg.Name); cfg.Secure && (o == nil || !o.Snapshot().Trains) {
		cfg.warnOfLeaks(c.Trainer.Spec, n.Logger())
	}
	j, pending := &Job{trainer: c.Trainer, node: n, self: n.ID(), cfg: cfg, account: account}, newCall(ctx, n.ID(), c)
	if j.owner, err = s.Do(cfg.Name, pending.begin); err != nil {
		return nil, err
	}
	j.held, err = pending.wait(ctx, j.owner, cfg)
	return j, shown(n).InError(err)
}

func (j *Job) latest() *engine.Result {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.held
}

// Round is the number of the round whose model [Job.Model] returns.
func (j *Job) Round() int { return j.latest().Round.Round }

// Model is the model that Join or the last round handed over. It belongs to the
// caller, who may train it in place and pass it to Average. Only its frozen
// tensors must stay as they are, since every round's model shares them.
func (j *Job) Model() *weights.Model { return j.latest().Model }

// Manifest is the record of [Job.Round].
func (j *Job) Manifest() Manifest { return public(j.latest().Round) }

// Rank is this trainer's place in the roster, from 0 to Size-1. A newcomer
// counts itself in before the others do, at the end of its first round.
func (j *Job) Rank() int { return slices.Index(rosterOf(j.latest().Round, j.self), j.self) }

// Size is the number of trainers in the roster.
func (j *Job) Size() int { return len(rosterOf(j.latest().Round, j.self)) }

// Resumed reports whether the job was past its start when this trainer joined.
func (j *Job) Resumed() bool { return j.resumed }

// Status says what the job is doing and what it waits for.
func (j *Job) Status() Status { return statusOf(j.node, j.cfg.Name, j.owner.Snapshot()) }

// Leave says goodbye, so that no round waits for this trainer, and returns once
// no other trainer needs the model from it. Closing the node leaves too.
func (j *Job) Leave() error {
	left := make(chan struct{})
	if j.owner.Do(func(e *engine.Engine) { e.Leave(j.trainer, func() { e.Linger(func() { close(left) }) }) }) {
		<-left
	}
	return nil
}

// Abandon stops training with no goodbye, as a crash would. The trainer keeps its
// seat, which still counts toward the quorum, and takes it up again with [Join].
// It does nothing after Leave.
func (j *Job) Abandon() {
	j.owner.Do(func(e *engine.Engine) { e.Abandon(j.trainer) })
}
