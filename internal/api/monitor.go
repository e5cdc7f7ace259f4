package api

import (
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxScrapes bounds the scrapes under way on one port.
const maxScrapes = 4

// ListenMetrics opens the port for ServeMetrics. Unlike the API's, it may be on
// any interface.
func ListenMetrics(addr string) (net.Listener, error) {
	_, port, _ := net.SplitHostPort(addr)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, badRequest("`metrics` is %q; give a HOST:PORT, such as 127.0.0.1:9464", addr)
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w; give `metrics` another address", err)
	}
	return l, nil
}

// ServeMetrics answers /metrics and /healthz on l until Close, and nothing else.
// It asks for no token, so that a scraper's settings outlast the peer's restart.
func (s *Server) ServeMetrics(l net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.metrics())
	mux.Handle("GET /healthz", handler(s.getHealth))
	if addr, ok := l.Addr().(*net.TCPAddr); ok && addr.IP.IsLoopback() {
		s.serve(l, localOnly(mux), headerTimeout, idleTimeout)
	} else {
		s.serve(l, mux, headerTimeout, idleTimeout)
	}
	s.node.Logger().Info().Str("url", "http://"+l.Addr().String()+"/metrics").Msg("serving metrics")
}

func (s *Server) metrics() http.Handler {
	return promhttp.HandlerFor(newRegistry(s), promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// getHealth says whether the peer runs. One that is alone, or whose job waits,
// is healthy: a restart would not help it.
func (s *Server) getHealth(w http.ResponseWriter, _ *http.Request) error {
	select {
	case <-s.node.Done():
		return errStopping
	case <-s.ctx.Done():
		return errStopping
	default:
		return writeJSON(w, map[string]string{"status": "ok"})
	}
}
