package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

// Snapshot is a job as this peer sees it at one moment. It shares nothing that changes.
type Snapshot struct {
	round.Outlook
	// History is what is saved.
	History round.History
	// Trains says that this peer is a trainer.
	Trains   bool
	Selected []peer.ID
	Kept     []int
	// Spec is that of the saved head or else the trainer's, if there is either.
	Spec *spec.Spec
	// Summing says that Waiting is about a sum, and not the next round.
	Summing bool
	// ExpectsAll says that every round waits for every trainer.
	ExpectsAll bool
	// Moved and Total measure the largest transfer under way.
	Moved, Total    int64
	Rounds, Retries int64
}

// Snapshot describes the job.
func (e *Engine) Snapshot() Snapshot {
	s := Snapshot{
		Outlook: e.outlook(), History: e.disk.saved.History, Trains: e.trainer != nil, Selected: e.machine.Selected(),
		Rounds: e.ledger.rounds, Retries: e.ledger.retries,
	}
	if s.History != nil {
		s.Spec = e.Store.Spec(s.History.Head().Spec)
	} else if e.trainer != nil {
		s.Spec = e.trainer.Spec
	}
	s.ExpectsAll = s.History != nil && e.expectsAll(s.History.Head())
	for _, m := range e.Store.Kept() {
		if s.History != nil && !s.History.Drops(m) {
			s.Kept = append(s.Kept, m.Round)
		}
	}
	note := func(moved, total int64) {
		if total > s.Total {
			s.Moved, s.Total = moved, total
		}
	}
	for _, p := range e.reads {
		note(p.extent())
	}
	for _, t := range e.transfers {
		note(t.extent())
	}
	return s
}

func (e *Engine) outlook() round.Outlook {
	o := e.machine.Outlook()
	if e.disk.saving && e.Host.Now()-e.disk.savingSince > e.Timing.Beat {
		o.Blocked, o.Waiting = true, "the disk of "+e.Self.String()+", which has yet to finish a small write"
	}
	return o
}

// locate finds the job's newest round. head is set if this peer has saved it, and
// holders lists the other members that store it. If this peer is about to save it, the
// one before will do.
func (e *Engine) locate() (head *round.Manifest, holders []peer.ID, err error) {
	o := e.outlook()
	switch {
	case o.Newest.IsZero() && o.Ended != nil:
		return nil, nil, fmt.Errorf("%w: %q has finished, and is secure; its rounds are held by %s, and no such peer is running", ErrUnknownJob, e.Job, round.Names(o.Ended.Holders))
	case o.Newest.IsZero() && o.Known:
		return nil, nil, fmt.Errorf("%w: %q has not started, and waits for %s", ErrUnknownJob, e.Job, o.Waiting)
	case o.Newest.IsZero():
		return nil, nil, ErrNoPart
	case e.machine.Head().Ref() == o.Newest:
		head = e.disk.saved.History.Head()
	}
	return head, slices.DeleteFunc(o.Freshest, func(p peer.ID) bool { return p == e.Self }), nil
}

// Model gives done the newest model in the network, or nil if its round has none.
func (e *Engine) Model(ctx context.Context, done func(*weights.Model, *round.Manifest, error)) {
	head, holders, err := e.locate()
	switch {
	case err != nil:
		done(nil, nil, err)
	case head == nil:
		e.fetchModel(ctx, holders, done)
	default:
		st := e.Store
		l := loading{round: head, spec: st.Spec(head.Spec), lease: st.HoldRound(head), loan: heap.Borrowed(ctx)}
		e.background(func() func() {
			err := l.load(st)
			return func() {
				if err != nil && len(holders) > 0 {
					e.fetchModel(ctx, holders, done)
				} else {
					done(l.model, head, err)
				}
			}
		})
	}
}

// fetchModel reads a holder's newest model, and stores nothing.
func (e *Engine) fetchModel(ctx context.Context, holders []peer.ID, done func(*weights.Model, *round.Manifest, error)) {
	var model *weights.Model
	var head *round.Manifest
	reader := e.reader(ctx)
	e.query(ctx, holders, fetch.Request{Count: 1}, func(s fetch.Session, p *progress) (err error) {
		if head = s.Manifests()[0]; head.Secure() && reader != fetch.Trainer {
			return notATrainer(head)
		}
		model, err = modelFrom(s, head, p, heap.Borrowed(ctx))
		return err
	}, func(err error) { done(model, head, err) })
}

func notATrainer(m *round.Manifest) error {
	return fmt.Errorf("%w, and this peer is none; ask one of %s", ErrPrivate, round.Names(m.Trainers()))
}

func modelFrom(s fetch.Session, m *round.Manifest, p *progress, loan *heap.Loan) (*weights.Model, error) {
	if m.Model.IsZero() {
		return nil, nil
	}
	sp, err := readSpec(s, m.Spec)
	if err != nil {
		return nil, err
	}
	model := &weights.Model{Tensors: map[string]weights.Tensor{}}
	for _, hash := range []round.Hash{sp.Frozen, m.Model} {
		if hash.IsZero() {
			continue
		}
		err := s.Read(store.Blob{Kind: store.Model, Hash: hash}, layout.MaxBytes, func(r io.Reader, size int64) error {
			p.total.Store(p.fetched.Load() + size)
			file := &heap.Reader{Reader: r, Size: size, Spill: loan != nil}
			part, err := weights.Read(file)
			if err == nil {
				loan.Hold(file.Block)
				maps.Copy(model.Tensors, part.Tensors)
				model.Metadata = part.Metadata
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return model, nil
}

// History gives done the newest history in the network.
func (e *Engine) History(ctx context.Context, done func(round.History, store.Scores, error)) {
	head, holders, err := e.locate()
	if head != nil || err != nil {
		done(e.disk.saved.History, e.Store.Scores(), err)
		return
	}
	var history round.History
	var scores store.Scores
	e.query(ctx, holders, fetch.Request{Count: round.MaxHistory}, func(s fetch.Session, _ *progress) error {
		history, scores = slices.Clone(s.Manifests()), s.Scores()
		slices.Reverse(history)
		return nil
	}, func(err error) { done(history, scores, err) })
}

// reader says what this peer asks of a secure job.
func (e *Engine) reader(ctx context.Context) fetch.Reader {
	if e.machine.Party() != nil || joining.Is(ctx) {
		return fetch.Trainer
	}
	return fetch.Onlooker
}

// query is a download for a caller, which ends with ctx or with the engine.
func (e *Engine) query(ctx context.Context, holders []peer.ID, r fetch.Request, use func(fetch.Session, *progress) error, done func(error)) {
	p, secure := &progress{}, e.machine.Head().Secure()
	r.Reader = e.reader(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(e.ctx, func() { cancel(ErrClosed) })
	e.reads = append(e.reads, p)
	e.download(download{
		ctx: ctx, holders: holders, request: r, progress: p,
		use: func(s fetch.Session) error {
			if secure && !s.Manifests()[0].Secure() {
				return errors.New("the job is secure and the answer is not, so a peer between may have made it up")
			}
			return use(s, p)
		},
		done: func(err error) {
			stop()
			cancel(nil)
			e.reads = slices.DeleteFunc(e.reads, func(other *progress) bool { return other == p })
			done(err)
		},
	})
}
