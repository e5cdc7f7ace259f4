package engine

import (
	"io"
	"maps"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sealed"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

// A secure round, from the offer to the sealed sum.

// takeKey gives the machine the key that a trainer with this spec needs.
func (e *Engine) takeKey(sp *spec.Spec) {
	var key secure.PrivateKey
	if has := e.machine.Party() != nil; has == sp.Mode.Secure() {
		return
	} else if !has {
		e.draw(key[:])
	}
	e.machine.SetKey(key)
}

func (e *Engine) draw(secret []byte) {
	if _, err := io.ReadFull(e.Entropy, secret); err != nil {
		panic(err) // as crypto/rand does
	}
}

// hide goes on to send an offer. In a secure job it first takes the values of the metrics
// out, and measures the update against the round's model.
func (c *Call) hide(o *offer) {
	e, sp := c.engine, c.contribution.spec
	if o.Metrics = c.Metrics; sp.Mode.Secure() {
		o.Metrics = maps.Clone(c.Metrics)
		for name := range o.Metrics {
			o.Metrics[name] = 0
		}
		e.draw(o.Nonce[:])
	}
	if !sp.Mode.Secure() || o.Samples == 0 {
		c.sendOffer(o)
		return
	}
	st, model, lease, metrics := e.Store, c.base.Model, e.Store.HoldRound(c.base), c.Metrics
	if t := c.Trainer; t.base.id == c.base.ID() {
		o.base = t.base.Block
	}
	c.Trainer.base = fresh{}
	c.read(func() (err error) {
		defer lease.Release()
		if o.base.Data == nil {
			o.base, err = loadAfter(st, model, len(sp.Header), sp.Size(), nil)
		}
		return err
	}, func() {
		c.compute(func() error {
			o.hidden = sp.Sealed().Measure(o.tensors, sp.Tensors(o.base.Data), metrics)
			return nil
		}, func() { c.unlessMoved(func() { c.sendOffer(o) }) })
	})
}

// startSealedSum runs the sum of scales, and then that of the vector.
func (e *Engine) startSealedSum(t *transfer) {
	plan := t.task.Plan
	scales, vector := plan.ScaleSum(e.Job), plan.Sum(e.Job)
	vector.Proposer = "" // by then the plan is out
	// then goes on with next, unless the step before has failed.
	then := func(next func()) func(error) {
		return func(err error) {
			if err != nil {
				e.endTransfer(t, nil, nil, err)
			} else {
				next()
			}
		}
	}
	if !t.task.Receives {
		e.runSum(t, scales, treesum.Local{}, then(func() {
			e.runSum(t, vector, treesum.Local{}, func(err error) { e.endTransfer(t, nil, nil, err) })
		}))
		return
	}

	o := e.newOutcome(t, *plan.Draft)
	v := o.spec.Sealed().Lay(plan.Draft)
	o.header, o.optimizer = v.Header(), nil
	var part *sealed.Part
	if t.task.Contributes {
		if o.offer = t.trainer.offer(); o.offer == nil || o.offer.hidden == nil {
			e.endTransfer(t, nil, nil, errOver)
			return
		}
		part = v.Part(e.Self, e.machine.Party(), o.offer.hidden, e.Entropy)
	}

	var first treesum.Local
	prepare := func() (err error) {
		if o.result, err = heap.Place(v.Size()); err != nil {
			return unfit{err}
		}
		if part == nil {
			return nil
		}
		own, err := part.Scales()
		first = treesum.Local{Update: treesum.NewUpdate([][]byte{own}), Result: make([]byte, len(own))}
		return err
	}
	agree := func() error {
		if part == nil {
			return nil
		}
		o.local.Update = treesum.ComputedUpdate(part.Write)
		return part.Agree(first.Result)
	}
	e.attempt(prepare, then(func() {
		e.runSum(t, scales, first, then(func() {
			e.attempt(agree, func(err error) {
				if err != nil {
					e.Log.Warn().Msgf("round %d is tried again: %v", plan.Draft.Round, err)
				}
				then(func() { e.sumInto(t, vector, o) })(err)
			})
		}))
	}))
}

// mayHaveCounted reports whether a secure round may have summed this update although
// fateOf cannot tell so. Another sum with it could then give it away.
func (c *Call) mayHaveCounted() bool {
	e, update := c.engine, c.contribution
	d, history := &e.delivery, e.machine.History()
	if !update.spec.Mode.Secure() || len(update.parts) == 0 {
		return false
	}
	known := map[uint64]bool{}
	for _, o := range d.open {
		if known[o.ID] = true; o.Fingerprint == update.fingerprint && !history.Has(o.After) {
			return true
		}
	}
	if c.Kind != Once {
		return false // its trainer has been handed a model since the peer started
	}
	// The record of offers may be lost, and this call may repeat one of them.
	for at := d.delivered + 1; at <= history.Head().Round; at++ {
		m := history.At(at)
		if m == nil {
			return true
		}
		if mine, in := m.Contribution(e.Self); in && !known[mine.Offer] {
			return true
		}
	}
	return false
}

// warnOfDroppedMetrics tells a trainer once that a round has left out one of its metrics.
func (c *Call) warnOfDroppedMetrics(m *round.Manifest) {
	if _, in := m.Contribution(c.engine.Self); !in || !m.Secure() || c.Trainer.warned {
		return
	}
	for name := range c.Metrics {
		if _, kept := m.Metrics[name]; !kept {
			c.Trainer.warned = true
			c.engine.Log.Warn().Msgf("metric %q is left out, since a secure round takes only those that three trainers report", name)
			return
		}
	}
}
