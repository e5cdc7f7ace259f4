package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/weights"
)

// Pending is a round that runs while its trainer trains on. Use it from one goroutine.
type Pending struct {
	job     *Job
	offered *weights.Model
	buffers []string
	last    int // the round after which no progress is kept, or 0
	began   time.Time
	taken   bool

	// These are set before done is closed.
	done   chan struct{}
	result *engine.Result
	err    error
}

// Submit is Average for a trainer that does not wait. It offers a copy of the update, so
// the caller may go on training that at once. ctx bounds the whole round, and
// Config.BeforeScale runs in another goroutine.
//
// The job stays at its round, and is busy, until the caller has taken [Pending.Result].
func (j *Job) Submit(ctx context.Context, update *weights.Model, samples int64, opts ...Option) (*Pending, error) {
	if j.cfg.Select > 0 {
		return nil, errors.New("with `select`, a trainer does not know whether it is to train until the round has ended; use Average")
	} else if j.account != nil {
		return nil, fmt.Errorf("%w: a private job's steps are sums, which cannot run during a round; use Average", ErrInvalid)
	}
	offered, err := j.latest().Spec.Copy(update)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	buffers, err := matchBuffers(j.cfg.Buffers, offered)
	if err != nil {
		return nil, err
	}
	c, err := newOffer(engine.Average, []Update{{Model: offered, Samples: samples}}, opts)
	if err != nil {
		return nil, err
	}
	if c.OfHeld = true; !j.calling.TryLock() {
		return nil, errCalling
	}
	p := &Pending{job: j, offered: offered, buffers: buffers, last: c.Until, began: time.Now(), done: make(chan struct{})}
	if rounds := j.cfg.Rounds; rounds > 0 && (p.last == 0 || rounds < p.last) {
		p.last = rounds
	}
	go func() {
		defer close(p.done)
		p.result, p.err = j.run(ctx, c)
	}()
	return p, nil
}

// Done is closed once Result would not wait.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Result waits for the round. Its Model, which is then [Job.Model], is the round's plus the
// change from the submitted update to trained, which is only read. Buffers and integers
// that training has changed keep the values of trained.
//
// The last round, by Config.Rounds or [Until], gives just its own model, so that all
// trainers end with the same. So does a trained of nil.
//
// If trained does not fit the job, the error is [ErrBadUpdate], and Result can be called
// again. After any other error, the job is as after a failed Average.
func (p *Pending) Result(trained *weights.Model) (Result, error) {
	if p.taken {
		return Result{}, errors.New("this round's result has been taken already")
	}
	<-p.done
	if r := p.result; p.err == nil && trained != nil && (p.last == 0 || r.Round.Round < p.last) {
		if err := r.Spec.Carry(r.Model, p.offered, trained, p.buffers); err != nil {
			return Result{}, fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
	}
	r := p.result
	p.taken, p.offered, p.result = true, nil, nil
	defer p.job.calling.Unlock()
	if p.err != nil {
		return Result{}, p.err
	}
	return p.job.take(r, p.began), nil
}
