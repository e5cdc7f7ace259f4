package engine

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// maxOpenOffers bounds the different updates that are remembered for one round.
const maxOpenOffers = 64

// delivery is what is known to have reached the trainer. A call whose result has not
// may be repeated, and must then neither count twice nor be taken for an update to a
// model that the trainer never saw.
type delivery struct {
	// held is the last round that has reached the trainer. An asynchronous job needs its
	// model until the update that was trained from it has counted.
	held holding
	// next is the round that is being handed over, and sent the result that did so, while
	// that is not confirmed.
	next holding
	sent *Result
	// first is the round that answered the call which open has counted.
	first holding
	// open has the offers since held, to the last round that had any. Those to earlier
	// rounds are known not to have counted. A fingerprint is 0 only during its own call.
	open store.Offers
	// lasting says that open must outlast a restart, as its caller does.
	lasting bool
}

// holding is a round, and what keeps its files.
type holding struct {
	round *round.Manifest
	lease *store.Lease
}

func (h *holding) set(to holding) {
	h.lease.Release()
	*h = to
}

func (d *delivery) toSave() store.Offers {
	if !d.lasting {
		return store.Offers{}
	}
	return d.open
}

func (d *delivery) forgetHeld() {
	d.held.set(holding{})
	d.next.set(holding{})
	d.sent = nil
}

// settle returns the round that the trainer holds. A result that is not confirmed by
// now has not arrived.
func (d *delivery) settle() *round.Manifest {
	d.sent = nil
	return d.held.round
}

// assumeHeld takes it that the trainer has m, unless its model is needed and is gone.
func (d *delivery) assumeHeld(st *store.Store, m *round.Manifest, needsModel bool) bool {
	lease := st.Lease()
	if needsModel && !m.Model.IsZero() && !lease.Hold(store.Blob{Kind: store.Model, Hash: m.Model}) {
		return false
	}
	d.held.set(holding{m, lease})
	return true
}

// prepare keeps a round that is about to be handed over.
func (d *delivery) prepare(st *store.Store, m *round.Manifest) {
	d.next.set(holding{m, st.HoldRound(m)})
	d.sent = nil
}

// handOver notes the result that a call is answered with.
func (e *Engine) handOver(c *Call, r *Result) {
	d := &e.delivery
	if d.next.round != r.Round {
		return // the trainer has been dismissed meanwhile
	}
	if r.Included && d.first.round == nil && c.Receipt {
		d.first = holding{r.Round, e.Store.HoldRound(r.Round)}
	}
	if d.sent = r; !c.Receipt || c.Kind == Join {
		e.Confirm(r)
	}
}

// Confirm says that a result has arrived. It does nothing once a later call has begun.
func (e *Engine) Confirm(r *Result) {
	d := &e.delivery
	if d.sent != r {
		return
	}
	if r.Spec.Mode.AsyncUpdates == 0 {
		d.next.lease.Release()
	}
	d.held.set(d.next)
	d.first.set(holding{})
	if len(d.toSave().Made) > 0 {
		e.machine.Resave()
	}
	d.next, d.sent, d.open = holding{}, nil, store.Offers{}
	if r.Forked {
		e.machine.Told()
	}
}

// noteOffer records an offer to the round after base, and returns its ID. An update
// that has been offered to that round before keeps its ID, so a sum that has begun
// with it is not in vain.
func (d *delivery) noteOffer(base *round.Manifest, id uint64, update *contribution, lasting bool) uint64 {
	if d.open.After != base.Ref() {
		d.open = store.Offers{After: base.Ref()}
		d.first.set(holding{})
	}
	d.lasting = lasting
	if i := slices.IndexFunc(d.open.Made, func(o store.Offer) bool { return o.Fingerprint == update.fingerprint }); i >= 0 {
		return d.open.Made[i].ID
	}
	// A save under way may be reading the old list.
	kept := d.open.Made[max(0, len(d.open.Made)+1-maxOpenOffers):]
	d.open.Made = append(slices.Clip(kept), store.Offer{ID: id, Fingerprint: update.fingerprint})
	return id
}

func (d *delivery) setFingerprint(fingerprint uint64) {
	d.open.Made = slices.Clone(d.open.Made)
	for i := range d.open.Made {
		if d.open.Made[i].Fingerprint == 0 {
			d.open.Made[i].Fingerprint = fingerprint
		}
	}
}

// fate is what has become of the offers that are open.
type fate uint8

const (
	// uncounted: there are none, their round is still open, or it went on without them.
	uncounted fate = iota
	// counted: their round has counted this very update.
	counted
	// superseded: it has counted another, which this one may include.
	superseded
	// unknown: this update was among them, and the history no longer tells.
	unknown
)

func (d *delivery) fateOf(update *contribution, self peer.ID, history round.History) fate {
	after := d.open.After
	if len(d.open.Made) == 0 || len(update.parts) == 0 || after.JobID != history.Head().JobID {
		return uncounted
	}
	same := func(o store.Offer) bool { return o.Fingerprint == update.fingerprint }
	if after.Round+1 < history[0].Round {
		if slices.ContainsFunc(d.open.Made, same) {
			return unknown
		}
		return superseded
	}
	next := history.At(after.Round + 1)
	if next == nil || next.Parent != after.ID {
		return uncounted
	}
	c, _ := next.Contribution(self)
	switch i := slices.IndexFunc(d.open.Made, func(o store.Offer) bool { return o.ID == c.Offer }); {
	case i < 0:
		return uncounted
	case same(d.open.Made[i]):
		return counted
	}
	return superseded
}

// firstResult is the round that answered the call which counted, if that is known and
// still part of the history.
func (e *Engine) firstResult() *round.Manifest {
	if first := e.delivery.first.round; e.machine.History().Has(first.Ref()) {
		return first
	}
	return nil
}
