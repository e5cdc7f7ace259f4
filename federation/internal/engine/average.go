package engine

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sealed"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// offer is an update that waits for its round.
type offer struct {
	round.Offer
	tensors [][]byte
	// rebased is where they lie, unless that is the caller's memory.
	rebased heap.Block
	// In a secure job, hidden has them with their scales, and base the data of the model
	// that they are a change to. The opening takes that for the next model.
	hidden *sealed.Update
	base   heap.Block
	// void and barrier are the machine's verdicts, which the call has yet to act on.
	void    bool
	barrier []peer.ID
}

// offer is the one that t has made to the open round, or nil.
func (t *Trainer) offer() *offer {
	if t == nil || t.call == nil {
		return nil
	}
	return t.call.offer
}

func (c *Call) average() {
	if c.fromHeld() {
		c.check(c.pursue)
	}
}

func (c *Call) once() {
	t, initial := c.Trainer, c.Trainer.Trained
	c.enrol(func() {
		start := func() { c.catchUp(c.assumeBase) }
		if !t.Starts || c.engine.machine.Head() != nil {
			start()
			return
		}
		// The update need not wait for the job to start to be told that it is bad.
		sp, update := t.Spec, c.Updates[0].Model
		c.compute(func() error {
			_, err := checkUpdate(sp, update, func() (*weights.Model, error) { return initial, nil }, nil)
			return err
		}, start)
	})
}

// assumeBase finds the round that the update of a single call follows.
func (c *Call) assumeBase() {
	e, mode := c.engine, c.Trainer.Spec.Mode
	head, held, first := e.machine.Head(), e.delivery.settle(), e.machine.History()[0]
	known := true
	switch c.base = head; {
	case mode.AsyncUpdates == 0 && mode.Select == 0:
	// In these jobs rounds do not wait for this peer, and may have passed it by.
	case held != nil:
		c.base = held
	case first.Round == 0 && (c.Trainer.founds || head.Round == 0) && e.delivery.assumeHeld(e.Store, first, mode.AsyncUpdates > 0):
		c.base = first
	default:
		known = mode.AsyncUpdates == 0
	}
	if known || c.Updates[0].Samples == 0 {
		c.result.From = c.base
	}
	c.check(c.pursue)
}

// check turns the call's updates into its contribution.
func (c *Call) check(next func()) {
	e := c.engine
	sp := e.Store.Spec(c.base.Spec)
	if sp == nil {
		sp = c.Trainer.Spec // base was lost in a fork, and the layout is the same
	}
	if c.OfHeld {
		c.Updates[0].Round = c.base.Round
	}
	// A caller that learns of each failure itself pays for a fingerprint only then.
	eager := c.Receipt || c.Kind == Once || len(e.delivery.open) > 0
	st, base, updates := e.Store, c.base, c.Updates
	var checked *contribution
	var room heap.Block
	needsRoom := !sp.Mode.Secure() && (!c.WantsFile || !streams(sp))
	c.compute(func() (err error) {
		if checked, err = newContribution(st, sp, base, updates, eager); err == nil && needsRoom {
			room, err = heap.Place(sp.Size())
		}
		return err
	}, func() {
		c.contribution, c.room = checked, room
		next()
	})
}

// pursue takes the call one round further: it ends it if the history has the answer,
// and otherwise offers the update to the open round.
func (c *Call) pursue() {
	e, r, update := c.engine, &c.result, c.contribution
	head, async, empty := e.machine.Head(), update.spec.Mode.AsyncUpdates > 0, len(update.parts) == 0
	c.offer = nil

	fate := e.delivery.fateOf(update, e.Self, e.machine.History())
	switch {
	case fate == counted:
		r.Included = true
		if first := e.firstResult(); first != nil {
			c.hand(first)
		} else {
			c.handNewest()
		}
		return
	case !c.offered && c.refuseFinished():
		return
	case fate == unknown, async && fate == superseded, c.mayHaveCounted():
		r.Stale = true
	case async && r.From == nil:
		// Taken for a change from the newest model, it would undo all the rounds
		// that it knows nothing of.
		r.Stale = true
	case !c.moved():
		c.makeOffer(head)
		return
	case !async || empty || e.machine.History().Drops(c.base):
	case c.finishedAt(head) || c.Until > 0 && head.Round >= c.Until:
	case len(update.usable(head)) == 0:
		r.Stale = true
	default:
		c.makeOffer(head)
		return
	}
	c.handNewest()
}

// makeOffer offers the contribution to the round after head, and waits for that round.
func (c *Call) makeOffer(head *round.Manifest) {
	e, update := c.engine, c.contribution
	if update.spec.Mode.AsyncUpdates > 0 && len(update.parts) > 0 {
		e.machine.Hold(true)
	}
	if c.base, c.fresh = head, (fresh{}); !update.needsRebase(head) {
		c.hide(update.offerOn(head, heap.Block{}, nil))
		return
	}
	st, lease := e.Store, e.Store.HoldRound(head)
	var data, held heap.Block
	var o *offer
	c.read(func() (err error) {
		defer lease.Release()
		data, held, err = update.readBases(st, head)
		return err
	}, func() {
		c.compute(func() error {
			o = update.offerOn(head, data, held.Data)
			return nil
		}, func() { c.unlessMoved(func() { c.hide(o) }) })
	})
}

// unlessMoved goes on with next if the round is still open.
func (c *Call) unlessMoved(next func()) {
	if c.moved() {
		c.pursue()
	} else {
		next()
	}
}

func (c *Call) sendOffer(o *offer) {
	e := c.engine
	if o.ID = e.Host.Random() | 1; o.Samples > 0 {
		o.ID = e.delivery.noteOffer(c.base, o.ID, c.contribution, c.Kind == Once)
		if c.Kind == Once {
			e.machine.Resave()
		}
	}
	c.offer, c.offered, o.Rates = o, true, e.rates.list()
	e.machine.Offer(o.Offer)
	c.awaitRound(o)
}

func (c *Call) awaitRound(o *offer) {
	c.awaitUnlessOver(func() bool { return !c.inBarrier && (c.moved() || o.void || o.barrier != nil) }, func() {
		switch {
		case c.moved():
			c.pursue()
		case o.void:
			c.fail(fmt.Errorf("round %d: %w; the model is unchanged", c.base.Round+1, ErrNoSamples))
		default:
			c.inBarrier = true
			c.Barrier(c.result.From, o.barrier)
			o.barrier = nil
			c.awaitRound(o)
		}
	})
}

// completeOffers takes the fingerprint of an update whose call has failed, so that
// the call can be known when it is repeated.
func (c *Call) completeOffers(next func()) {
	update := c.contribution
	if c.err == nil || !c.offered || update.fingerprint != 0 || len(update.parts) == 0 {
		next()
		return
	}
	var fingerprint uint64
	c.compute(func() error {
		fingerprint = update.takeFingerprint()
		return nil
	}, func() {
		c.engine.delivery.setFingerprint(fingerprint)
		next()
	})
}
