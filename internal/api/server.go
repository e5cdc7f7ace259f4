package api

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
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

	"github.com/p2pnode/p2pnode/node"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = time.Minute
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

	http   *http.Server
	stop   context.CancelCauseFunc
	served chan error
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

// Serve answers requests on l, and writes the URL and a new token into the
// node's folder. The version is the program's, for clients to show.
func Serve(n *node.Node, l net.Listener, version string) (*Server, error) {
	if n.Dir() == "" {
		return nil, errors.New("the API needs a peer with a folder")
	}
	dir, err := filepath.Abs(n.Dir())
	if err != nil {
		return nil, err
	}
	s := &Server{node: n, dir: dir, version: version, served: make(chan error, 1)}
	s.endpoint = endpoint{
		Version: endpointVersion,
		URL:     "http://" + l.Addr().String(),
		Token:   rand.Text(),
		ID:      n.ID(),
		PID:     os.Getpid(),
	}
	if err := s.endpoint.write(dir); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	s.stop = stop
	s.http = &http.Server{
		Handler:           s.guard(s.routes()),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(n.Logger(), "api: ", 0),
	}
	go func() { s.served <- s.http.Serve(l) }()
	return s, nil
}

// Close ends all waits and sessions, and removes the token. Call it before the
// node's Close.
func (s *Server) Close() error {
	err := s.endpoint.remove(s.dir)
	s.stop(errStopping())
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		err = errors.Join(err, s.http.Close())
	}
	if served := <-s.served; !errors.Is(served, http.ErrServerClosed) {
		err = errors.Join(err, served)
	}
	return err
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
		"GET /v1/peer":                   s.getPeer,
		"GET /v1/status":                 s.getStatus,
		"GET /v1/members":                s.getMembers,
		"POST /v1/connect":               s.connect,
		"POST /v1/disconnect":            s.disconnect,
		"POST /v1/send":                  s.send,
		"POST /v1/call":                  s.call,
		"GET /v1/events":                 s.watch,
		"GET /v1/jobs":                   s.getJobs,
		"GET /v1/jobs/{job}":             s.getJob,
		"DELETE /v1/jobs/{job}":          s.forget,
		"GET /v1/jobs/{job}/history":     s.getHistory,
		"GET /v1/jobs/{job}/model":       s.getModel,
		"POST /v1/jobs/{job}/average":    s.average,
		"POST /v1/sessions":              s.openSession,
		"POST /v1/sessions/{id}/join":    s.inSession(s.joinSession),
		"POST /v1/sessions/{id}/average": s.inSession(s.averageSession),
		"DELETE /v1/sessions/{id}":       s.closeSession,
		"/":                              noRoute,
	} {
		mux.Handle(pattern, h)
	}
	return mux
}

func noRoute(_ http.ResponseWriter, r *http.Request) error {
	return errorf(http.StatusNotFound, "no_route", "this peer has no route %s %q; it serves version 1 of the API, under /v1", r.Method, r.URL.Path)
}

// guard keeps out other users of the machine, by the token, and web pages:
// those of another site by Origin, and those that point their own name at
// loopback by Host.
func (s *Server) guard(next http.Handler) http.Handler {
	want := []byte("Bearer " + s.endpoint.Token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		switch origin := r.Header.Get("Origin"); {
		case !isLoopback(host):
			writeError(w, errorf(http.StatusForbidden, "forbidden", "Host %q is foreign; address the peer as localhost or by a loopback address", r.Host))
		case origin != "" && origin != "http://"+r.Host:
			writeError(w, errorf(http.StatusForbidden, "forbidden", "Origin %q is foreign; other sites' pages may not use this API", origin))
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, errorf(http.StatusUnauthorized, "unauthorized", "the token is missing or wrong; send \"Authorization: Bearer TOKEN\", with the token from %s in the peer's folder", endpointFile))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
