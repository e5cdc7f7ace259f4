package sim

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// client is a site's training program.
type client struct {
	*node
	policy round.Policy
	// size is that of its model, if it is not the job's.
	size int
	// skewed says that its optimizer gives other bits than the rest.
	skewed bool
	// single says that it makes single calls, as a script with `average` does. It then
	// outlives its peer's process. Otherwise it joins, and dies with that process.
	single bool
	// receipts says that its results pass through the HTTP API, and may not arrive.
	receipts bool
	// loops says that it trains by itself. In a scenario it does as it is told.
	loops bool
	// late keeps it from joining until the founders have started the job.
	late bool

	trainer *engine.Trainer // once it has joined
	call    *engine.Call    // under way
	// held is the round that it has got last.
	held *round.Manifest
	// update is the one for which it has no result yet, and losses the disk's when it made that.
	update *update
	losses int
	// lost says that its peer has dropped rounds, and it has yet to be told.
	lost bool
	// dropsResult keeps the next result from arriving.
	dropsResult bool
}

func (c *client) peerIsUp() { c.rest(c.latency()) }

func (c *client) peerIsDown() {
	if c.trainer, c.call, c.held = nil, nil, nil; !c.single || !c.receipts {
		c.update = nil
	}
}

// rest has a client that loops take its next step after a while.
func (c *client) rest(d time.Duration) {
	if p := c.process; c.loops && p != nil {
		p.later(d, c.step)
	}
}

func (c *client) step() {
	switch {
	case c.process.onExit != nil:
	case c.late && c.head == nil && !c.started():
		c.rest(sec)
	case !c.single && c.trainer == nil:
		c.join()
	case c.update != nil && (c.losses == c.disk.losses || c.mode.Secure()) && c.chance(0.9):
		c.average()
	case !c.single && c.update == nil && c.mode.Select > 0:
		c.begin(&engine.Call{Kind: engine.Turn, Trainer: c.trainer})
	default:
		c.train()
	}
}

// started reports whether every founder has a round, so that newcomers cannot, if they
// are cut off, rightly found a job of their own.
func (w *world) started() bool {
	for _, n := range w.nodes {
		if n.client != nil && !n.client.late && n.head == nil {
			return false
		}
	}
	return true
}

func (c *client) train() {
	samples := int64(len(c.updates) + 1)
	if c.chance(c.loss / 2) {
		samples = 0
	}
	c.newUpdate(samples, c.rng.NormFloat64())
	c.process.later(c.between(10*ms, c.pace*pick[time.Duration](&c.clock, 1, 1, 1, 10)), c.average)
}

func (c *client) newUpdate(samples int64, value float64) {
	c.update, c.losses = &update{by: c.node, samples: samples, value: value, base: c.held}, c.disk.losses
	c.updates[samples] = c.update
}

func (c *client) newTrainer() *engine.Trainer {
	size := c.size
	if size == 0 {
		size = c.weights
	}
	t := c.job.trainer(c.policy, size, c.start)
	if c.skewed {
		t.Strategy = skewed{c.strategy.(strategy.Optimizer)}
	}
	return t
}

func (c *client) join() { c.begin(&engine.Call{Kind: engine.Join, Trainer: c.newTrainer()}) }

func (c *client) average() {
	u := c.update
	if u == nil || !c.single && c.trainer == nil {
		c.rest(0) // it has left meanwhile
		return
	}
	call := &engine.Call{Kind: engine.Average, Trainer: c.trainer, OfHeld: true, Updates: []engine.Update{{Model: modelOf(c.weights, u.value), Samples: u.samples}}}
	if c.single {
		call.Kind, call.Trainer = engine.Once, c.newTrainer()
	}
	if c.mode.Secure() {
		call.Metrics = map[string]float64{"loss": u.value}
		if e := c.process.engine; u.samples == 0 { // or a round of three would wait for ever
			c.process.later(5*sec, func() { e.Cancel(call, context.Canceled) })
		}
	}
	c.begin(call)
}

func (c *client) begin(call *engine.Call) {
	p, e, u := c.process, c.process.engine, c.update
	c.call, call.Receipt = call, c.receipts
	call.Barrier = func(_ *round.Manifest, next []peer.ID) {
		length := c.latency()
		if c.mode.Secure() && c.chance(0.3) {
			length = c.between(2*sec, 12*sec) // rounds go on meanwhile
		}
		p.later(length, func() { e.Cleared(call, next) })
	}
	call.Done = func(r *engine.Result, err error) {
		c.call = nil
		for _, given := range call.Updates {
			clear(given.Model.Tensors["w"].Data)
		}
		if err != nil {
			c.failed(call, err)
		} else {
			c.answered(call, u, r)
		}
	}
	e.Begin(call)
	if c.chance(c.cutShort) {
		p.later(c.between(0, pick(&c.clock, 100*ms, 2*sec)), func() { e.Cancel(call, context.Canceled) })
	}
}

func (c *client) failed(call *engine.Call, err error) {
	c.trace("%s's call fails: %v", c, err)
	pause := c.latency()
	switch {
	case errors.Is(err, context.Canceled):
		if c.mode.Secure() && c.update != nil && c.update.samples == 0 {
			c.update = nil
		}
	case errors.Is(err, engine.ErrNoSamples):
		c.update = nil
	case errors.Is(err, engine.ErrFinished):
		// The script ends, and is run again later.
		if c.update, pause = nil, 3*sec; c.loops {
			c.leave()
		}
	case c.steady || errors.Is(err, engine.ErrClosed) || c.disk.full || c.disk.failed > 0 || c.wasFull:
		if pause = sec; !c.single {
			c.trainer, c.update = nil, nil
		}
	case call.Kind == engine.Join && errors.Is(err, engine.ErrBusy): // it is still saying goodbye
		pause = sec
	default:
		c.fail("%s's call failed for no fault: %v", c, err)
	}
	c.rest(pause)
}

func (c *client) leave() {
	if t := c.trainer; t != nil {
		c.trainer, c.update = nil, nil
		c.process.later(0, func() { c.process.engine.Leave(t, func() {}) })
	}
}

func (c *client) answered(call *engine.Call, u *update, r *engine.Result) {
	if r.Train {
		c.train()
		return
	}
	if call.Kind != engine.Join && (c.dropsResult || c.receipts && c.chance(c.cutShort)) {
		c.trace("%s's result, of round %d, does not arrive", c, r.Round.Round)
		c.dropsResult = false
		c.rest(c.between(0, sec))
		return
	}
	values, _ := weights.Values[float64](r.Model.Tensors["w"])
	c.checkResult(c, call, u, r, values)
	c.trace("%s gets round %d: %.4g%s", c, r.Round.Round, values[0], flags(call, r))
	if c.held, c.update = r.Round, nil; call.Kind == engine.Join {
		c.trainer = call.Trainer
	}
	if e := c.process.engine; c.receipts {
		c.process.later(0, func() { e.Confirm(r) })
	}
	c.rest(ms)
}

func flags(call *engine.Call, r *engine.Result) (text string) {
	if r.Stale {
		text += ", and its update is dropped as stale"
	} else if !r.Included && (call.Kind == engine.Average || call.Kind == engine.Once) {
		text += ", without its update"
	}
	if r.Forked {
		text += ", and is told that its history lost"
	}
	return text
}
