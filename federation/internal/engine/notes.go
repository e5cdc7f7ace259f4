package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// What a trainer says of a round once it has it.

// Keep has a round's model stay on disk. held is the round that the trainer holds.
func (e *Engine) Keep(t *Trainer, held *round.Manifest, at int, only bool, done func(error)) {
	if t != e.trainer {
		done(ErrClosed)
		return
	}
	st := e.Store
	m, lease := st.HoldAt(at)
	if lease == nil || e.machine.History().Drops(held) {
		lease.Release()
		done(fmt.Errorf("%w: this peer has no model of round %d; keep a round before the job has gone on", ErrNotKept, at))
		return
	}
	e.attempt(func() error {
		defer lease.Release()
		return st.Keep(m, only)
	}, done)
}

// Score records a round's evaluation.
func (e *Engine) Score(m *round.Manifest, values map[string]float64, done func(error)) {
	st := e.Store
	e.attempt(func() error { return st.Score(m.ID(), values) }, func(err error) {
		e.machine.Scored()
		done(err)
	})
}

// Finish ends the job at its newest round, and calls done once that is saved.
func (e *Engine) Finish(t *Trainer, done func(error)) {
	switch {
	case t != e.trainer:
		done(ErrClosed)
		return
	case e.machine.Head().Round == 0:
		done(fmt.Errorf("%w: it has had no round, so there is none to finish at; leave it instead", ErrInvalid))
		return
	}
	e.machine.Finish()
	e.await(maxLinger, always, func() {
		if e.disk.saved.Saved.Final == 0 {
			done(errors.Join(errors.New("the job's end could not be saved"), t.err))
		} else {
			done(nil)
		}
	})
}

// ModelAt gives done the model of one round, from this peer or any that stores it.
func (e *Engine) ModelAt(ctx context.Context, at int, done func(*weights.Model, *round.Manifest, error)) {
	st := e.Store
	m, lease := st.HoldAt(at)
	if m == nil {
		e.fetchModelAt(ctx, at, done)
		return
	}
	l := loading{round: m, spec: st.Spec(m.Spec), lease: lease, loan: heap.Borrowed(ctx)}
	e.attempt(func() error { return l.load(st) }, func(err error) {
		if err != nil {
			e.Log.Warn().Msg(err.Error())
			e.fetchModelAt(ctx, at, done)
		} else {
			done(l.model, m, nil)
		}
	})
}

// fetchModelAt asks one holder after another.
func (e *Engine) fetchModelAt(ctx context.Context, at int, done func(*weights.Model, *round.Manifest, error)) {
	if _, _, err := e.locate(); err != nil {
		done(nil, nil, err)
		return
	}
	o, known, reader := e.outlook(), e.disk.saved.History.At(at), e.reader(ctx)
	var model *weights.Model
	var found *round.Manifest
	use := func(s fetch.Session, p *progress) (err error) {
		// A holder that lacks the round, or is of the first release, answers with its head.
		found = s.Manifests()[0]
		if found.Secure() && reader != fetch.Trainer {
			return notATrainer(found)
		}
		if found.Round == at && found.JobID == o.Newest.JobID && (known == nil || known.ID() == found.ID()) {
			model, err = modelFrom(s, found, p, heap.Borrowed(ctx))
		}
		return err
	}
	var ask func(holders []peer.ID, failure error)
	ask = func(holders []peer.ID, failure error) {
		switch {
		case model != nil:
			done(model, found, nil)
		case errors.Is(failure, ErrPrivate) || failure != nil && len(holders) == 0:
			done(nil, nil, failure)
		case len(holders) == 0 || at > o.Newest.Round:
			done(nil, nil, fmt.Errorf("%w: no member stores round %d, and the newest is %d; a trainer must keep a round while it holds it", ErrNotKept, at, o.Newest.Round))
		default:
			e.query(ctx, holders[:1], fetch.Request{Count: 1, Round: &at}, use, func(err error) {
				if err != nil {
					failure = err
				}
				ask(holders[1:], failure)
			})
		}
	}
	ask(slices.DeleteFunc(o.Holders, func(p peer.ID) bool { return p == e.Self }), nil)
}
