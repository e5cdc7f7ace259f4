// Package gossip moves announcements and messages over a peer's links. It works
// out who is a member, regossips within a TTL, routes to a single member, and
// sees that each message runs once. It leaves links to package neighbors, and
// what a message means to package node.
//
// Programs use it through package node, as with Broadcast, Send and Members.
// Another module cannot make a [Router], since [New] takes internal types.
package gossip

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// ErrNotMember means that no path leads to the peer: it has left, has failed or
// never joined.
var ErrNotMember = errors.New("not a member")

// Router is one peer's share of the gossip.
type Router struct {
	cfg   link.Config
	self  peer.ID
	sink  link.Sink
	noisy zerolog.Logger // for lines that another peer can cause

	ctx     context.Context
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	stale   chan struct{}     // the view needs working out
	sealing chan struct{}     // there are envelopes to sign
	publish chan *wire.Signed // the newest announcement for GossipSub
	linked  event.Emitter     // see linkedHost.EventBus
	mesh    mesh

	// Signatures are checked, and the sink gets its messages, outside the lock.
	mu      sync.Mutex
	links   map[peer.ID]*neighbor
	records map[peer.ID]*record
	own     own
	view    view
	outbound
	relays uint64 // the last relay's ID
	rival  uint64 // the last other instance seen with this peer's identity
}

// neighbor is a link, with what gossip knows of it.
type neighbor struct {
	*link.Link
	pending   map[uint64]*relay // copies that it has not answered
	greeted   bool              // its own announcement has come over this link
	disagreed int               // heartbeats in a row with another view than ours
	digests   *rate.Limiter
}

// New returns a router with no links. window is the number of a user's messages
// that may be in flight.
func New(cfg link.Config, profile link.Profile, window int, sink link.Sink) (*Router, error) {
	r := &Router{
		cfg:     cfg,
		self:    cfg.Host.ID(),
		sink:    sink,
		noisy:   cfg.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: 30 * time.Second}),
		stale:   make(chan struct{}, 1),
		sealing: make(chan struct{}, 1),
		publish: make(chan *wire.Signed, 1),
		links:   map[peer.ID]*neighbor{},
		records: map[peer.ID]*record{},
		own:     own{Profile: profile, epoch: cfg.Dir.Epoch(), links: 1},
		view:    view{changed: make(chan struct{})},
	}
	r.init(window)
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.announce(true)
	if err := r.startPubSub(); err != nil {
		r.cancel()
		return nil, err
	}
	r.wg.Go(r.viewLoop)
	r.wg.Go(r.sealLoop)
	return r, nil
}

// Close stops the router. Close the links first.
func (r *Router) Close() {
	r.mu.Lock()
	r.cancel()
	if r.own.timer != nil {
		r.own.timer.Stop()
	}
	r.refresh()
	r.mu.Unlock()
	r.wg.Wait()
}

// SetAddrs announces where this peer is now to be dialed.
func (r *Router) SetAddrs(addrs []multiaddr.Multiaddr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own.Addrs = addrs
	r.changed(true)
}

// LinkHandler returns the router as package neighbors drives it.
func (r *Router) LinkHandler() link.Handler { return linkHandler{r} }

// linkHandler keeps the methods that only links call out of Router's exported set.
type linkHandler struct{ *Router }

// Up starts to use a link, and sends the announcements that the neighbor lacks.
func (r linkHandler) Up(l *link.Link, theirs *wire.Digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := &neighbor{Link: l, pending: map[uint64]*relay{}, digests: rate.NewLimiter(digestRate, digestRate)}
	r.links[l.Peer] = n
	r.offerToPubSub(l.Peer)
	r.sink.Changed(link.NeighborUp, l.Peer, l.Instance, "")
	// Our own announcement goes last. It joins the others to the newcomer's view,
	// which so gains them all in one step.
	r.sendMissing(n, theirs, false)
	r.own.links++
	r.changed(true)
	if r.own.unsent {
		l.SendNews(r.self, &wire.News{Announcement: r.records[r.self].signed})
	}
}

// Down stops using a link. The origins of what it had not answered send again.
func (r linkHandler) Down(l *link.Link, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.links[l.Peer]
	delete(r.links, l.Peer)
	r.sink.Changed(link.NeighborDown, l.Peer, l.Instance, reason)
	if rec := r.records[l.Peer]; rec != nil {
		rec.reason = reason
	}
	r.own.links++
	r.changed(true)
	for _, relay := range n.pending {
		r.answer(relay, link.Broken)
	}
	n.pending = nil
}

// Frame handles a frame from a neighbor. It ignores kinds that it does not know.
func (r linkHandler) Frame(l *link.Link, f *wire.Frame) error {
	switch f := f.Kind.(type) {
	case *wire.Frame_Copy:
		return r.receive(l, f.Copy)
	case *wire.Frame_News:
		return r.receiveNews(l, f.News)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.links[l.Peer]
	if n == nil || n.Link != l {
		return nil
	}
	switch f := f.Kind.(type) {
	case *wire.Frame_Acks:
		r.acknowledged(n, f.Acks.GetDone(), link.Done)
		r.acknowledged(n, f.Acks.GetDelivered(), link.Delivered)
		r.acknowledged(n, f.Acks.GetBroken(), link.Broken)
	case *wire.Frame_Digest:
		if n.digests.Allow() {
			r.sendMissing(n, f.Digest, true)
		} else {
			r.cfg.Counters.Dropped.Add(1)
		}
	case *wire.Frame_Heartbeat:
		r.compareView(n, f.Heartbeat.GetView())
	}
	return nil
}

// covered returns the peers to which from has sent what it sent us, by its claim.
// The claim counts only if we hold the very list of neighbors that it refers to.
func (r *Router) covered(from *link.Link, claim uint64) []peer.ID {
	if from == nil {
		return nil
	}
	if rec := r.records[from.Peer]; rec != nil && claim != 0 && rec.Links == claim && rec.Instance == from.Instance {
		return rec.neighbors
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
