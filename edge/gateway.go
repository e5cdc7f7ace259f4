// Package edge lets many light devices train in a job without being peers. They
// report over HTTP to one peer, their gateway, which keeps a running aggregate for
// each version of the model and offers it to the rounds as its own contribution.
//
// A gateway is an ordinary trainer, so rounds, faults and the links between
// gateways are left to package federation.
package edge

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

const (
	maxConnections = 4096
	// maxHeld bounds the requests that wait for a task, so that others get through.
	maxHeld = maxConnections / 2
	// maxHeaders bounds a request's line and headers, and requestPatience both the
	// time to send them and the idle time between requests.
	maxHeaders      = 8 << 10
	requestPatience = 10 * time.Second
)

// Gateway serves devices for one job. Its methods are safe for concurrent use.
type Gateway struct {
	cfg     Config
	node    *node.Node
	log     zerolog.Logger
	keyring *Keyring
	url     string
	server  *http.Server
	began   time.Time
	life    context.Context
	end     context.CancelFunc
	// work counts the server, its connections and Run.
	work sync.WaitGroup
	// poke tells Run that the ledger has changed.
	poke chan struct{}
	// round is that of the newest version.
	round atomic.Int64
	// faults and refusals keep a fleet from flooding the log.
	faults, refusals rate.Sometimes

	// summing guards the versions' sums, so that adding a large report holds up
	// only other reports. It is taken before mu.
	summing sync.Mutex

	mu     sync.Mutex
	ledger *ledger
	intake *intake // set with the first version
	// held has a channel for each device that waits for a task.
	held map[*device]chan struct{}
	// sealed says that no further report could count: a synchronous round has this
	// gateway's offer, or Run is over.
	sealed        bool
	ran, finished bool
	waiting       string
}

// Status is a gateway's view of its devices.
type Status struct {
	// Round is that of the newest version, or -1 before the job has started.
	Round int `json:"round"`
	// Versions counts the versions that are kept.
	Versions int `json:"versions"`
	// Available counts the devices that have called lately, and Training those of
	// them that are selected and have yet to report.
	Available int `json:"available"`
	Training  int `json:"training"`
	// Reports counts the reports that have yet to be offered.
	Reports int `json:"reports"`
	// Waiting says which devices the gateway waits for, if any.
	Waiting string `json:"waiting"`
}

// Listen starts to serve devices, which get no task until [Gateway.Run] has joined
// the job. The gateway's keyring is kept in the node's folder.
func Listen(n *node.Node, cfg Config) (*Gateway, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	addr, err := cfg.address()
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		cfg: cfg, node: n, log: n.Logger().With().Str("job", cfg.Job.Name).Logger(),
		faults: rate.Sometimes{Interval: logEvery}, refusals: rate.Sometimes{Interval: logEvery},
		began: time.Now(), poke: make(chan struct{}, 1), held: map[*device]chan struct{}{},
	}
	g.ledger = newLedger(g.release)
	if g.keyring, err = ensureKeyring(n.Dir()); err != nil {
		return nil, err
	}
	secure := cfg.TLS.Clone()
	if cfg.SelfSigned {
		if secure, err = g.keyring.tlsConfig(); err != nil {
			return nil, err
		}
	}
	socket, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve devices on %s; choose another `gateway-address`: %w", cfg.Listen, err)
	}
	listener := netutil.LimitListener(socket, maxConnections)
	g.url = "http://" + socket.Addr().String()
	if secure != nil {
		// HTTP/2 would let one connection get around the bound on connections.
		secure.NextProtos = []string{"http/1.1"}
		listener, g.url = tls.NewListener(listener, secure), "https://"+socket.Addr().String()
	}
	g.serve(listener)
	return g, nil
}

func (g *Gateway) serve(listener net.Listener) {
	g.life, g.end = context.WithCancel(context.Background())
	g.server = &http.Server{
		Handler: g.routes(), MaxHeaderBytes: maxHeaders,
		ReadHeaderTimeout: requestPatience, IdleTimeout: requestPatience,
		ErrorLog:    log.New(debugLog{&g.log}, "", 0),
		BaseContext: func(net.Listener) context.Context { return g.life },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				g.work.Add(1)
			case http.StateClosed:
				g.work.Done()
			}
		},
	}
	g.work.Go(func() {
		if err := g.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			g.log.Error().Err(err).Msg("devices can no longer connect")
		}
	})
}

// debugLog keeps failed handshakes, which anyone can cause, out of the normal log.
type debugLog struct{ log *zerolog.Logger }

func (d debugLog) Write(line []byte) (int, error) {
	d.log.Debug().Bytes("server", line).Msg("a device's connection failed")
	return len(line), nil
}

// URL is where devices are served.
func (g *Gateway) URL() string { return g.url }

// Keyring issues and revokes this gateway's credentials.
func (g *Gateway) Keyring() *Keyring { return g.keyring }

// Status says what the gateway holds and waits for.
func (g *Gateway) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.ledger
	s := Status{Round: none, Versions: len(l.versions), Available: l.available, Training: l.training(), Reports: l.pending(), Waiting: g.waiting}
	if v := l.newest(); v != nil {
		s.Round = v.round
	}
	return s
}

// Drain follows a Run that has ended the job. It waits, for up to Config.Wait, until
// each device has fetched the last model or is no longer available.
func (g *Gateway) Drain(ctx context.Context) error {
	tick := time.NewTicker(steerEvery)
	defer tick.Stop()
	for began := g.now(); ; {
		g.mu.Lock()
		g.ledger.expire(g.now() - g.cfg.Liveness)
		done := !g.finished || g.ledger.available == 0 || g.now()-began > g.cfg.Wait
		g.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-g.life.Done():
			return federation.ErrClosed
		}
	}
}

// Close stops serving devices, ends Run, and waits for both. Reports that no
// round has taken are lost.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.end()
	g.mu.Unlock()
	err := g.server.Close()
	g.work.Wait()
	return err
}

func (g *Gateway) now() time.Duration { return time.Since(g.began) }

// release answers the request in which a device waits. It needs mu.
func (g *Gateway) release(d *device) {
	if wake, ok := g.held[d]; ok {
		close(wake)
		delete(g.held, d)
	}
}

// locked runs change under mu, and then has Run look at the ledger again.
func (g *Gateway) locked(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	select {
	case g.poke <- struct{}{}:
	default:
	}
}
