package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// Kind is what a call asks for. Package federation says what each promises.
type Kind uint8

// The kinds. Join and Once enrol their trainer, and the others need one that has joined.
const (
	Join Kind = iota
	Average
	Follow
	Turn
	// Once is Join and Average in one, after which the trainer stays as a resident.
	Once
)

// Call is one request of a trainer. The caller sets the exported fields.
type Call struct {
	Kind    Kind
	Trainer *Trainer
	// Updates are read until Done is called.
	Updates []Update
	// OfHeld says that the one update is from the model that the trainer holds,
	// whatever its Round.
	OfHeld  bool
	Metrics map[string]float64
	// Until is the last round in which the updates may count, or 0.
	Until int
	// Receipt says that the result has not arrived until Confirm says so.
	Receipt bool
	// WantsFile, with Receipt, asks for the result's File in place of its Model.
	WantsFile bool
	// Loan, if not nil, lets that Model lie in files.
	Loan *heap.Loan
	// Barrier asks the caller to run the user's barrier, and then to call Cleared.
	Barrier func(from *round.Manifest, next []peer.ID)
	// Done is called once. Neither it nor Barrier may block.
	Done func(*Result, error)

	engine *Engine
	// ready is what the call waits for, and next what it then does. next is nil while
	// work runs for it.
	ready func() bool
	next  func()
	// readers counts the work and the sums that read the caller's memory.
	readers int
	// err is why the call fails. It is set once.
	err error
	// ending says that the outcome is fixed, and the call only cleans up.
	ending bool

	result Result
	// base is the round after which the next offer is made.
	base         *round.Manifest
	contribution *contribution
	// offer is set from when it is made until its round is over.
	offer *offer
	// inBarrier says that the caller runs the barrier, whose error the call must not outrun.
	inBarrier bool
	// mayStopShort says that the call has a model to hand over, and only waits for a newer
	// one. stopShort says that its time has run out meanwhile.
	mayStopShort, stopShort bool
	// offered says that this call has made an offer.
	offered bool
	// room is for the round's model. It is found before the weights flow, whose buffers
	// would take part of an old model's place, and so leave it too small.
	room heap.Block
	// fresh is the data of a round's model, kept from its sum so that it need not be read back.
	fresh fresh

	logged   string
	loggedAt time.Duration
}

// Result is what a call gave.
type Result struct {
	// Round is the one whose Model and Spec these are. It is nil if Train is set.
	Round *round.Manifest
	Model *weights.Model
	Spec  *spec.Spec
	// File, if set, holds the model less its frozen tensors, and Model is nil.
	File string
	// From is the round that the trainer held before, or nil after Join.
	From                    *round.Manifest
	Included, Stale, Forked bool
	// Train answers Turn.
	Train          bool
	Sent, Received int64
}

// Begin starts a call, for a trainer that is in no other.
func (e *Engine) Begin(c *Call) {
	t := c.Trainer
	if e.ctx.Err() != nil {
		c.Done(nil, ErrClosed)
		return
	}
	c.engine, c.loggedAt, t.call, e.calls = e, e.Host.Now(), c, append(e.calls, c)
	c.afterSave([...]func(){Join: c.join, Average: c.average, Follow: c.follow, Turn: c.turn, Once: c.once}[c.Kind])
}

// Cancel cuts a call short, unless it is ending already.
func (e *Engine) Cancel(c *Call, cause error) {
	if c.engine == nil || c.ending || c.err != nil {
		return
	}
	if c.mayStopShort && (errors.Is(cause, ErrTimeout) || errors.Is(cause, context.DeadlineExceeded)) {
		c.stopShort = true
		return
	}
	if c.err = cause; errors.Is(cause, ErrTimeout) {
		c.err = fmt.Errorf("%w, waiting for %s", cause, e.outlook().Waiting)
	}
}

// Cleared says that the user's barrier has run for the next roster.
func (e *Engine) Cleared(c *Call, next []peer.ID) {
	c.inBarrier = false
	e.machine.Clear(next)
}

// wake takes the call's next step if it can, and reports whether it did.
func (c *Call) wake(saved bool) bool {
	if !c.ending && c.err == nil {
		c.err = cmp.Or(c.Trainer.err, c.missedTheEnd())
	}
	switch {
	case !c.ending && c.err != nil:
		c.fail(c.err)
	case c.next != nil && (saved || c.ending) && c.ready():
		next := c.next
		c.next = nil
		next()
	default:
		return false
	}
	return true
}

// await goes on with next once ready holds, which may be at once.
func (c *Call) await(ready func() bool, next func()) {
	if ready() {
		next()
	} else {
		c.ready, c.next = ready, next
	}
}

// afterSave goes on with next once all that the machine has been told is on disk.
func (c *Call) afterSave(next func()) { c.ready, c.next = always, next }

// read runs work that does not touch the caller's memory, so a call that is cut
// short need not wait for it.
func (c *Call) read(work func() error, next func()) { c.work(work, next, 0) }

// compute runs work that reads the caller's memory.
func (c *Call) compute(work func() error, next func()) { c.work(work, next, 1) }

func (c *Call) work(work func() error, next func(), readers int) {
	c.readers += readers
	ending := c.ending
	c.engine.background(func() func() {
		err := work()
		return func() {
			c.readers -= readers
			switch {
			case c.ending != ending: // it has been cut short meanwhile
			case err == nil:
				c.afterSave(next)
			case c.err == nil:
				c.err = err
			}
		}
	})
}

func (c *Call) fail(err error) {
	c.err = err
	c.end()
}

// end answers the caller, once nothing reads its memory any more.
func (c *Call) end() {
	e, t := c.engine, c.Trainer
	c.ending, c.next, c.room, c.fresh = true, nil, heap.Block{}, fresh{}
	if e.trainer == t {
		e.machine.Withdraw()
		e.machine.Hold(false)
	}
	c.offer = nil
	e.cancelTransfers(func(t *transfer) bool { return t.reads == c })
	c.await(func() bool { return c.readers == 0 }, func() {
		c.completeOffers(func() { c.settleTrainer(c.answer) })
	})
}

func (c *Call) answer() {
	e := c.engine
	c.Trainer.call, e.calls = nil, slices.DeleteFunc(e.calls, func(other *Call) bool { return other == c })
	c.Updates, c.contribution = nil, nil
	if c.err != nil {
		if e.trainer == nil {
			e.tellOfDisk(c.err) // it may have failed to join
		}
		c.Done(nil, c.err)
		return
	}
	result := c.result
	c.result = Result{}
	if result.Round != nil {
		e.handOver(c, &result)
	}
	c.Done(&result, nil)
}

// settleTrainer decides, for a call that has enrolled its trainer, whether that stays.
func (c *Call) settleTrainer(then func()) {
	e, t := c.engine, c.Trainer
	mayRepeat := t.Spec.Mode.AsyncUpdates > 0 && len(e.delivery.open) > 0
	switch {
	case c.Kind != Join && c.Kind != Once, c.Kind == Join && c.err == nil:
		then()
	case e.trainer != t:
		t.staged.Release()
		then()
	case c.Kind == Join && t.resumes:
		// It has not come back after all, and a goodbye would let the others go on alone.
		e.Abandon(t)
		then()
	case c.Kind == Join || c.err != nil && !errors.Is(c.err, ErrNoSamples) && e.resident == nil && !mayRepeat:
		e.Leave(t, then)
	default:
		policy := t.Policy
		policy.Barrier = false
		stay := func() {
			t.owned, t.frozen, t.base = false, frozen{}, fresh{}
			then()
		}
		if e.resident != nil && *e.resident == policy {
			stay()
			return
		}
		e.resident = &policy
		e.machine.Resave()
		e.await(e.Timing.Stall, always, stay)
	}
}

// logWait says what a call waits for: at once if the job is blocked, and otherwise
// when it takes long.
func (c *Call) logWait() {
	e := c.engine
	quiet := e.Host.Now() - c.loggedAt
	if c.ending || c.next == nil || quiet < e.Timing.Beat/TicksPerBeat || e.Log.GetLevel() > zerolog.InfoLevel {
		return
	}
	o := e.outlook()
	if o.Waiting != "" && (o.Waiting != c.logged && (o.Blocked || quiet > 5*e.Timing.Beat) || quiet > 30*e.Timing.Beat) {
		e.Log.Info().Msg("waiting for " + o.Waiting)
		c.logged, c.loggedAt = o.Waiting, e.Host.Now()
	}
}
