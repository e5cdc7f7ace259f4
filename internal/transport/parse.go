package transport

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const addressForms = "/ip4/127.0.0.1/tcp/4001, /dns/hub.example/tcp/4001, /dns/hub.example/tcp/443/tls/ws or /ip6/::1/udp/4001/quic-v1"

// ParseBootstrap gathers each peer's addresses. One without an ID stands alone.
func ParseBootstrap(texts []string) ([]peer.AddrInfo, error) {
	var peers []peer.AddrInfo
	for _, text := range texts {
		if long, ok := spellOut(text); ok {
			text = long
		} else if !strings.Contains(text, "/") {
			return nil, fmt.Errorf("%q is not an address; write a host and a port, like hub.example:4001, or paste the line that the peer prints", text)
		}
		addr, id, err := parseAddr(text)
		if err != nil {
			return nil, err
		}
		if Port(addr) == 0 {
			return nil, fmt.Errorf("%s has port 0; use the address that the peer prints", addr)
		}
		if i := slices.IndexFunc(peers, func(p peer.AddrInfo) bool { return p.ID == id }); i >= 0 && id != "" {
			peers[i].Addrs = append(peers[i].Addrs, addr)
		} else {
			peers = append(peers, peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{addr}})
		}
	}
	return peers, nil
}

// ParseOwn parses addresses of this peer, and drops any /p2p/ID that they end in.
func ParseOwn(texts []string) ([]multiaddr.Multiaddr, error) {
	var addrs []multiaddr.Multiaddr
	for _, text := range texts {
		if long, ok := spellOut(text); ok {
			return nil, fmt.Errorf("%q is not a multiaddr; write %s", text, wire.Text(long))
		}
		addr, _, err := parseAddr(text)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// spellOut turns HOST:PORT, with or without /p2p/ID after it, into a multiaddr.
func spellOut(text string) (string, bool) {
	where, rest, more := strings.Cut(strings.TrimSpace(text), "/")
	host, port, err := net.SplitHostPort(where)
	if err != nil || port == "" {
		return "", false
	}
	host, family := cmp.Or(host, "127.0.0.1"), "dns"
	if ip := net.ParseIP(host); ip.To4() != nil {
		family = "ip4"
	} else if ip != nil {
		family = "ip6"
	}
	if more {
		rest = "/" + rest
	}
	return fmt.Sprintf("/%s/%s/tcp/%s%s", family, host, port, rest), true
}

// parseAddr parses a multiaddr, and splits off any ID.
func parseAddr(text string) (multiaddr.Multiaddr, peer.ID, error) {
	addr, err := multiaddr.NewMultiaddr(strings.TrimSpace(text))
	if err == nil {
		return split(addr)
	}
	if where, id, ok := strings.Cut(text, "/p2p/"); ok {
		if _, _, err := parseAddr(where); err == nil {
			return nil, "", fmt.Errorf("%q is not a peer ID; copy all of it from the line that the peer prints, or leave it out: %s", id, wire.Text(where))
		}
	}
	return nil, "", fmt.Errorf("%q is not an address; write it like %s", text, addressForms)
}

// split takes any ID off an address, and checks what is left.
func split(addr multiaddr.Multiaddr) (multiaddr.Multiaddr, peer.ID, error) {
	where, id := peer.SplitAddr(addr)
	switch {
	case Name(where) == "relay":
		return nil, "", fmt.Errorf("a relay needs no address of its own: name the peer at %s, and it leads to the others", wire.Text(where[:len(where)-1].String()))
	case !Direct(where):
		return nil, "", fmt.Errorf("%q is not a host and a port for TCP, QUIC or WebSocket; write it like %s", addr, addressForms)
	}
	return where, id, nil
}

// Dialable splits another peer's address into its ID and where to find it.
func Dialable(addr multiaddr.Multiaddr) (peer.AddrInfo, error) {
	where, id, err := split(addr)
	if err == nil && id == "" {
		err = fmt.Errorf("%s lacks the peer's ID; write %s/p2p/PEER_ID, as that peer prints it", addr, addr)
	}
	return peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{where}}, err
}
