package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sealed"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
)

// A secure round, from the choice of a sealed sum to the model.

// opening is this peer's side of the last sum that it has known to be chosen. It outlasts
// the round, so that slower peers can still get the seeds.
type opening struct {
	*sealed.Opener
	manifest *round.Manifest
	// then is what to do with the seeds, and nil once nothing waits for them.
	then func()
	// asked counts the collectors that have been, and nextAsk is when one more is.
	asked   int
	nextAsk time.Duration
}

// startOpening runs a task that opens.
func (e *Engine) startOpening(t *transfer) {
	m, party, entropy := t.task.Opens, e.machine.Party(), e.Entropy
	o := e.newOutcome(t, *m)
	v := o.spec.Sealed().Lay(m)
	t.total.Store(int64(o.spec.Size()))
	t.lease.Hold(store.Blob{Kind: store.Model, Hash: m.Model})
	o.summed.Store(true)

	var sum heap.Block
	if mine := t.trainer.offer(); mine != nil {
		c := t.trainer.call
		if c.fresh.id == m.ID() {
			sum, c.fresh = c.fresh.Block, fresh{}
		}
		// The offer may be from an earlier round, and a cancelled sum may still read it.
		if c.base.ID() == t.head.ID() && c.readers == 0 {
			o.result, mine.base, mine.hidden = mine.base, heap.Block{}, nil
		}
	}
	var opener *sealed.Opener
	e.attempt(func() (err error) {
		if sum.Data == nil {
			if sum, err = o.load(m.Model, len(v.Header()), v.Size()); err != nil {
				return err
			}
		}
		if opener, err = v.Opener(party, sum.Data, entropy); err != nil {
			return unopenable(err)
		}
		return nil
	}, func(err error) {
		if err == nil {
			err = context.Cause(t.ctx)
		}
		if err != nil {
			e.endTransfer(t, nil, nil, err)
			return
		}
		waiting := &opening{Opener: opener, manifest: m, then: func() {
			t.abort = nil
			e.openSum(t, o, v, sum, opener.Seeds())
		}}
		e.opening, t.abort = waiting, func() {
			waiting.then = nil
			e.endTransfer(t, nil, nil, context.Canceled)
		}
		e.askForSeeds()
		early := e.early
		e.early = nil
		for _, from := range slices.Sorted(maps.Keys(early)) {
			e.takeOpening(from, early[from])
		}
	})
}

// openSum ends the transfer with the round's model.
func (e *Engine) openSum(t *transfer, o *outcome, v *sealed.Vector, sum heap.Block, seeds []byte) {
	var manifest *round.Manifest
	e.attempt(func() (err error) {
		if err = o.open(v, sum.Data, seeds); err == nil {
			manifest, err = o.finish()
		}
		sum.Data = sum.Data[:copy(sum.Data, o.result.Data)]
		return err
	}, func(err error) {
		if err == nil && t.trainer.owned {
			t.trainer.base = fresh{manifest.ID(), sum}
		}
		e.endRound(t, o, manifest, err)
	})
}

func unopenable(cause error) error {
	return unfit{fmt.Errorf("the chosen sum can be neither opened nor replaced: %w; start a job of another name from this one's model", cause)}
}

// load reads the data of a stored model or sum into memory of its own.
func (o *outcome) load(hash round.Hash, header, size int) (heap.Block, error) {
	data, err := loadAfter(o.store, hash, header, size, o.progress.addStored)
	if err != nil {
		return heap.Block{}, unfit{err}
	}
	return data, nil
}

// open makes the round's mean out of a sealed sum.
func (o *outcome) open(v *sealed.Vector, sum, seeds []byte) (err error) {
	if o.result.Data == nil {
		if o.result, err = o.load(o.head.Model, len(o.header), o.spec.Size()); err != nil {
			return err
		}
	}
	filled := func(_ int, part []byte) { o.progress.addStored(len(part)) }
	if o.optimizer == nil {
		o.assemble(o.spec.Size())
		filled = o.file.Filled
	}
	opened, err := v.Open(sum, seeds, o.result.Data, filled)
	if err != nil {
		if o.file != nil {
			o.file.Drop()
		}
		return unopenable(err)
	}
	opened.Base = o.head.Model
	o.draft = opened
	return nil
}

// askForSeeds gives this peer's shares to the next collector, if it is time.
func (e *Engine) askForSeeds() {
	o := e.opening
	if o == nil || o.then == nil || e.Host.Now() < o.nextAsk {
		return
	}
	collectors := e.machine.Collectors(o.manifest)
	if len(collectors) == 0 {
		return
	}
	to := collectors[o.asked%len(collectors)]
	if o.asked, o.nextAsk = o.asked+1, e.Host.Now()+e.Timing.Beat/2; to == e.Self {
		return
	}
	if out, err := o.Ask(to); err == nil {
		e.Host.Send(out)
	}
}

// takeOpening takes shares or seeds. It keeps those of a sum that this peer has yet to
// know of, one for each member.
func (e *Engine) takeOpening(from peer.ID, msg *round.Opening) {
	o := e.opening
	if o == nil || o.Of() != msg.Of {
		if _, member := e.links[from]; member && e.trainer != nil {
			if e.early == nil {
				e.early = map[peer.ID]*round.Opening{}
			}
			maps.DeleteFunc(e.early, func(p peer.ID, _ *round.Opening) bool { _, member := e.links[p]; return !member })
			e.early[from] = msg
		}
		return
	}
	answers, err := o.Take(from, msg)
	if err != nil {
		e.Log.Debug().Err(err).Stringer("from", from).Msg("a message about the round's seals is of no use")
	}
	for _, out := range answers {
		e.Host.Send(out)
	}
	if then := o.then; then != nil && o.Seeds() != nil {
		o.then = nil
		then()
	}
}
