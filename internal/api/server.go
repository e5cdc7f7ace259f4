package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/api/dashboard"
	"github.com/p2pnode/p2pnode/internal/hub"
	"github.com/p2pnode/p2pnode/node"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = time.Minute
	// apiTimeout takes the place of both on the API's port, and outlasts a pause of the process.
	// If either ran out in one, a request that had come meanwhile would be dropped with its connection.
	apiTimeout = 24 * time.Hour
	// closeGrace is how long Close lets models that are on their way to a
	// client finish.
	closeGrace = 10 * time.Second
)

// Server serves one node's API.
type Server struct {
	node     *node.Node
	dir      string
	version  string
	endpoint endpoint
	sessions sessions
	receipts receipts

	hub       *hub.Hub
	dashboard *dashboard.Dashboard
	viewToken string // opens the dashboard's routes, which change nothing
	tickets   tickets

	ctx     context.Context // of every request
	stop    context.CancelCauseFunc
	servers []*http.Server
	serving errgroup.Group
}

// Listen opens the API's port. It refuses any address but loopback, since the
// API is not encrypted.
func Listen(addr string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || !isLoopback(host) {
		return nil, badRequest("the API is served on loopback only, and %q is not such a HOST:PORT; use 127.0.0.1:PORT, and an SSH tunnel from other machines", addr)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	l, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("cannot serve the API: %w; choose another port, or 0 for a free one", err)
	}
	return l, nil
}

// Serve answers requests on l, and writes the URL and new tokens into the
// node's folder. The version is the program's, for clients to show.
func Serve(n *node.Node, l net.Listener, version string) (*Server, error) {
	if n.Dir() == "" {
		return nil, errors.New("the API needs a peer with a folder")
	}
	dir, err := filepath.Abs(n.Dir())
	if err != nil {
		return nil, err
	}
	s := &Server{node: n, dir: dir, version: version, viewToken: rand.Text()}
	s.endpoint = endpoint{
		Version: endpointVersion,
		URL:     "http://" + l.Addr().String(),
		Token:   rand.Text(),
		ID:      n.ID(),
		PID:     os.Getpid(),
	}
	// A browser sends a fragment to no server, and puts it in no Referer.
	s.endpoint.Dashboard = s.endpoint.URL + "/#token=" + s.viewToken
	s.hub = hub.Start(n, dir)
	if s.dashboard, err = dashboard.New(n, s.hub, version, s.jobs); err != nil {
		s.hub.Close()
		return nil, err
	}
	if err := s.endpoint.write(dir); err != nil {
		s.dashboard.Close()
		s.hub.Close()
		return nil, err
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.serve(l, localOnly(s.routes()), apiTimeout, apiTimeout)
	return s, nil
}

func (s *Server) serve(l net.Listener, h http.Handler, header, idle time.Duration) {
	server := &http.Server{
		Handler:           h,
		BaseContext:       func(net.Listener) context.Context { return s.ctx },
		ReadHeaderTimeout: header,
		IdleTimeout:       idle,
		ErrorLog:          log.New(s.node.Logger(), "api: ", 0),
	}
	s.servers = append(s.servers, server)
	s.serving.Go(func() error {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}

// Abandon is Close for a peer that has lost the program which started it. That may
// have crashed, so its sessions say no goodbye.
func (s *Server) Abandon() error {
	s.dashboard.AwaitReaders()
	s.stop(errOrphaned)
	err := s.Close()
	// Closing the node would say goodbye for a session that is still in its job.
	s.sessions.awaitAll()
	return err
}

// Close ends all waits, has the sessions say goodbye, and removes the tokens. Call
// it before the node's Close.
func (s *Server) Close() error {
	s.dashboard.AwaitReaders()
	err := s.endpoint.remove(s.dir)
	s.stop(errStopping)
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, server := range s.servers {
		if server.Shutdown(ctx) != nil {
			err = errors.Join(err, server.Close())
		}
	}
	s.dashboard.Close()
	s.hub.Close()
	return errors.Join(err, s.serving.Wait())
}

// handler returns an error only while it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	if errors.Is(err, context.Canceled) && r.Context().Err() != nil {
		err = context.Cause(r.Context())
	}
	// A client that is still sending would see a broken pipe, not the reason.
	_, _ = io.Copy(io.Discard, r.Body)
	writeError(w, err)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, h := range map[string]handler{
		"GET /v1/peer":                     s.getPeer,
		"GET /v1/status":                   s.getStatus,
		"GET /v1/members":                  s.getMembers,
		"GET /v1/names":                    s.getNames,
		"POST /v1/connect":                 s.connect,
		"POST /v1/disconnect":              s.disconnect,
		"POST /v1/invite":                  s.invite,
		"POST /v1/revoke":                  s.revoke,
		"POST /v1/send":                    s.send,
		"POST /v1/call":                    s.call,
		"GET /v1/events":                   s.watch,
		"GET /v1/jobs":                     s.getJobs,
		"GET /v1/jobs/{job}":               s.getJob,
		"DELETE /v1/jobs/{job}":            s.forget,
		"GET /v1/jobs/{job}/history":       s.getHistory,
		"GET /v1/jobs/{job}/model":         s.getModel,
		"POST /v1/jobs/{job}/average":      s.average,
		"POST /v1/receipts/{id}":           s.confirm,
		"POST /v1/sessions":                s.openSession,
		"POST /v1/sessions/{id}/join":      s.inSession(s.joinSession),
		"POST /v1/sessions/{id}/average":   s.inSession(s.averageSession),
		"POST /v1/sessions/{id}/turn":      s.inSession(s.turnSession),
		"POST /v1/sessions/{id}/noisy-sum": s.inTurn(noisySumSession),
		"POST /v1/sessions/{id}/sum":       s.inTurn(sumSession),
		"POST /v1/sessions/{id}/evaluate":  s.inTurn(evaluateSession),
		"POST /v1/sessions/{id}/keep":      s.inTurn(keepSession),
		"POST /v1/sessions/{id}/finish":    s.inTurn(finishSession),
		"DELETE /v1/sessions/{id}":         s.closeSession,
		"/":                                noRoute,
	} {
		mux.Handle(pattern, withToken(h, s.endpoint.Token))
	}
	mux.Handle("GET /metrics", withToken(s.metrics(), s.endpoint.Token))

	for pattern, h := range map[string]handler{
		"GET /dashboard/state":     s.getDashboardState,
		"GET /dashboard/rounds":    s.getDashboardRounds,
		"POST /dashboard/seen":     s.postDashboardSeen,
		"POST /dashboard/download": s.prepareDownload,
	} {
		mux.Handle(pattern, withToken(h, s.viewToken))
	}

	for pattern, h := range map[string]handler{
		"GET /{$}":                         servePage,
		"GET /dashboard/web/{file...}":     servePage,
		"GET /dashboard/download/{ticket}": s.download,
		"GET /healthz":                     s.getHealth,
	} {
		mux.Handle(pattern, h)
	}
	return mux
}

func noRoute(_ http.ResponseWriter, r *http.Request) error {
	return errorf(http.StatusNotFound, "no_route", "this peer has no route %s %q; it serves version 1 of the API, under /v1", r.Method, r.URL.Path)
}
