package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Config describes a node. The zero value runs one in memory, on loopback.
type Config struct {
	// Bootstrap lists peers to join through, each as a multiaddr or HOST:PORT.
	// They are dialed until they answer. With /p2p/ID at its end, an address is
	// good for that peer only, and without it for whichever is admitted.
	// One that ends in /tls/ws goes through HTTPS_PROXY, unless NO_PROXY has it.
	Bootstrap []string
	// Listen lists TCP, QUIC and WebSocket multiaddrs. The default is loopback, on a
	// port that is picked at the first start and kept in Dir. Such a node only dials out.
	Listen []string
	// TLSCert and TLSKey are the PEM files that a listener on /tls/ws shows to web
	// proxies. Peers need none, and without them the node makes its own.
	TLSCert, TLSKey string
	// Announce lists the addresses that others should dial, if not those of Listen.
	Announce []string
	// MapPorts asks the router, by UPnP or NAT-PMP, to forward the ports of Listen,
	// and announces the addresses that it grants.
	MapPorts bool
	// Dir holds the peer's identity and the peers that it knows, and is locked
	// while the node runs. With no Dir, each start is a new peer.
	Dir string
	// Static keeps to the neighbors that were named and those that dial in.
	// Otherwise the node finds members and keeps up to 16 neighbors, and
	// once it is said who gets in, it punches holes to those behind a NAT.
	Static bool

	// Listening beyond loopback needs one of the next five, or a Dir that has used an invitation.

	// Invite is a line from [Node.Invite], or the path of a file that holds it. It stands
	// for Bootstrap and NetworkKey, and gives the defaults of Name and Network. Once it
	// is used, Dir holds a credential, and it may be left out. If the inviter refuses it,
	// or revokes the peer, the node stops and Close returns ErrRefused.
	Invite string
	// InvitedOnly admits only the peers that have been invited. That is the default for a
	// peer that was invited itself, and has no NetworkKey, Allow or Open.
	InvitedOnly bool
	// NetworkKey is the path of a file from WriteKey. Its holders get in.
	NetworkKey string
	// Allow is the path of a file of peer IDs, one a line, with # for comments.
	// Only those, and those that this node invites, may be neighbors. Edits take
	// effect while the node runs, and a peer that is removed is also dropped by
	// those that joined through this node.
	Allow string
	// Open admits anyone who can reach the node.
	Open bool

	// Network keeps unrelated peers apart. The default is "p2pnode".
	Network string
	// Name is what people are shown in place of the peer's ID, such as "zurich". It has
	// up to 64 bytes: letters, digits, dots, hyphens, underscores and single spaces.
	Name string
	// Role is a label that group calls can select.
	Role string
	// Logger gets a line for each message at debug level. nil is silent.
	Logger *zerolog.Logger
	// Liveness is the silence after which a neighbor is dropped. The default is
	// 8 s, and the least is 100 ms.
	Liveness time.Duration

	// Inbound is how many handlers run at once. The default is 64. Messages that
	// were sent from inside a handler have a second pool of the same size.
	Inbound int
	// Outbound is how many messages may be on their way, and how many calls may
	// wait for a reply, before the sender waits. The default is 256, and the most
	// is 1,024.
	Outbound int
}

// WriteKey makes a network key in a new file that only its owner can read.
func WriteKey(path string) error { return admission.WriteKey(path) }

// settings is a Config that has been checked, with its defaults filled in.
type settings struct {
	Config
	invited          bool // in an earlier run
	bootstrap        []peer.AddrInfo
	listen, announce []multiaddr.Multiaddr
}

func (c Config) check(invited bool) (settings, error) {
	c.Network = cmp.Or(c.Network, consortium.DefaultNetwork)
	c.Liveness = cmp.Or(c.Liveness, 8*time.Second)
	c.Inbound = cmp.Or(c.Inbound, 64)
	c.Outbound = cmp.Or(c.Outbound, 256)
	s := settings{Config: c, invited: invited}
	switch {
	case c.Liveness < 100*time.Millisecond:
		return s, fmt.Errorf("a liveness time-out of %v is too short; the least is 100ms", c.Liveness)
	case c.Inbound < 0:
		return s, fmt.Errorf("an inbound pool of %d runs nothing; give 1 or more", c.Inbound)
	case c.Outbound < 0 || c.Outbound > wire.MaxSlots:
		return s, fmt.Errorf("an outbound pool of %d is out of range; give 1 to %d", c.Outbound, wire.MaxSlots)
	case c.Open && (c.NetworkKey != "" || c.Allow != ""):
		return s, errors.New("`open` admits anyone, which contradicts `network-key` and `allow`; leave one side out")
	case c.InvitedOnly && (c.Open || c.NetworkKey != ""):
		return s, errors.New("`invited-only` admits no others, which contradicts `open` and `network-key`; leave one side out")
	}
	if err := wire.CheckName(c.Network); err != nil {
		return s, fmt.Errorf("network: %w", err)
	}
	if err := wire.CheckName(c.Role); err != nil && c.Role != "" {
		return s, fmt.Errorf("role: %w", err)
	}
	if err := names.Check(c.Name); err != nil && c.Name != "" {
		return s, fmt.Errorf("`name`: %w", err)
	}

	var err error
	if s.bootstrap, err = transport.ParseBootstrap(c.Bootstrap); err != nil {
		return s, fmt.Errorf("bootstrap: %w", err)
	}
	if s.announce, err = transport.ParseOwn(c.Announce); err != nil {
		return s, fmt.Errorf("announce: %w", err)
	}
	if i := slices.IndexFunc(s.announce, manet.IsIPUnspecified); i >= 0 {
		return s, fmt.Errorf("announce: nobody can dial %s; name the address that others reach this machine by", s.announce[i])
	}
	if s.listen, err = transport.ParseOwn(c.Listen); err != nil {
		return s, fmt.Errorf("listen: %w", err)
	}
	for _, addr := range s.listen {
		if _, err := manet.ToIP(addr); err != nil {
			return s, fmt.Errorf("listen: %s has a name where an IP address belongs; listen on /ip4/0.0.0.0%s, and give the name to `announce`", addr, addr[1:])
		}
		if !manet.IsIPLoopback(addr) && !s.guarded() {
			return s, fmt.Errorf("listening on %s would let anyone join; run `p2pnode keygen FILE` and start every peer with `network-key` FILE, or list peers with `allow` FILE, or pass `invited-only` or `open`", addr)
		}
	}
	web := slices.ContainsFunc(s.listen, func(a multiaddr.Multiaddr) bool { return transport.Name(a) == "websocket" })
	if web && slices.ContainsFunc(s.announce, notLoopback) && !s.guarded() {
		return s, errors.New("anyone could join through the web server in front of this peer; add `invited-only`, `network-key` FILE or `allow` FILE, or pass `open`")
	}
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return s, errors.New("`tls-cert` and `tls-key` go together; give both, or neither")
	case c.TLSCert != "" && !slices.ContainsFunc(s.listen, transport.SecureWeb):
		return s, errors.New("`tls-cert` is for WebSocket over TLS; add `listen` /ip4/0.0.0.0/tcp/443/tls/ws")
	}
	if c.MapPorts && !s.exposed() {
		return s, errors.New("`map-ports` needs a port that other machines can reach; add `listen` /ip4/0.0.0.0/tcp/4001")
	}
	return s, nil
}

// guarded reports whether the user has said who may join.
func (s settings) guarded() bool { return s.Open || !s.admitsAnyone() }

func (s settings) admitsAnyone() bool {
	return s.Open || s.NetworkKey == "" && s.Allow == "" && s.Invite == "" && !s.InvitedOnly && !s.invited
}

// exposed reports whether the node listens beyond loopback.
func (s settings) exposed() bool { return slices.ContainsFunc(s.listen, notLoopback) }

func notLoopback(addr multiaddr.Multiaddr) bool { return !manet.IsIPLoopback(addr) }
