package transport

import "github.com/multiformats/go-multiaddr"

// Name returns "tcp", "quic" or "relay", or "" for an address of any other kind.
func Name(addr multiaddr.Multiaddr) string {
	if len(addr) == 0 {
		return ""
	}
	switch addr[len(addr)-1].Code() {
	case multiaddr.P_TCP:
		return "tcp"
	case multiaddr.P_QUIC_V1:
		return "quic"
	case multiaddr.P_CIRCUIT:
		return "relay"
	}
	return ""
}
