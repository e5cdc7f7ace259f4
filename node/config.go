package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Config describes a node. The zero value runs one in memory, on loopback.
type Config struct {
	// Bootstrap lists peers to join through, each as a multiaddr that ends in
	// /p2p/ID. They are dialed until they answer.
	Bootstrap []string
	// Listen lists TCP multiaddrs. The default is loopback, on a port that is
	// picked at the first start and kept in Dir.
	Listen []string
	// Announce lists the addresses that others should dial, if not those of Listen.
	Announce []string
	// Dir holds the peer's identity and the peers that it knows, and is locked
	// while the node runs. With no Dir, each start is a new peer.
	Dir string
	// Static keeps to the neighbors that were named and those that dial in.
	// Otherwise the node finds members and keeps up to 16 neighbors.
	Static bool

	// Listening beyond loopback needs NetworkKey, Allow or Open.

	// NetworkKey is the path of a file from WriteKey. Only its holders get in.
	NetworkKey string
	// Allow is the path of a file of peer IDs, one a line, with # for comments.
	// Only those may be neighbors. Edits take effect while the node runs.
	Allow string
	// Open admits anyone who can reach the node.
	Open bool

	// Network keeps unrelated peers apart. The default is "p2pnode".
	Network string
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
	bootstrap        []peer.AddrInfo
	listen, announce []multiaddr.Multiaddr
}

func (c Config) check() (settings, error) {
	c.Network = cmp.Or(c.Network, "p2pnode")
	c.Liveness = cmp.Or(c.Liveness, 8*time.Second)
	c.Inbound = cmp.Or(c.Inbound, 64)
	c.Outbound = cmp.Or(c.Outbound, 256)
	s := settings{Config: c}
	switch {
	case c.Liveness < 100*time.Millisecond:
		return s, fmt.Errorf("a liveness time-out of %v is too short; the least is 100ms", c.Liveness)
	case c.Inbound < 0:
		return s, fmt.Errorf("an inbound pool of %d runs nothing; give 1 or more", c.Inbound)
	case c.Outbound < 0 || c.Outbound > wire.MaxSlots:
		return s, fmt.Errorf("an outbound pool of %d is out of range; give 1 to %d", c.Outbound, wire.MaxSlots)
	case c.Open && (c.NetworkKey != "" || c.Allow != ""):
		return s, errors.New("--open admits anyone, which contradicts --network-key and --allow; leave one side out")
	}
	if err := wire.CheckName(c.Network); err != nil {
		return s, fmt.Errorf("network: %w", err)
	}
	if err := wire.CheckName(c.Role); err != nil && c.Role != "" {
		return s, fmt.Errorf("role: %w", err)
	}

	var bootstrap []multiaddr.Multiaddr
	for _, text := range c.Bootstrap {
		addr, err := parseAddr(text, "/p2p/PEER_ID, as that peer prints it")
		if err == nil {
			_, err = dialable(addr)
		}
		if err != nil {
			return s, fmt.Errorf("bootstrap: %w", err)
		}
		bootstrap = append(bootstrap, addr)
	}
	var err error
	if s.bootstrap, err = peer.AddrInfosFromP2pAddrs(bootstrap...); err != nil {
		return s, fmt.Errorf("bootstrap: %w", err)
	}
	if s.announce, err = parseOwn(c.Announce); err != nil {
		return s, fmt.Errorf("announce: %w", err)
	}
	if s.listen, err = parseOwn(c.Listen); err != nil {
		return s, fmt.Errorf("listen: %w", err)
	}
	for _, addr := range s.listen {
		if !manet.IsIPLoopback(addr) && !c.Open && c.NetworkKey == "" && c.Allow == "" {
			return s, fmt.Errorf("listening on %s would let anyone join; run `p2pnode keygen FILE` and start every peer with --network-key FILE, or list peers with --allow FILE, or pass --open", addr)
		}
	}
	return s, nil
}

// parseOwn parses addresses of this peer, and drops any /p2p/ID that they end in.
func parseOwn(texts []string) ([]multiaddr.Multiaddr, error) {
	var addrs []multiaddr.Multiaddr
	for _, text := range texts {
		addr, err := parseAddr(text, "")
		if err != nil {
			return nil, err
		}
		if addr, _ = peer.SplitAddr(addr); len(addr) == 0 {
			return nil, fmt.Errorf("%q names no host; write it like /ip4/127.0.0.1/tcp/4001", text)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// parseAddr parses a multiaddr. Its error spells out the form that was meant.
func parseAddr(text, suffix string) (multiaddr.Multiaddr, error) {
	text = strings.TrimSpace(text)
	addr, err := multiaddr.NewMultiaddr(text)
	if err == nil {
		return addr, nil
	}
	host, port, splitErr := net.SplitHostPort(text)
	if splitErr != nil || strings.HasPrefix(text, "/") {
		return nil, fmt.Errorf("%q is not a multiaddr; write it like /ip4/127.0.0.1/tcp/4001%s", text, suffix)
	}
	host, family := cmp.Or(host, "127.0.0.1"), "dns4"
	if ip := net.ParseIP(host); ip.To4() != nil {
		family = "ip4"
	} else if ip != nil {
		family = "ip6"
	}
	return nil, fmt.Errorf("%q is not a multiaddr; write /%s/%s/tcp/%s%s", text, family, wire.Text(host), wire.Text(port), suffix)
}

// dialable splits another peer's address into its ID and where to find it.
func dialable(addr multiaddr.Multiaddr) (peer.AddrInfo, error) {
	bare, id := peer.SplitAddr(addr)
	switch {
	case len(bare) == 0:
		return peer.AddrInfo{}, fmt.Errorf("%q names no host; write it like /ip4/127.0.0.1/tcp/4001/p2p/PEER_ID, as that peer prints it", addr)
	case id == "":
		return peer.AddrInfo{}, fmt.Errorf("%s lacks the peer's ID; write %s/p2p/PEER_ID, as that peer prints it", addr, addr)
	}
	return peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{bare}}, nil
}
