package engine

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// maxOpenOffers bounds the offers that are remembered.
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
	// open has the offers since held, oldest first. One that a round has passed over stays,
	// since it may have counted on the side of a fork that wins. A fingerprint is 0 only
	// during its own call. A save may be reading the list, so it is never changed in place.
	open []store.Offer
	// lasting says that open must outlast a restart, as its caller does.
	lasting bool
	// delivered is as in store.Contents.
	delivered int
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

func (d *delivery) toSave() []store.Offer {
	if !d.lasting {
		return nil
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
	if len(d.toSave()) > 0 || r.Stale && r.Round.Secure() {
		e.machine.Resave()
	}
	if r.Round.Secure() {
		d.delivered = r.Round.Round
	}
	d.next, d.sent, d.open = holding{}, nil, nil
	if r.Forked {
		e.machine.Told()
	}
}

// noteOffer records an offer to the round after base, and returns its ID. An update
// that has been offered to that round before keeps its ID, so a sum that has begun
// with it is not in vain.
func (d *delivery) noteOffer(base *round.Manifest, id uint64, update *contribution, lasting bool) uint64 {
	d.lasting = lasting
	d.first.set(holding{})
	made := store.Offer{After: base.Ref(), ID: id, Fingerprint: update.fingerprint}
	if i := slices.IndexFunc(d.open, func(o store.Offer) bool { return o.After == made.After && o.Fingerprint == made.Fingerprint }); i >= 0 {
		return d.open[i].ID
	}
	d.open = append(slices.Clip(d.open[max(0, len(d.open)+1-maxOpenOffers):]), made)
	return id
}

func (d *delivery) setFingerprint(fingerprint uint64) {
	d.open = slices.Clone(d.open)
	for i := range d.open {
		if d.open[i].Fingerprint == 0 {
			d.open[i].Fingerprint = fingerprint
		}
	}
}

// fate is what has become of the offers that are open.
type fate uint8

const (
	// uncounted: there are none, or their rounds are still open or went on without them.
	uncounted fate = iota
	// counted: a round has counted this very update.
	counted
	// superseded: one has counted another, which this one may include.
	superseded
	// unknown: this update was among them, and the history no longer tells.
	unknown
)

func (d *delivery) fateOf(update *contribution, self peer.ID, history round.History) fate {
	found := uncounted
	for _, o := range d.open {
		if len(update.parts) == 0 || o.After.JobID != history.Head().JobID {
			continue
		}
		same, next := o.Fingerprint == update.fingerprint, history.At(o.After.Round+1)
		// Any offer but the last was followed by another because it did not count.
		if o.After.Round+1 < history[0].Round && o.After == d.open[len(d.open)-1].After {
			if found = max(found, superseded); same {
				found = unknown
			}
		}
		if next == nil || next.Parent != o.After.ID {
			continue
		}
		if c, _ := next.Contribution(self); c.Offer == o.ID && same {
			return counted
		} else if c.Offer == o.ID {
			found = max(found, superseded)
		}
	}
	return found
}

// firstResult is the round that answered the call which counted, if that is known and
// still part of the history.
func (e *Engine) firstResult() *round.Manifest {
	if first := e.delivery.first.round; e.machine.History().Has(first.Ref()) {
		return first
	}
	return nil
}
