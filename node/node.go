// Package node is one peer of a network with no server. It wires a libp2p host to
// links, gossip and a registry of commands, and offers broadcasts, calls, bulk
// streams, shared state and events. It leaves typed and group calls to package
// rpc, ranks and barriers to package cluster, and training to package federation.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/gossip"
	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/tunnel"
	"github.com/p2pnode/p2pnode/neighbors"
)

// Errors that a caller can act on. Those of a remote handler are in package commands.
var (
	// ErrClosed means that the node has stopped.
	ErrClosed = errors.New("the node is closed")
	// ErrInvalid means that a Config, an address or a message is wrong in itself,
	// so that trying again cannot help.
	ErrInvalid = errors.New("invalid argument")
	// ErrDirInUse means that another node runs in Config.Dir.
	ErrDirInUse = peerdir.ErrInUse
	// ErrIdentityInUse means that the node has stopped by itself, because another
	// running peer has its identity. Close returns it.
	ErrIdentityInUse = errors.New("another running peer has this peer's identity")
	// ErrRefused means that a handshake was turned down. The error says why. Close
	// returns it if the node has stopped by itself, as one that is revoked does.
	ErrRefused = neighbors.ErrRefused
	// ErrNotNeighbor means that there is no link to the peer.
	ErrNotNeighbor = neighbors.ErrNotNeighbor
	// ErrNotMember means that the peer has left, has failed or never joined.
	ErrNotMember = gossip.ErrNotMember
	// ErrBusy means that a handler could not wait to send, because 4,096 others
	// that were themselves started by handlers already do.
	ErrBusy = errors.New("too many handlers are waiting on other peers")
)

// invalid marks an error as ErrInvalid, and leaves its text alone.
type invalid struct{ error }

func (e invalid) Unwrap() []error { return []error{e.error, ErrInvalid} }

// patience is how long Close waits for something that makes no progress.
const patience = 2 * time.Second

// Node is a running peer. Its methods are safe for concurrent use.
type Node struct {
	log      zerolog.Logger
	noisy    zerolog.Logger // for lines that another peer can cause
	dir      *peerdir.Dir
	host     *transport.Host
	links    *neighbors.Manager
	router   *gossip.Router
	addrs    atomic.Pointer[[]multiaddr.Multiaddr]
	registry registry
	counters link.Counters

	ledger       *consortium.Ledger
	network      string
	admitsAnyone bool

	ctx    context.Context // ends once the attachments have closed
	cancel context.CancelFunc

	pools    pools
	handlers goroutineCount // of commands
	streams  goroutineCount // handlers of streams
	mapper   goroutineCount // of ports
	calls    calls
	parcels  parcels
	events   events
	attached attachments
	snapshot snapshot
	names    names.Book

	closing  atomic.Bool
	quit     atomic.Pointer[error] // why the node has stopped by itself
	closeErr error
	done     chan struct{}
}

// New starts a node, which runs until Close or the end of ctx. It does not wait
// for the bootstrap peers, and logs why while they do not answer.
func New(ctx context.Context, cfg Config) (*Node, error) {
	s, err := cfg.check(consortium.Invited(cfg.Dir))
	if err != nil {
		return nil, invalid{err}
	}
	policy, err := admission.Load(s.NetworkKey, s.Allow)
	if err != nil {
		return nil, err
	}
	var inv *consortium.Invitation
	if s.Invite != "" {
		if inv, err = admission.ReadInvitation(s.Invite); err != nil {
			return nil, markAltered(err)
		}
		s.bootstrap = append(s.bootstrap, inv.Inviter)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n := &Node{log: zerolog.Nop(), done: make(chan struct{})}
	if s.Logger != nil {
		n.log = *s.Logger
	}
	n.noisy = n.log.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second})
	if n.dir, err = peerdir.Open(s.Dir); err != nil {
		return nil, err
	}
	for _, err := range n.dir.Damaged {
		n.log.Warn().Err(err).Msg("starting without this file")
	}
	known, err := consortium.Read(s.Dir)
	if err == nil {
		n.ledger, err = consortium.Open(n.dir, known, inv, n.log)
	}
	if err == nil {
		n.host, err = transport.New(ctx, n.dir.Key)
	}
	if err != nil {
		return nil, errors.Join(err, n.dir.Close())
	}
	policy.Join(n.ID(), n.ledger, s.InvitedOnly, s.Open)
	s.Name, s.Network = cmp.Or(s.Name, n.ledger.Name()), n.ledger.NetworkOr(s.Network)
	n.network, n.admitsAnyone = s.Network, s.admitsAnyone()
	if inv != nil && inv.Altered {
		err := reportAltered(ctx, link.Config{Host: n.host, Policy: policy, Network: inv.Network}, inv)
		return nil, errors.Join(err, n.host.Close(), n.dir.Close())
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if err := n.start(s, policy); err != nil {
		n.cancel()
		n.links.Close()
		return nil, errors.Join(err, n.host.Close(), n.dir.Close())
	}
	_, _ = n.Attach(tunnel.Attachment, func() (io.Closer, error) { return tunnel.NewIdentity(n.dir.Key), nil })
	stop := context.AfterFunc(ctx, func() { n.Close() })
	context.AfterFunc(n.ctx, func() { stop() })
	return n, nil
}

func (n *Node) start(s settings, policy *admission.Policy) error {
	cfg := link.Config{
		Host: n.host, Dir: n.dir, Policy: policy, Network: s.Network, Instance: rand.Uint64(),
		Liveness: s.Liveness, Static: s.Static, Bootstrap: s.bootstrap, Log: n.log, Counters: &n.counters, Guarded: s.guarded(),
		Yield: n.stopForRival, Expel: func(reason error) { n.stop("stopping, because this peer is not admitted", reason) },
	}
	n.links = neighbors.New(cfg)
	n.pools.init(n, s.Inbound)
	n.calls.init(s.Outbound)
	n.HandleStream(parcelStream, n.serveParcel)
	if err := n.registerBuiltins(); err != nil {
		return err
	}
	if s.guarded() && n.host.Traversal != nil {
		if err := n.host.Traversal.Relay(); err != nil {
			return err
		}
	}
	addrs, err := n.listen(s)
	if err != nil {
		return err
	}
	n.setAddrs(addrs)
	profile := link.Profile{Role: s.Role, Addrs: addrs, Commands: n.registry.names(), Machine: transport.Machine()}
	if n.router, err = gossip.New(cfg, profile, s.Outbound, sink{n}); err != nil {
		return err
	}
	if s.Name != "" {
		_ = n.router.SetState(nameKey, []byte(s.Name)) // it is the first value, and small
	}
	if s.MapPorts {
		listeners := n.host.Network().ListenAddresses()
		n.mapper.add(1)
		go func() {
			defer n.mapper.add(-1)
			n.mapPorts(listeners, addrs)
		}()
	}
	n.links.Start(n.router.LinkHandler())
	return nil
}

// stopForRival stops the node, and leaves its identity to the other process that has it.
func (n *Node) stopForRival() {
	n.stop("stopping, because "+ErrIdentityInUse.Error(), fmt.Errorf("%w, as happens when a folder is copied; start this one with a new `dir`", ErrIdentityInUse))
}

// stop has the node close itself, and Close return the reason.
func (n *Node) stop(message string, reason error) {
	if n.quit.CompareAndSwap(nil, &reason) {
		n.log.Error().Err(reason).Msg(message)
		go n.Close()
	}
}

// Close stops the node and waits for it. It closes what was attached, cancels the
// handlers, delivers what has been queued, and says goodbye. It gives each step
// 2 s without progress, so neither a frozen peer nor a handler can hold it up.
// A handler that calls Close waits those 2 s for itself.
func (n *Node) Close() error {
	if n.closing.Swap(true) {
		<-n.done
		return n.closeErr
	}
	err := n.attached.close()
	n.cancel()
	n.pools.close()
	if !n.handlers.wait() {
		n.log.Warn().Msg("closing while a handler ignores its context, or is the caller of Close")
	}
	if left := n.router.Flush(patience); left > 0 {
		n.log.Warn().Int("messages", left).Msg("closing before every message was confirmed")
	}
	n.router.Leave()
	n.links.Close()
	n.router.Close()
	err = errors.Join(err, n.host.Close())
	n.streams.wait()
	n.mapper.wait()
	n.events.close()
	if reason := n.quit.Load(); reason != nil {
		err = errors.Join(*reason, err)
	}
	n.closeErr = errors.Join(err, n.dir.Close())
	close(n.done)
	return n.closeErr
}

// Done is closed when the node has stopped.
func (n *Node) Done() <-chan struct{} { return n.done }

// ID returns the peer's identity.
func (n *Node) ID() peer.ID { return n.host.ID() }

// Addrs returns the addresses that others dial, each ending in /p2p/ID. They
// change only under Config.MapPorts.
func (n *Node) Addrs() []multiaddr.Multiaddr { return slices.Clone(*n.addrs.Load()) }

func (n *Node) setAddrs(addrs []multiaddr.Multiaddr) {
	id, full := multiaddr.StringCast("/p2p/"+n.ID().String()), make([]multiaddr.Multiaddr, len(addrs))
	for i, addr := range addrs {
		full[i] = addr.Encapsulate(id)
	}
	n.addrs.Store(&full)
}

// Dir returns Config.Dir.
func (n *Node) Dir() string { return n.dir.Path }

// Logger returns the node's logger, which is never nil.
func (n *Node) Logger() *zerolog.Logger { return &n.log }

// Register serves c, and tells the members so. Names that start with "p2pnode/"
// belong to this module's own packages. A name has up to 128 bytes that print, and
// a node serves up to 1,024 commands.
func (n *Node) Register(c commands.Command) error {
	if err := n.registry.register(c); err != nil {
		return err
	}
	n.router.SetCommands(n.registry.names)
	return nil
}

// Unregister stops serving a command. Runs under way go on.
func (n *Node) Unregister(name string) {
	n.registry.unregister(name)
	n.router.SetCommands(n.registry.names)
}

// Stats holds a node's counters since it started.
type Stats struct {
	// Commands has an entry for each registered command.
	Commands map[string]commands.Counts `json:"commands"`
	// BytesSent and BytesReceived count every protocol, encryption included.
	BytesSent     uint64 `json:"bytes_sent"`
	BytesReceived uint64 `json:"bytes_received"`
	// MessagesSent counts the commands, replies and cancellations that this peer
	// has sent, a broadcast as one. MessagesReceived counts those meant for it.
	MessagesSent     uint64 `json:"messages_sent"`
	MessagesReceived uint64 `json:"messages_received"`
	// Duplicates counts messages that came again, and were not run again.
	Duplicates uint64 `json:"duplicates"`
	// Dropped counts messages and frames that were refused or shed, for any reason.
	Dropped uint64 `json:"dropped"`
	// EventsDropped counts events that a subscriber was too far behind to get.
	EventsDropped uint64 `json:"events_dropped"`
}

// Stats returns the counters as they are now.
func (n *Node) Stats() Stats {
	s := Stats{Commands: n.registry.counts(), EventsDropped: n.events.dropped.Load()}
	s.BytesSent, s.BytesReceived = n.host.Bytes()
	s.MessagesSent, s.MessagesReceived = n.counters.Sent.Load(), n.counters.Received.Load()
	s.Duplicates, s.Dropped = n.counters.Duplicates.Load(), n.counters.Dropped.Load()
	return s
}

// goroutineCount counts goroutines that run users' code, for Close to wait on. Unlike a
// WaitGroup it can give up, and goroutines may start while it waits.
type goroutineCount struct {
	mu    sync.Mutex
	count int
	ended chan struct{} // nil unless someone waits
}

func (t *goroutineCount) add(delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count += delta; delta < 0 && t.ended != nil {
		close(t.ended)
		t.ended = nil
	}
}

// wait reports whether the count fell to 0, without ever stalling for patience.
func (t *goroutineCount) wait() bool {
	for {
		ended := make(chan struct{})
		t.mu.Lock()
		count := t.count
		t.ended = ended
		t.mu.Unlock()
		if count == 0 {
			return true
		}
		select {
		case <-ended:
		case <-time.After(patience):
			return false
		}
	}
}
