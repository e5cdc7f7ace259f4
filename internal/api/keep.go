package api

import (
	"context"
	"net/http"

	"github.com/p2pnode/p2pnode/federation"
)

// What a session says of the round that it holds.

type roundReply struct {
	Round  int                `json:"round"`
	Scores map[string]float64 `json:"scores,omitempty"`
}

// mustHold refuses a request about the session's round if the client holds another.
func (ses *session) mustHold(q *query, r *http.Request) {
	ses.mustHaveJoined(q)
	if holds := r.Header.Get(holdsHeader); holds != "" && holds != ses.sentAs {
		q.fail("this session's last model did not arrive, so the request would concern another round than you hold; repeat that call first")
	}
}

func evaluateSession(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	ses.maySum(q, r)
	samples, scores := q.offer()
	if err := q.done(); err != nil {
		return err
	}
	return ses.sum(ctx, w, r, func(ctx context.Context) (whole bool, err error) {
		if scores, err = ses.job.Evaluate(ctx, scores, samples); err != nil {
			return false, err
		}
		return writeJSON(w, roundReply{ses.job.Round(), scores}) == nil && http.NewResponseController(w).Flush() == nil, nil
	})
}

func keepSession(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
	q, keep := parseQuery(r), (*federation.Job).Keep
	if ses.mustHold(q, r); q.bool("only") {
		keep = (*federation.Job).KeepOnly
	}
	if err := q.done(); err != nil {
		return err
	}
	round := ses.job.Round()
	if err := keep(ses.job, ctx, round); err != nil {
		return ses.whyCanceled(err)
	}
	return writeJSON(w, roundReply{Round: round})
}

func finishSession(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	if ses.mustHaveJoined(q); q.done() != nil {
		return q.done()
	}
	if err := ses.job.Finish(ctx); err != nil {
		return ses.whyCanceled(err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
