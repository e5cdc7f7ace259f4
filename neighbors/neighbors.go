// Package neighbors keeps a peer's links: it shakes hands, admits, watches for
// silence, says goodbye and dials again. It leaves what travels over a link to
// package gossip.
//
// Programs use it through package node, as with Connect, Disconnect and Links.
// Another module cannot make a [Manager], since [New] takes internal types.
package neighbors

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

var (
	// ErrRefused means that one side turned the handshake down. The error says why.
	ErrRefused = errors.New("handshake refused")
	// ErrNotNeighbor means that there is no link to the peer.
	ErrNotNeighbor = errors.New("not a neighbor")

	errStopped = errors.New("the node has stopped")
)

// Manager owns the links of one host.
type Manager struct {
	cfg     link.Config
	self    peer.ID
	machine uint64
	log     zerolog.Logger
	noisy   zerolog.Logger // for lines that an outsider can cause
	putOut  zerolog.Logger // likewise, for refused invitations, which those must not crowd out

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	wake   chan struct{} // the dialer has something to look at
	save   chan struct{} // so has the keeper of known peers

	outside outside

	mu        sync.Mutex // taken before any lock of the handler
	closed    bool
	handler   link.Handler // set once, by Start
	links     map[peer.ID]*link.Link
	changed   chan struct{} // closed when links changes, and at each beat
	contacts  map[peer.ID]*contact
	proven    map[network.Conn]bool // connections whose peer has passed admission
	punching  int                   // dials under way that may go on to punch
	punchable bool                  // this peer has a reservation, so holes can be punched to it
	barred    map[peer.ID]peer.ID   // see barredBy
	bulk      map[string]func(peer.ID, network.Stream)

	entriesSent map[peer.ID]int // of the ledger, to each neighbor that is of the consortium
}

// New takes over the streams of cfg.Host, so call it before the host listens.
func New(cfg link.Config) *Manager {
	m := &Manager{
		cfg:      cfg,
		self:     cfg.Host.ID(),
		machine:  transport.Machine(),
		log:      cfg.Log,
		noisy:    cfg.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: 30 * time.Second}),
		putOut:   cfg.Log.Sample(&zerolog.BurstSampler{Burst: 50, Period: 30 * time.Second}),
		wake:     make(chan struct{}, 1),
		save:     make(chan struct{}, 1),
		links:    map[peer.ID]*link.Link{},
		changed:  make(chan struct{}),
		contacts: map[peer.ID]*contact{},
		proven:   map[network.Conn]bool{},
		barred:   map[peer.ID]peer.ID{},
		bulk:     map[string]func(peer.ID, network.Stream){},

		entriesSent: map[peer.ID]int{},
	}
	cfg.Policy.Ledger.Changed = func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.applyLedger()
		signal(m.save)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	cfg.Host.SetStreamHandler(linkProtocol, m.accept)
	cfg.Host.SetStreamHandler(bulkProtocol, m.acceptBulk)
	cfg.Host.Network().SetStreamHandler(m.gate)
	return m
}

// Start begins to keep links for h, and to dial the bootstrap and known peers.
func (m *Manager) Start(h link.Handler) {
	m.mu.Lock()
	m.handler = h
	m.restoreContacts()
	m.notify()
	m.mu.Unlock()
	m.wg.Go(m.beat)
	m.wg.Go(m.dialLoop)
	m.wg.Go(m.saveLoop)
}

// Close says goodbye to every neighbor and waits for the links to end.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	if m.handler != nil {
		m.updateContacts(m.handler.Members(), time.Now())
	}
	for _, l := range m.links {
		m.sayGoodbye(l, wire.Goodbye_CAUSE_STOPPING, "it has stopped")
	}
	m.mu.Unlock()
	m.cancel()
	m.wg.Wait()
}

// Links lists the links, in order of peer.
func (m *Manager) Links() []*link.Link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.links), func(a, b *link.Link) int { return cmp.Compare(a.Peer, b.Peer) })
}

// notify wakes whoever waits on the links. It needs m.mu.
func (m *Manager) notify() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// await returns once done, which runs under m.mu, is true.
func (m *Manager) await(ctx context.Context, done func() bool) error {
	for {
		m.mu.Lock()
		ok, changed := done(), m.changed
		m.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-m.ctx.Done():
			return errStopped
		}
	}
}

// install makes l the link to its peer, in place of any other. It needs m.mu.
func (m *Manager) install(l *link.Link, digest *wire.Digest) {
	if old := m.links[l.Peer]; old != nil && old.Instance != l.Instance {
		m.sayGoodbye(old, wire.Goodbye_CAUSE_REPLACED, "it has started again")
	} else if old != nil {
		m.sayGoodbye(old, wire.Goodbye_CAUSE_DUPLICATE, "it has made a new link")
	}
	m.links[l.Peer] = l
	m.contact(l.Peer).linked()
	m.log.Info().Stringer("peer", l.Peer).Stringer("addr", l.Conn.RemoteMultiaddr()).Msg("neighbor up")
	m.handler.Up(l, digest)
	m.notify()
	signal(m.save)
	m.wg.Go(func() { m.serve(l) })
	if m.cfg.Guarded && !m.cfg.Static && m.cfg.Host.Traversal != nil && canRelay(l) {
		m.wg.Go(func() { m.reserveRelay(l) })
	}
}

// serve runs a link to its end.
func (m *Manager) serve(l *link.Link) {
	l.Serve(ledgerReader{m.handler, m}, func(reason string, bye *wire.Goodbye) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.links[l.Peer] != l {
			return
		}
		if bye != nil {
			reason = m.handleGoodbye(l.Peer, bye)
		}
		m.remove(l, reason)
	})
}

// handleGoodbye acts on a neighbor's goodbye, and puts it in words. It needs m.mu.
func (m *Manager) handleGoodbye(p peer.ID, bye *wire.Goodbye) string {
	c := m.contact(p)
	switch bye.Cause {
	case wire.Goodbye_CAUSE_DISCONNECTED:
		c.parted, c.neighbor = true, false
		signal(m.save)
		return "it disconnected"
	case wire.Goodbye_CAUSE_REPLACED:
		// The two take turns at the link until each has heard of the other.
		c.next = time.Now().Add(twinPause)
		m.noisy.Error().Stringer("neighbor", p).Msg(link.TwinWarning)
		return "another peer with this identity took the link"
	case wire.Goodbye_CAUSE_PUT_OUT:
		m.putOutBy(p, wire.Text(bye.Reason))
	case wire.Goodbye_CAUSE_FULL:
		c.next, c.pinned = time.Now().Add(fullPause), false
	}
	return wire.Text(bye.Reason)
}

// remove forgets the current link to a peer. It needs m.mu.
func (m *Manager) remove(l *link.Link, reason string) {
	delete(m.links, l.Peer)
	delete(m.entriesSent, l.Peer)
	c := m.contact(l.Peer)
	c.since = time.Now()
	// A link that breaks as soon as it is made must not be redialed in a tight loop.
	if soon := l.Started.Add(minPause + rand.N(minPause)); c.next.Before(soon) {
		c.next = soon
	}
	if !m.closed {
		m.log.Info().Stringer("peer", l.Peer).Str("reason", reason).Msg("neighbor down")
	}
	m.handler.Down(l, reason)
	m.notify()
	signal(m.wake)
}

// sayGoodbye ends the current link to a peer, and tells the peer why. It needs m.mu.
func (m *Manager) sayGoodbye(l *link.Link, cause wire.Goodbye_Cause, reason string) {
	l.Part(&wire.Goodbye{Cause: cause, Reason: reason})
	m.remove(l, reason)
}

// Disconnect ends the link to p. Neither side dials the other until a Connect.
func (m *Manager) Disconnect(ctx context.Context, p peer.ID) error {
	m.mu.Lock()
	l := m.links[p]
	if l == nil {
		m.mu.Unlock()
		return notNeighbor(p)
	}
	c := m.contact(p)
	c.parted, c.neighbor = true, false
	signal(m.save)
	m.sayGoodbye(l, wire.Goodbye_CAUSE_DISCONNECTED, "disconnected on request")
	m.mu.Unlock()
	select {
	case <-l.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// beat drives every link's heartbeat, and does the chores that need no haste.
// Silence is counted in beats, not in seconds: while this process is frozen or
// starved it does not beat, and so blames no one.
func (m *Manager) beat() {
	ticker := time.NewTicker(link.BeatInterval(m.cfg.Liveness))
	defer ticker.Stop()
	var starvation link.Starvation
	for {
		select {
		case <-ticker.C:
		case <-m.ctx.Done():
			return
		}
		// A timer wakes its goroutine ahead of the run queue, where the links' readers
		// wait. Yielding makes the beat as late as they are.
		runtime.Gosched()
		if err := m.cfg.Policy.Reload(); err != nil {
			m.noisy.Warn().Err(err).Msg("keeping the allow list as it was")
		}
		view, starved := m.handler.Beat(), starvation.Beat(time.Now(), m.cfg.Liveness)
		var strays []network.Conn
		m.mu.Lock()
		for p, l := range m.links {
			if by := m.barredBy(p); by != "" {
				m.sayGoodbye(l, wire.Goodbye_CAUSE_NOT_ADMITTED, notListed(p, by))
			} else {
				l.Beat(view, starved)
			}
		}
		maps.DeleteFunc(m.proven, func(c network.Conn, _ bool) bool { return c.IsClosed() })
		for _, c := range m.cfg.Host.Network().Conns() {
			if !m.carriesLink(c) && time.Since(c.Stat().Opened) > strayAge {
				strays = append(strays, c)
			}
		}
		m.notify()
		m.mu.Unlock()
		for _, c := range strays {
			m.wg.Go(func() { m.closeStray(c) })
		}
		signal(m.wake)
	}
}

// closeStray closes a connection that carries no link. One whose link has just ended
// gets the time to deliver its goodbye.
func (m *Manager) closeStray(c network.Conn) {
	select {
	case <-time.After(link.Linger):
	case <-m.ctx.Done():
	}
	m.closeUnlessLinked(c)
}

// closeUnlessLinked closes c unless it carries a link.
func (m *Manager) closeUnlessLinked(c network.Conn) {
	m.mu.Lock()
	keep := m.carriesLink(c)
	m.mu.Unlock()
	if !keep {
		m.cfg.Host.Hangup(c)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
