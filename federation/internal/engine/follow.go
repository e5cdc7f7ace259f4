package engine

import (
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
)

// The calls that offer nothing, and the steps that end every call.

func (c *Call) join() {
	c.enrol(func() {
		c.catchUp(func() { c.hand(c.engine.machine.Head()) })
	})
}

func (c *Call) follow() {
	if c.fromHeld() && !c.refuseFinished() {
		c.awaitUnlessOver(c.moved, c.handNewest)
	}
}

func (c *Call) turn() {
	if !c.fromHeld() || c.refuseFinished() {
		return
	}
	e, selects := c.engine, c.Trainer.Spec.Mode.Select > 0
	called := func() bool { return !selects || !e.machine.Behind() && slices.Contains(e.machine.Selected(), e.Self) }
	c.awaitUnlessOver(func() bool { return c.moved() || called() }, func() {
		if selects && c.moved() {
			c.handNewest()
			return
		}
		c.result.Train = true
		c.end()
	})
}

// fromHeld starts from the round that the trainer is known to hold, or ends the call.
func (c *Call) fromHeld() bool {
	c.base = c.engine.delivery.settle()
	if c.result.From = c.base; c.base == nil || c.engine.trainer != c.Trainer {
		c.fail(ErrClosed)
	}
	return !c.ending
}

func (c *Call) finishedAt(m *round.Manifest) bool {
	last, final := c.Trainer.Policy.Last, c.engine.machine.Final()
	return last > 0 && m.Round >= last || final > 0 && m.Round >= final
}

// refuseFinished ends the call if there is no round after its base, unless that was lost.
func (c *Call) refuseFinished() bool {
	switch m := c.engine.machine; {
	case !c.finishedAt(c.base) || m.History().Drops(c.base):
	case m.Final() > 0:
		c.fail(fmt.Errorf("%w: a trainer has ended %q at round %d; to train on, start a job of another name from its model", ErrFinished, c.engine.Job, m.Final()))
	default:
		c.fail(fmt.Errorf("%w: %q is at round %d, and its last is %d; raise `rounds` to go on", ErrFinished, c.engine.Job, c.base.Round, c.Trainer.Policy.Last))
	}
	return c.ending
}

// awaitUnlessOver is await for something that will not come once a trainer ends the job.
func (c *Call) awaitUnlessOver(ready func() bool, next func()) {
	c.await(func() bool { return ready() || !c.moved() && !c.inBarrier && c.engine.machine.Over() }, func() {
		if ready() || !c.refuseFinished() {
			next()
		}
	})
}

// missedTheEnd is the error of a trainer whose secure job has finished without it.
func (c *Call) missedTheEnd() error {
	e := c.engine
	if e.trainer != c.Trainer || !c.Trainer.Spec.Mode.Secure() {
		return nil
	}
	end := e.machine.Ended()
	if end == nil {
		return nil
	}
	return fmt.Errorf("%w: %q ended at round %d, and no member may keep a secure job's model for others; it is held by %s, so start one of those peers and try again",
		ErrFinished, e.Job, end.Head.Round, round.Names(end.Holders))
}

func (c *Call) moved() bool { return c.engine.machine.Head().ID() != c.base.ID() }

// catchUp waits until this peer holds the newest model. Where rounds outrun
// downloads it settles for a whole one that was the newest when it was asked for.
func (c *Call) catchUp(next func()) {
	m := c.engine.machine
	downloads, last := 0, m.Head()
	c.await(func() bool {
		if head := m.Head(); head != last {
			downloads, last = downloads+1, head
		}
		return last != nil && (c.stopShort || downloads > 2 || !m.Behind())
	}, next)
}

func (c *Call) handNewest() {
	e, m := c.engine, c.engine.machine
	hand := func() {
		c.mayStopShort = false
		// After a fork, the history may tell otherwise than before the wait.
		if c.contribution != nil {
			c.result.Included = e.delivery.fateOf(c.contribution, e.Self, m.History()) == counted
			c.result.Stale = c.result.Stale && !c.result.Included
		}
		c.hand(m.Head())
	}
	if _, in := m.Head().Contribution(e.Self); in && c.Kind != Follow && c.Kind != Turn {
		hand() // it is at hand, and waiting for a newer one would cost a download
	} else {
		c.mayStopShort = true
		c.catchUp(hand)
	}
}

// hand ends the call with the model of a stored round.
func (c *Call) hand(m *round.Manifest) {
	e, t, r := c.engine, c.Trainer, &c.result
	r.Round, r.Spec = m, e.Store.Spec(m.Spec)
	// Join and Turn have no way to say it, so the next call does.
	if c.Kind != Join && c.Kind != Turn {
		r.Forked = e.machine.Lost() || !r.Included && e.machine.History().Drops(c.base)
	}
	c.logMissed()
	c.warnOfDroppedMetrics(m)
	e.delivery.prepare(e.Store, m)

	st, made := e.Store, c.fresh
	c.fresh, c.room = fresh{}, heap.Block{}
	if c.WantsFile && !m.Model.IsZero() {
		r.File = st.Path(store.Blob{Kind: store.Model, Hash: m.Model})
	}
	if made.id != m.ID() || r.File == "" && !c.Loan.Hold(made.Block) {
		made = fresh{}
	}
	switch {
	case r.File != "" && made.id == m.ID():
		c.end()
	case r.File != "":
		c.read(func() error { return verify(st, m.Model) }, c.end)
	case made.Data != nil && t.frozen.hash == r.Spec.Frozen:
		r.Model = t.frozen.addTo(r.Spec.Model(made.Data), c.Loan)
		c.end()
	default:
		loaded := loading{spec: r.Spec, round: m, data: made.Data, frozen: t.frozen, lease: st.HoldRound(m), loan: c.Loan}
		c.read(func() error { return loaded.load(st) }, func() {
			r.Model, t.frozen = loaded.model, loaded.frozen
			c.end()
		})
	}
}

func (c *Call) logMissed() {
	r, mode, log := &c.result, c.Trainer.Spec.Mode, &c.engine.Log
	switch {
	case c.contribution == nil || len(c.contribution.parts) == 0 || r.Included || r.Forked:
	case r.Stale && mode.Secure():
		log.Warn().Int("round", r.Round.Round).Msg("this update may have been summed before, and a second sum could give it away, so it is dropped as stale; train from the newest model")
	case r.Stale && r.From == nil:
		log.Warn().Int("round", r.Round.Round).Msg("this peer has handed out no model of this asynchronous job since it started, so the update is dropped as stale; train from the newest model")
	case r.Stale:
		log.Warn().Int("round", r.Round.Round).Msgf("this trainer's update, from round %d, is too stale and is dropped; going on from the newest model", r.From.Round)
	case mode.AsyncUpdates == 0 && mode.Select == 0:
		log.Warn().Int("round", r.Round.Round).Msgf("round %d went on without this trainer's update; going on from the newest model", c.base.Round+1)
	}
}
