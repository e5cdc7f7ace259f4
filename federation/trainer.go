package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

const maxName = 128

func checkName(name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the name %.140q must be 1 to %d bytes of text, with no control characters", ErrInvalid, name, maxName)
	}
	return nil
}

// trainer is this peer's place in a job. The engine's lock guards it.
type trainer struct {
	policy   round.Policy
	spec     *spec.Spec // this trainer's own, which fits the job's
	strategy strategy.Strategy
	// residual is what compression has lost so far. The sum under way takes it.
	residual atomic.Pointer[[]float32]
	// start holds the blobs that it would found the job with.
	start *store.Lease
	// founds says that it knew of no round of the job when it joined.
	founds bool
	// owned says that a Job uses it. Otherwise it is resident, between calls.
	owned bool
	offer *offer
	// explaining is set once the winning spec is being fetched to word a refusal.
	explaining bool
	err        error // why it was dismissed
}

// offer is an update that waits for its round.
type offer struct {
	round.Offer
	update *treesum.Update
	// room is for the round's model. It is found before the weights flow, whose
	// buffers would take part of an old model's place, and so leave it too small.
	room []byte
	// readers counts the sums that read the caller's memory.
	readers        sync.WaitGroup
	void           bool
	barrier        []peer.ID
	sent, received int64
}

func (t *trainer) waiting() *offer {
	if t == nil {
		return nil
	}
	return t.offer
}

// enrol makes this peer a trainer, taking over from a resident one. model gives
// the layout and, if start is set, the starting weights.
func (e *engine) enrol(cfg Config, policy round.Policy, model *weights.Model, start bool) (*trainer, error) {
	trained, fixed, err := spec.Split(model, cfg.Frozen)
	t := &trainer{policy: policy, strategy: cfg.Strategy, owned: true, start: e.store.Lease()}
	if err == nil {
		mode, invalid := cfg.mode(trained)
		if invalid != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, invalid)
		}
		if len(cfg.Buffers) > 0 && len(mode.Buffers) == 0 && !mode.Plain() {
			e.log.Warn().Msgf("no float tensor matches the buffers %.200q", cfg.Buffers[:min(len(cfg.Buffers), 4)])
		}
		t.spec, err = spec.New(trained, fixed, cfg.Settings, mode)
	}
	if err != nil && !start {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: the starting model: %w", ErrInvalid, err)
	}

	e.lock.Lock()
	head, known := e.machine.Head(), e.machine.Outlook().Newest
	e.lock.Unlock()
	if t.founds = known.IsZero(); t.founds && !start {
		if err := t.spec.CheckUnmasked(trained); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
	}
	founder := round.Founder{Form: t.spec.Form(), Init: cfg.Init && start}
	if head == nil {
		if !start {
			trained = nil
		}
		err = t.stage(&founder, trained, fixed)
	}

	e.lock.Lock()
	defer e.lock.Unlock()
	if err == nil {
		err = e.admit(t)
	}
	if err != nil {
		t.start.Release()
		return nil, err
	}
	if resident := e.trainer; resident != nil {
		t.residual.Store(resident.residual.Swap(nil))
	}
	e.trainer = t
	e.machine.Join(policy, founder, t.spec.Method())
	e.adoptMethod()
	e.step()
	return t, nil
}

// stage stores what a founder may be asked for.
func (t *trainer) stage(f *round.Founder, trained, fixed *weights.Model) error {
	put := func(m *weights.Model) (store.Blob, error) {
		if m == nil {
			return store.Blob{}, nil
		}
		return t.start.Put(store.Model, nil, func(w io.Writer) error {
			_, err := m.WriteTo(w)
			return err
		})
	}
	sp, err := t.start.PutBytes(store.Spec, t.spec.Encoded())
	if err != nil {
		return err
	}
	if _, err := put(fixed); err != nil {
		return err
	}
	model, err := put(trained)
	f.Spec, f.Model = sp.Hash, model.Hash
	return err
}

func (e *engine) admit(t *trainer) error {
	e.mu.Lock()
	closing := e.closing
	e.mu.Unlock()
	switch {
	case e.retired || closing:
		return ErrClosed
	case e.trainer != nil && e.trainer.owned:
		return fmt.Errorf("%w: a peer is one trainer, so end that one or start another peer", ErrBusy)
	case e.machine.Head() == nil && e.storedJobs() >= maxJobs:
		return fmt.Errorf("%w: this peer stores %d jobs, which is the limit; forget one", ErrInvalid, maxJobs)
	}
	for _, m := range []*round.Manifest{e.machine.Head(), e.machine.Accepted()} {
		if m == nil {
			continue
		}
		sp, err := e.store.Spec(m.Spec)
		if err != nil {
			return err
		}
		if err := t.spec.Diff(sp, "here", "in the job, on "+round.Names(m.Trainers())); err != nil {
			return e.remedy(err)
		}
	}
	return nil
}

// storedJobs counts the jobs of which this peer stores a round.
func (s *service) storedJobs() int {
	n := 0
	for _, e := range s.all() {
		if len(e.store.History()) > 0 {
			n++
		}
	}
	return n
}

func (e *engine) remedy(mismatch error) error {
	return fmt.Errorf("job %q: %w; match the job, or use another job name", e.name, mismatch)
}

// resume takes up a resident trainer's place again after a restart.
func (e *engine) resume(policy round.Policy) {
	sp, err := e.store.Spec(e.machine.Head().Spec)
	if err != nil {
		return
	}
	name := cmp.Or(sp.Mode.Strategy, strategy.Names()[0])
	s, err := strategy.Parse(name)
	if err != nil || s.Name() != name {
		e.log.Warn().Msgf("strategy %q is not built in, so this peer is no trainer until its next call of Average", name)
		return
	}
	e.trainer = &trainer{policy: policy, spec: sp, strategy: s}
	e.machine.Join(policy, round.Founder{}, sp.Method())
}

// adoptMethod plans by the job's spec, whose masks may differ from the trainer's.
func (e *engine) adoptMethod() {
	if head := e.machine.Head(); head != nil {
		if sp, err := e.store.Spec(head.Spec); err == nil {
			e.machine.SetMethod(sp.Method())
		}
	}
}

// inform passes the machine's verdicts to the trainer.
func (e *engine) inform(t *trainer, acts round.Actions) {
	if acts.Commit != nil {
		t.start.Release()
		e.adoptMethod()
	}
	if o := t.offer; o != nil {
		o.void = o.void || acts.Void
		if acts.Barrier != nil {
			o.barrier = acts.Barrier
		}
	}
	if lost := acts.Outvoted; lost != nil && !t.explaining {
		t.explaining = true
		e.work.Go(func() {
			err := e.download(e.life, lost.Winners, fetch.Request{}, func(int) {}, func(s *fetch.Session) error {
				theirs, err := readSpec(s, lost.Spec)
				if err != nil {
					return err
				}
				here, there := "on "+round.Names(lost.Losers)+" (here)", "on "+round.Names(lost.Winners)
				return cmp.Or(t.spec.Diff(theirs, here, there), t.spec.DiffMasks(theirs, here, there))
			})
			e.lock.Lock()
			defer e.lock.Unlock()
			if errors.Is(err, ErrMismatch) {
				e.refuse(t, err)
				e.step()
			} else {
				time.AfterFunc(e.timing.Beat, func() {
					e.lock.Lock()
					defer e.lock.Unlock()
					t.explaining = false
				})
			}
		})
	}
}

// refuse takes t out of a job that it does not fit.
func (e *engine) refuse(t *trainer, mismatch error) {
	if e.trainer == t {
		if !t.owned {
			e.log.Error().Msg(e.remedy(mismatch).Error())
		}
		e.dismiss(e.remedy(mismatch))
		e.resident = nil
		e.machine.Leave()
	}
}

// dismiss ends the trainer's calls with err.
func (e *engine) dismiss(err error) {
	if t := e.trainer; t != nil {
		t.err, e.trainer = err, nil
		t.start.Release()
		e.hand(nil, false)
	}
}

// leave says goodbye for t, or with nil for whoever trains here. In that case a
// resident trainer comes back at the next start.
func (e *engine) leave(t *trainer) {
	e.lock.Lock()
	defer e.lock.Unlock()
	switch t {
	case nil:
		t = e.trainer
	case e.trainer:
		e.resident = nil
	}
	if t == nil || t != e.trainer {
		return
	}
	// A goodbye that shows an unsettled vote cannot lower the quorum for those
	// who lack that model, and a vote is usually settled at once.
	ctx, cancel := context.WithTimeout(context.Background(), 2*e.timing.Beat)
	defer cancel()
	_ = e.await(ctx, func() bool { return e.machine.Accepted() == nil })
	if t == e.trainer {
		e.dismiss(ErrClosed)
		e.machine.Leave()
		e.step()
	}
}

// wait is await for a trainer's call. It logs what the job waits for, and says
// so again in the error after a time-out.
func (e *engine) wait(ctx context.Context, t *trainer, done func() bool) error {
	var logged string
	last, next := time.Now(), time.Now().Add(e.timing.Beat/5)
	err := e.await(ctx, func() bool {
		if t.err != nil || done() {
			return true
		}
		if now := time.Now(); now.After(next) {
			next = now.Add(e.timing.Beat / 5)
			o, quiet := e.machine.Outlook(), now.Sub(last)
			if o.Waiting != "" && (o.Waiting != logged && (o.Blocked || quiet > 5*e.timing.Beat) || quiet > 30*e.timing.Beat) {
				e.log.Info().Msg("waiting for " + o.Waiting)
				logged, last = o.Waiting, now
			}
		}
		return false
	})
	if errors.Is(err, ErrTimeout) {
		return fmt.Errorf("%w, waiting for %s", err, e.machine.Outlook().Waiting)
	}
	return cmp.Or(err, t.err)
}

func (c Config) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("job %q %w after %v", c.Name, ErrTimeout, c.Timeout))
}
