package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Jobs lists, by name, the jobs that the node trains, stores or hears of.
func Jobs(n *node.Node) []Status {
	jobs := []Status{}
	s, err := service.Of(n)
	if err != nil {
		return jobs
	}
	s.Refresh()
	for _, o := range s.All() {
		if snapshot := o.Snapshot(); snapshot.Known {
			jobs = append(jobs, statusOf(n, o.Job(), snapshot))
		}
	}
	slices.SortFunc(jobs, func(a, b Status) int { return cmp.Compare(a.Job, b.Job) })
	return jobs
}

// Model returns the newest model of a job in the network, fetching it if this
// peer does not store it. The peer need not be a trainer.
func Model(ctx context.Context, n *node.Node, name string) (*weights.Model, Manifest, error) {
	var model *weights.Model
	var head *round.Manifest
	err := query(ctx, n, name, func(e *engine.Engine, done func(error)) {
		e.Model(ctx, func(m *weights.Model, of *round.Manifest, err error) {
			model, head = m, of
			done(err)
		})
	})
	if err != nil {
		return nil, Manifest{}, err
	}
	if model == nil {
		return nil, Manifest{}, fmt.Errorf("%w: %q has no model until its first round ends", ErrUnknownJob, name)
	}
	return model, public(head), nil
}

// History returns a job's manifests, oldest first. Peers keep the last 1,000.
func History(ctx context.Context, n *node.Node, name string) ([]Manifest, error) {
	var rounds round.History
	var scores store.Scores
	err := query(ctx, n, name, func(e *engine.Engine, done func(error)) {
		e.History(ctx, func(h round.History, s store.Scores, err error) {
			rounds, scores = h, s
			done(err)
		})
	})
	if err != nil {
		return nil, err
	}
	history := make([]Manifest, len(rounds))
	for i, m := range rounds {
		if history[i] = public(m); round.CheckMetrics(scores[m.ID()]) == nil {
			history[i].Evaluation = maps.Clone(scores[m.ID()])
		}
	}
	return history, nil
}

// Forget deletes this peer's copy of a job. The name starts afresh once every
// peer in [Status.Holders] has forgotten it.
func Forget(n *node.Node, name string) error {
	s, err := service.Of(n)
	if err != nil {
		return err
	}
	if err = s.Forget(name); errors.Is(err, engine.ErrNoPart) {
		return unknown(n, name)
	} else if err == nil {
		jobnote.Set(n, name, jobnote.Note{})
	}
	return err
}

// query has a job's owner start on a question, and waits until it is done.
func query(ctx context.Context, n *node.Node, name string, start func(e *engine.Engine, done func(error))) error {
	s, err := service.Of(n)
	if err != nil {
		return err
	}
	s.Refresh()
	done := make(chan error, 1)
	if o := s.Find(name); o == nil || !o.Ask(func(e *engine.Engine) { start(e, func(err error) { done <- err }) }) {
		return unknown(n, name)
	}
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	switch {
	case errors.Is(err, engine.ErrNoPart):
		return unknown(n, name)
	case err == nil || errors.Is(err, ErrUnknownJob):
		return shown(n).InError(err)
	}
	return fmt.Errorf("job %q: %w", name, shown(n).InError(err))
}

func unknown(n *node.Node, name string) error {
	var names []string
	for _, status := range Jobs(n) {
		names = append(names, status.Job)
	}
	if len(names) == 0 {
		return fmt.Errorf("%w %q: no member has any job", ErrUnknownJob, name)
	}
	return fmt.Errorf("%w %q: the members have %q", ErrUnknownJob, name, names)
}
