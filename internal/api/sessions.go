package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api/byfile"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/weights"
)

const maxSessions = 256

// sessionRequest is what opens a session, besides the job's settings.
type sessionRequest struct {
	Job    string   `json:"job"`
	Init   bool     `json:"init"`
	Frozen []string `json:"frozen"`
	// Settings is whatever else the trainers must agree on.
	Settings map[string]string `json:"settings"`
	// Study is the study file's text. StudyBytes is the file as it is, in any encoding.
	Study      *string `json:"study"`
	StudyBytes []byte  `json:"study_base64"`
}

// describe adds the job's name and its study file to cfg.
func (req sessionRequest) describe(cfg *federation.Config) error {
	if cfg.Name, cfg.Study = req.Job, req.StudyBytes; req.Study != nil && cfg.Study != nil {
		return badRequest("study and study_base64 are both given; give one")
	} else if req.Study != nil {
		cfg.Study = []byte(*req.Study)
	}
	if cfg.Study != nil {
		s, err := parseStudy(cfg.Study)
		if err != nil {
			return err
		}
		cfg.Name = cmp.Or(cfg.Name, s.Name)
	}
	if cfg.Name == "" {
		return badRequest("job is missing; name the job to train")
	}
	return nil
}

// A session makes the peer a trainer of a job for as long as the request that
// opened it lasts. The kernel closes that connection when the training process
// dies, so the job waits for no time-out. To the job that is a crash: a goodbye
// lowers the quorum, and so must be said on purpose.
type session struct {
	id  string
	cfg federation.Config
	ctx context.Context
	end context.CancelCauseFunc

	// turn holds a token while a request uses job. A channel, unlike a mutex,
	// lets a request stop waiting for it.
	turn   chan struct{}
	job    *federation.Job
	update byfile.Kept
	scaled bool // the latest round changed the set of trainers
	// sent is the receipt for the last model that was sent, and sentAs what a client
	// that holds that model says.
	sent   *receipt.Receipt
	sentAs string
	// summed is the receipt for the last reply to a sum, and sums counts those replies.
	summed *receipt.Receipt
	sums   int

	left     chan struct{} // closed once leaveErr is set
	leaveErr error
}

type sessions struct {
	mu   sync.Mutex
	open map[string]*session // by ID
}

// add waits for a session of the same job that is on its way out, so that a
// training program can be restarted at once.
func (all *sessions) add(s *session) error {
	for {
		leaving, err := all.tryAdd(s)
		if leaving == nil {
			return err
		}
		select {
		case <-leaving.left:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

func (all *sessions) tryAdd(s *session) (leaving *session, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, other := range all.open {
		if other.cfg.Name != s.cfg.Name {
			continue
		}
		if other.ctx.Err() != nil {
			return other, nil
		}
		return nil, errorf(http.StatusConflict, "busy", "another program already trains job %q through this peer; give each trainer a peer and a folder of its own", s.cfg.Name)
	}
	if len(all.open) >= maxSessions {
		return nil, errorf(http.StatusConflict, "busy", "this peer has %d sessions open, which is the limit; close one", maxSessions)
	}
	if all.open == nil {
		all.open = map[string]*session{}
	}
	all.open[s.id] = s
	return nil, nil
}

func (all *sessions) get(id string) (*session, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s, ok := all.open[id]; ok {
		return s, nil
	}
	return nil, errSessionEnded()
}

func (all *sessions) remove(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.open, s.id)
}

// awaitAll waits until the sessions that are open have ended.
func (all *sessions) awaitAll() {
	all.mu.Lock()
	open := slices.Collect(maps.Values(all.open))
	all.mu.Unlock()
	for _, s := range open {
		<-s.left
	}
}

// errDeleted is the cause with which a client ends its session on purpose.
var errDeleted = errSessionEnded()

func errSessionEnded() *Error {
	return errorf(http.StatusNotFound, "unknown_session", "no such session: it lasts only while the reply that opened it is kept open")
}

func (s *Server) openSession(w http.ResponseWriter, r *http.Request) error {
	var req sessionRequest
	cfg, err := readSettings(w, r, &req)
	if err != nil {
		return err
	}
	if err := req.describe(&cfg); err != nil {
		return err
	}
	ses := &session{id: rand.Text(), cfg: cfg, turn: make(chan struct{}, 1), left: make(chan struct{})}
	ses.cfg.Init, ses.cfg.Frozen, ses.cfg.Settings = req.Init, req.Frozen, req.Settings
	ses.cfg.AfterScale = func(federation.Change) { ses.scaled = true }
	ses.ctx, ses.end = context.WithCancelCause(r.Context())
	defer ses.end(nil)
	if err := s.sessions.add(ses); err != nil {
		return err
	}
	openLines(w).send(map[string]string{"session": ses.id})

	<-ses.ctx.Done()
	ses.turn <- struct{}{} // never given back: nothing may use the job from now on
	ses.update.Close()
	switch cause := context.Cause(ses.ctx); {
	case ses.job == nil:
	case errors.Is(cause, errDeleted), errors.Is(cause, errStopping):
		ses.leaveErr = ses.job.Leave()
	default:
		ses.job.Abandon()
	}
	s.sessions.remove(ses)
	close(ses.left)
	return nil
}

func (s *Server) closeSession(w http.ResponseWriter, r *http.Request) error {
	ses, err := s.sessions.get(r.PathValue("id"))
	if err != nil {
		return err
	}
	ses.end(errDeleted)
	select {
	case <-ses.left:
	case <-r.Context().Done():
		return context.Cause(r.Context())
	}
	if ses.leaveErr != nil {
		return ses.leaveErr
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// A step is one of a session's requests. It answers with a model, or with nil
// if the client's is still the newest or the receipt names a file.
type step func(context.Context, *session, *query, *http.Request) (*weights.Model, Report, error)

// inTurn runs a session's requests one at a time, each for no longer than the session.
func (s *Server) inTurn(do func(context.Context, *session, http.ResponseWriter, *http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		ses, err := s.sessions.get(r.PathValue("id"))
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		control := http.NewResponseController(w)
		interrupted := make(chan struct{})
		release := context.AfterFunc(ses.ctx, func() {
			// A transfer that has stalled must not keep the peer in the job.
			defer close(interrupted)
			cancel()
			_ = control.SetReadDeadline(time.Now())
			_ = control.SetWriteDeadline(time.Now().Add(closeGrace))
		})
		defer func() {
			if !release() {
				<-interrupted
			}
		}()

		select {
		case ses.turn <- struct{}{}:
			defer func() { <-ses.turn }()
		case <-ctx.Done():
			return ses.whyCanceled(ctx.Err())
		}
		holds := r.Header.Get(holdsHeader)
		if holds != "" && !holdsForm.MatchString(holds) {
			return badRequest("the header %s is %.100q; send the round and the hash of the model that you hold, as ROUND:HASH", holdsHeader, holds)
		}
		if ses.sent != nil && holds == ses.sentAs {
			ses.sent.Confirm()
		}
		return do(ctx, ses, w, r)
	}
}

// inSession runs a step, and sends its model.
func (s *Server) inSession(do step) handler {
	return s.inTurn(func(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
		q := parseQuery(r)
		withReport := q.bool("report")
		ses.scaled = false
		ctx, end := heap.Borrow(ctx)
		defer end()
		asking, delivery := receipt.Ask(ctx)
		model, report, err := do(asking, ses, q, r)
		if err != nil {
			return ses.whyCanceled(err)
		}
		if model == nil && delivery.File == "" {
			w.WriteHeader(http.StatusNoContent)
			return nil
		}
		report.Place = &Place{
			Rank:     ses.job.Rank(),
			Size:     ses.job.Size(),
			Scaled:   ses.scaled,
			Resumed:  ses.job.Resumed(),
			Finished: ses.job.Status().State == federation.Finished,
		}
		// The job would keep these tensors all through the next round, for a
		// trainer in this process.
		if model != nil {
			defer clear(model.Tensors)
		}
		ses.sent, ses.sentAs = delivery, fmt.Sprintf("%d:%s", report.Manifest.Round, report.Manifest.Hash)
		whole, err := s.deliverResult(w, model, delivery, report, withReport)
		if whole && r.Header.Get(holdsHeader) == "" {
			delivery.Confirm()
		}
		return err
	})
}

func (ses *session) whyCanceled(err error) error {
	cause := context.Cause(ses.ctx)
	switch {
	case cause == nil:
		return err
	case errors.Is(cause, context.Canceled):
		return errSessionEnded()
	default:
		return cause
	}
}

func (s *Server) joinSession(ctx context.Context, ses *session, q *query, r *http.Request) (*weights.Model, Report, error) {
	if ses.job != nil {
		q.fail("this session has joined its job already")
	}
	if err := q.done(); err != nil {
		return nil, Report{}, err
	}
	initial, err := readModel(ctx, r.Body, r.ContentLength, "the starting weights")
	if err != nil {
		return nil, Report{}, err
	}
	job, err := federation.Join(ctx, s.node, ses.cfg, initial)
	if err != nil {
		return nil, Report{}, err
	}
	ses.job = job
	return job.Model(), Report{Manifest: job.Manifest()}, nil
}

func (s *Server) averageSession(ctx context.Context, ses *session, q *query, r *http.Request) (*weights.Model, Report, error) {
	ses.mustHaveJoined(q)
	samples, metrics := q.offer()
	until, files := q.int("until"), q.files()
	if err := q.done(); err != nil {
		return nil, Report{}, err
	}
	var result federation.Result
	err := withUpdate(ctx, files, &ses.update, r.Body, r.ContentLength, func(ctx context.Context, update *weights.Model) (err error) {
		result, err = ses.job.Average(ctx, update, samples, federation.Metrics(metrics), federation.Until(until))
		return err
	})
	if err != nil {
		return nil, Report{}, err
	}
	return ses.lessFrozen(result.Model), Report{Manifest: result.Manifest, Outcome: outcomeOf(result)}, nil
}

func (s *Server) turnSession(ctx context.Context, ses *session, q *query, _ *http.Request) (*weights.Model, Report, error) {
	ses.mustHaveJoined(q)
	if err := q.done(); err != nil {
		return nil, Report{}, err
	}
	if train, err := ses.job.Turn(ctx); train || err != nil {
		return nil, Report{}, err
	}
	return ses.lessFrozen(ses.job.Model()), Report{Manifest: ses.job.Manifest()}, nil
}

func (ses *session) mustHaveJoined(q *query) {
	if ses.job == nil {
		q.fail("this session has not joined its job; POST the starting weights to its /join first")
	}
}

func (ses *session) lessFrozen(m *weights.Model) *weights.Model {
	for _, name := range ses.cfg.Frozen {
		if m != nil {
			delete(m.Tensors, name)
		}
	}
	return m
}
