package federation

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/receipt"
)

// cutShort is what calls have done since a model last reached the trainer. Such
// a call may be repeated, and its update must not be counted again.
type cutShort struct {
	// offeredOn is the last round that an update was offered to, and updates gives
	// the hash of the update behind each of those offers.
	offeredOn *round.Manifest
	updates   map[uint64]func() round.Hash
	// result is the round that answered the offer which counted. lease holds it.
	result *round.Manifest
	lease  *store.Lease
}

// unconfirmed is what a call replaced when it handed over a model that may not arrive.
type unconfirmed struct {
	handed handed
	job    *Job
	base   *round.Manifest
	roster []peer.ID
}

// The methods below are called with the engine's lock.

func (e *engine) forgetCutShort() {
	e.cut.lease.Release()
	e.cut = cutShort{}
}

func (e *engine) noteOffer(id uint64, c *contribution, base *round.Manifest) {
	if e.cut.offeredOn == nil || e.cut.offeredOn.ID() != base.ID() {
		e.forgetCutShort()
		e.cut = cutShort{offeredOn: base, updates: map[uint64]func() round.Hash{}}
	}
	e.cut.updates[id] = c.hashOnce
}

// deliver makes head the model that the trainer holds, for good unless ctx asks
// for a receipt.
func (j *Job) deliver(ctx context.Context, head *round.Manifest) {
	e, asked := j.engine, receipt.Asked(ctx)
	if asked == nil {
		e.hand(head, j.cfg.Buffer > 0)
		e.forgetCutShort()
		return
	}
	before := &unconfirmed{e.handed, j, j.base, j.roster}
	e.handed = handed{}
	e.hand(head, j.cfg.Buffer > 0)
	e.handed.before = before
	e.unlocked(func() {
		asked.OnConfirm(func() {
			e.lock.Lock()
			defer e.lock.Unlock()
			if e.handed.before == before {
				before.handed.lease.Release()
				e.handed.before = nil
				e.forgetCutShort()
			}
		})
	})
}

// rewind goes back to the last model that is known to have arrived.
func (j *Job) rewind() {
	e := j.engine
	before := e.handed.before
	if before == nil || e.trainer != j.trainer {
		return
	}
	e.handed.lease.Release()
	if e.handed = before.handed; before.job == j {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.base, j.roster = before.base, before.roster
	}
}

// repeats reports whether the offer with this ID brought c's update.
func (e *engine) repeats(c *contribution, id uint64) (same bool) {
	if hash := e.cut.updates[id]; hash != nil {
		e.unlocked(func() { same = hash() == c.hashOnce() })
	}
	return same
}

// repeated returns the round that answers c, if c has been counted already.
func (j *Job) repeated(c *contribution) *round.Manifest {
	e := j.engine
	if e.cut.offeredOn == nil || len(c.parts) == 0 || e.trainer != j.trainer {
		return nil
	}
	counted, forked := j.fate(e.cut.offeredOn, e.machine.Head())
	switch {
	case forked || !e.repeats(c, counted):
		return nil
	case e.cut.result != nil:
		return e.cut.result
	}
	return e.machine.Head()
}
