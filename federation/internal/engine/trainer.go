package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// Trainer is one caller's place in a job. The caller sets the exported fields, and
// leaves the whole to the engine from its first call on.
type Trainer struct {
	Policy round.Policy
	// Spec is this trainer's own, which must fit the job's.
	Spec     *spec.Spec
	Strategy strategy.Strategy
	// Trained and Fixed are the parts of its model. Starts says that Trained is a
	// starting model, and not just an update that gives the layout. Init says that
	// its weights were given on purpose.
	Trained, Fixed *weights.Model
	Starts, Init   bool

	// staged holds the blobs that it would found the job with.
	staged *store.Lease
	// founds says that it knew of no round of the job when it joined, and resumes that
	// it had a seat.
	founds, resumes bool
	// owned says that a caller uses it. Otherwise it is resident, between calls.
	owned bool
	// call is the one that it is in, if any.
	call *Call
	// residual is what compression has lost so far. The sum under way takes it.
	residual heap.Block
	frozen   frozen
	// base is a copy of the last model that it has opened, which the next secure round
	// would otherwise read from the disk.
	base fresh
	// nextExplain holds back the fetch of the winning spec, which words a refusal.
	explaining  bool
	nextExplain time.Duration
	// warned says that it has been told of a metric that a secure round has left out.
	warned bool
	// err is why it is a trainer no more.
	err error
}

// enrol makes the call's trainer this peer's, taking over from a resident one.
func (c *Call) enrol(next func()) {
	e, t := c.engine, c.Trainer
	t.owned, t.staged, t.founds = true, e.Store.Lease(), e.machine.Outlook().Newest.IsZero()
	t.resumes = e.machine.Seated()
	founder := round.Founder{Init: t.Init && t.Starts}
	st, isNew, trained, fixed := e.Store, e.machine.Head() == nil, t.Trained, t.Fixed
	t.Trained, t.Fixed = nil, nil
	sp, staged, starts, founds := t.Spec, t.staged, t.Starts, t.founds
	c.compute(func() error {
		if founds && !starts {
			if err := sp.CheckUnmasked(trained); err != nil {
				return fmt.Errorf("%w: %w", ErrBadUpdate, err)
			}
		}
		if !starts {
			trained = nil
		}
		if !isNew {
			return nil
		}
		return stage(st, staged, &founder, sp, trained, fixed)
	}, func() {
		if err := e.admit(t); err != nil {
			c.fail(err)
			return
		}
		if resident := e.trainer; resident != nil {
			t.residual = resident.residual
			resident.staged.Release()
		}
		e.trainer = t
		e.takeKey(t.Spec)
		e.machine.Join(t.Policy, founder, t.Spec.Method())
		e.adoptMethod()
		c.afterSave(next)
	})
}

// stage stores what a founder may be asked for.
func stage(st *store.Store, lease *store.Lease, f *round.Founder, sp *spec.Spec, trained, fixed *weights.Model) error {
	put := func(m *weights.Model) (store.Blob, error) {
		if m == nil {
			return store.Blob{}, nil
		}
		return lease.Put(store.Model, nil, func(w io.Writer) error {
			_, err := m.WriteTo(w)
			return err
		})
	}
	encoded, err := lease.PutBytes(store.Spec, sp.Encoded())
	if err != nil {
		return err
	}
	if _, err := st.LoadSpec(encoded.Hash); err != nil {
		return err
	}
	if _, err := put(fixed); err != nil {
		return err
	}
	model, err := put(trained)
	f.Form, f.Spec, f.Model = sp.Form(), encoded.Hash, model.Hash
	return err
}

func (e *Engine) admit(t *Trainer) error {
	switch {
	case e.closing:
		return ErrClosed
	case e.trainer != nil && e.trainer.owned:
		return fmt.Errorf("%w: a peer is one trainer, so end that one or start another peer", ErrBusy)
	case e.machine.Head() == nil && e.Host.StoredJobs() >= MaxJobs:
		return fmt.Errorf("%w: this peer stores %d jobs, which is the limit; forget one", ErrInvalid, MaxJobs)
	}
	accepted := e.machine.Accepted()
	if newest := e.machine.Outlook().Newest; accepted != nil && e.machine.Head() == nil && !newest.IsZero() && newest.JobID != accepted.JobID {
		accepted = nil // the job has started otherwise than this peer had voted
	}
	for _, m := range []*round.Manifest{e.machine.Head(), accepted} {
		if m == nil {
			continue
		}
		if err := t.Spec.Diff(e.Store.Spec(m.Spec), "here", inJob(m)); err != nil {
			return e.withRemedy(err)
		}
	}
	return nil
}

func inJob(m *round.Manifest) string { return "in the job, on " + round.Names(m.Trainers()) }

func (e *Engine) withRemedy(mismatch error) error {
	return fmt.Errorf("job %q: %w; match the job, or use another job name", e.Job, mismatch)
}

// resume takes up a resident trainer's place again after a restart.
func (e *Engine) resume(policy round.Policy) {
	sp := e.Store.Spec(e.machine.Head().Spec)
	name := cmp.Or(sp.Mode.Strategy, strategy.Names()[0])
	s, err := strategy.Parse(name)
	if err != nil || s.Name() != name {
		e.Log.Warn().Msgf("strategy %q is not built in, so this peer is no trainer until its next call of Average", name)
		return
	}
	e.trainer = &Trainer{Policy: policy, Spec: sp, Strategy: s}
	e.takeKey(sp)
	e.machine.Join(policy, round.Founder{}, sp.Method())
}

// adoptMethod plans by the job's spec, whose masks may differ from the trainer's.
func (e *Engine) adoptMethod() {
	if head := e.machine.Head(); head != nil {
		e.machine.SetMethod(e.Store.Spec(head.Spec).Method())
	}
}

// inform passes the machine's verdicts to the trainer.
func (e *Engine) inform(t *Trainer, acts round.Actions) {
	if acts.Commit != nil {
		t.staged.Release()
		e.adoptMethod()
	}
	if o := t.offer(); o != nil {
		o.void = o.void || acts.Void
		if acts.Barrier != nil {
			o.barrier = acts.Barrier
		}
	}
	if acts.Outvoted != nil && !t.explaining && e.Host.Now() >= t.nextExplain {
		e.explainOutvoted(t, acts.Outvoted)
	}
}

// misfit is a mismatch, worded for this peer's user and for the other trainers.
type misfit struct {
	error
	reason string
}

func (m misfit) Unwrap() error { return m.error }

// compare returns the misfit that diff finds, if any. here and neutral both name this side.
func compare(diff func(here, there string) error, here, neutral, there string) error {
	if err := diff(here, there); err != nil {
		return misfit{err, diff(neutral, there).Error()}
	}
	return nil
}

// explainOutvoted refuses a founder once it can say how the winning form differs.
func (e *Engine) explainOutvoted(t *Trainer, lost *round.Outvoted) {
	t.explaining = true
	mine := t.Spec
	e.download(download{ctx: e.ctx, holders: lost.Winners, request: fetch.Request{Reader: fetch.Trainer}, progress: &progress{},
		use: func(s fetch.Session) error {
			theirs, err := readSpec(s, lost.Spec)
			if err != nil {
				return err
			}
			losers := "on " + round.Names(lost.Losers)
			return compare(func(here, there string) error {
				return cmp.Or(mine.Diff(theirs, here, there), mine.DiffMasks(theirs, here, there))
			}, losers+" (here)", losers, "on "+round.Names(lost.Winners))
		},
		done: func(err error) {
			t.explaining, t.nextExplain = false, e.Host.Now()+e.Timing.Beat
			if m, ok := errors.AsType[misfit](err); ok {
				e.refuse(t, m)
			}
		},
	})
}

// refuse takes t out of a job that it does not fit.
func (e *Engine) refuse(t *Trainer, m misfit) {
	if e.trainer != t {
		return
	}
	if !t.owned {
		e.Log.Error().Msg(e.withRemedy(m).Error())
	}
	e.dismiss(e.withRemedy(m))
	e.resident = nil
	e.machine.Refuse(m.reason)
}

// dismiss ends the trainer's calls with err. The caller tells the machine.
func (e *Engine) dismiss(err error) {
	if t := e.trainer; t != nil {
		t.err, e.trainer = err, nil
		t.staged.Release()
		e.delivery.forgetHeld()
	}
}

func onlyPeer(p peer.ID) string { return "on " + round.Names([]peer.ID{p}) }
