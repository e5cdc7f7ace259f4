package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/audit"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/weights"
)

// jobs includes those whose sites are still agreeing on their tables, which
// have no model yet, and those of which only this peer's record is left.
func (s *Server) jobs() []federation.Status {
	jobs, past := s.hub.Jobs()
	for _, other := range append(learner.Gathering(s.node), past...) {
		if !slices.ContainsFunc(jobs, func(known federation.Status) bool { return known.Job == other.Job }) {
			other.Waiting = names.Shown(s.node.Names()).In(other.Waiting)
			jobs = append(jobs, other)
		}
	}
	return list(jobs)
}

func (s *Server) getJobs(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, s.jobs())
}

func (s *Server) getJob(w http.ResponseWriter, r *http.Request) error {
	status, err := s.job(r.PathValue("job"))
	if err != nil {
		return err
	}
	return writeJSON(w, status)
}

func (s *Server) job(name string) (federation.Status, error) {
	for _, status := range s.jobs() {
		if status.Job == name {
			return status, nil
		}
	}
	return federation.Status{}, errorf(http.StatusNotFound, "unknown_job", "this peer knows no job %q; `p2pnode jobs` lists those that it does", name)
}

// Forgotten names the other peers that still hold a forgotten job. Its name
// starts afresh once none does.
type Forgotten struct {
	Job     string   `json:"job"`
	Holders []string `json:"holders"`
}

func (s *Server) forget(w http.ResponseWriter, r *http.Request) error {
	status, err := s.job(r.PathValue("job"))
	if err != nil {
		return err
	}
	refusal := federation.Forget(s.node, status.Job)
	if refusal != nil && !errors.Is(refusal, federation.ErrUnknownJob) {
		return refusal
	}
	if kept, err := s.hub.Forget(status.Job); err != nil || !kept && refusal != nil {
		return cmp.Or(err, refusal)
	}
	reply := Forgotten{Job: status.Job, Holders: []string{}}
	for _, id := range status.Holders {
		if id != s.node.ID() {
			reply.Holders = append(reply.Holders, id.String())
		}
	}
	return writeJSON(w, reply)
}

// Round is a manifest, which is equal on every peer, and when this one got it.
type Round struct {
	federation.Manifest
	Time time.Time `json:"time,omitzero"`
}

func (s *Server) getHistory(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	withTimes := q.bool("times")
	if q.err != nil {
		return q.err
	}
	rounds, err := s.hub.History(r.Context(), r.PathValue("job"))
	if err != nil {
		return err
	}
	history := make([]Round, len(rounds))
	for i, round := range rounds {
		if history[i].Manifest = round.Manifest; withTimes {
			history[i].Time = round.Time
		}
	}
	return writeJSON(w, history)
}

// model gives a round's model as a file has it. That of a finished job which lists its sites
// names its contributors.
func (s *Server) model(ctx context.Context, job string, round *int) (*weights.Model, federation.Manifest, error) {
	model, of, err := s.hub.Model(ctx, job, round)
	if err != nil {
		return nil, of, err
	}
	status, _ := s.job(job)
	if status.State != federation.Finished || status.Sites == nil {
		return model, of, nil
	}
	rounds, err := s.hub.History(ctx, job)
	history := make([]federation.Manifest, len(rounds))
	for i, r := range rounds {
		history[i] = r.Manifest
	}
	return audit.WithContributors(model, history, status.Sites, of.Round), of, err
}

func (s *Server) getModel(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	withReport := q.bool("report")
	var round *int
	if q.left.Has("round") {
		round = new(q.int("round"))
	}
	if err := q.done(); err != nil {
		return err
	}
	ctx, end := heap.Borrow(r.Context())
	defer end()
	model, manifest, err := s.model(ctx, r.PathValue("job"), round)
	if err != nil {
		return err
	}
	return writeModel(w, model, Report{Manifest: manifest}, withReport)
}

func (s *Server) average(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	initSize := q.int64("init_size")
	cfg := q.settings(r.PathValue("job"))
	samples, metrics := q.offer()
	withReport, files := q.bool("report"), q.files()
	ask := r.Header.Get(receiptHeader)
	if ask != "" && ask != askReceipt {
		q.fail("the header %s is %.40q; send %q, or leave it out", receiptHeader, ask, askReceipt)
	}
	if initSize < 0 || (r.ContentLength >= 0 && initSize > r.ContentLength) {
		q.fail("init_size is %d; it counts the bytes of the starting weights, which go first in the body", initSize)
	}
	if err := q.done(); err != nil {
		return err
	}

	ctx, end := heap.Borrow(r.Context())
	defer end()
	var initial *weights.Model
	var err error
	if cfg.Init = initSize > 0; cfg.Init {
		if initial, err = readModel(ctx, r.Body, initSize, "the starting weights"); err != nil {
			return err
		}
	}
	ctx, delivery := receipt.Ask(ctx)
	var result federation.Result
	err = withUpdate(ctx, files, nil, r.Body, r.ContentLength-initSize, func(ctx context.Context, update *weights.Model) (err error) {
		if err = s.receipts.awaitReply(ctx, cfg.Name); err == nil {
			result, err = federation.Average(ctx, s.node, cfg, initial, update, samples, federation.Metrics(metrics))
		}
		return err
	})
	if err != nil {
		return err
	}
	if ask == askReceipt {
		w.Header().Set(receiptHeader, s.receipts.keep(cfg.Name, delivery))
	} else {
		defer s.receipts.beginReply(cfg.Name, w)()
	}
	whole, err := s.deliverResult(w, result.Model, delivery, Report{Manifest: result.Manifest, Outcome: outcomeOf(result)}, withReport)
	if whole && ask == "" {
		delivery.Confirm()
	}
	return err
}
