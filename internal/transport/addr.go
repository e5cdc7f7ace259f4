package transport

import (
	"hash/fnv"
	"net"
	"os"
	"strconv"

	"github.com/multiformats/go-multiaddr"
)

// Name returns "tcp", "quic", "websocket" or "relay", or "" for an address of any other kind.
func Name(addr multiaddr.Multiaddr) string {
	switch {
	case len(addr) > 0 && addr[len(addr)-1].Code() == multiaddr.P_CIRCUIT:
		return "relay"
	case len(addr) < 2 || !isHost(addr[0].Code()):
	case len(addr) == 2 && addr[1].Code() == multiaddr.P_TCP:
		return "tcp"
	case len(addr) == 3 && addr[1].Code() == multiaddr.P_UDP && addr[2].Code() == multiaddr.P_QUIC_V1:
		return "quic"
	case addr[1].Code() == multiaddr.P_TCP && (hasTLS(addr) || len(addr) == 3 && addr[2].Code() == multiaddr.P_WS):
		return "websocket"
	}
	return ""
}

// hasTLS reports whether a host and a port are followed by /tls/ws, or its older spelling.
func hasTLS(addr multiaddr.Multiaddr) bool {
	return len(addr) == 4 && addr[2].Code() == multiaddr.P_TLS && addr[3].Code() == multiaddr.P_WS || len(addr) == 3 && addr[2].Code() == multiaddr.P_WSS
}

// SecureWeb reports whether addr is for WebSocket over TLS.
func SecureWeb(addr multiaddr.Multiaddr) bool { return Name(addr) == "websocket" && hasTLS(addr) }

func hostPort(addr multiaddr.Multiaddr) string {
	return net.JoinHostPort(addr[0].Value(), addr[1].Value())
}

func isHost(code int) bool {
	switch code {
	case multiaddr.P_IP4, multiaddr.P_IP6, multiaddr.P_DNS, multiaddr.P_DNS4, multiaddr.P_DNS6:
		return true
	}
	return false
}

// Direct reports whether addr is a host and a port, for TCP, QUIC or WebSocket.
func Direct(addr multiaddr.Multiaddr) bool { return Name(addr) != "" && Name(addr) != "relay" }

// Port returns the port of a direct address, or 0.
func Port(addr multiaddr.Multiaddr) int {
	if !Direct(addr) {
		return 0
	}
	port, _ := strconv.Atoi(addr[1].Value())
	return port
}

// WithHost returns a direct address with the host of another.
func WithHost(addr, other multiaddr.Multiaddr) multiaddr.Multiaddr {
	return append(multiaddr.Multiaddr{other[0]}, addr[1:]...)
}

// Machine returns a number that is equal in processes that share a loopback
// interface, or 0 if there is no telling.
func Machine() uint64 {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	name := string(boot) + namespace
	if err != nil || namespace == "" {
		if name, err = os.Hostname(); err != nil {
			return 0
		}
	}
	h := fnv.New64a()
	h.Write([]byte(name))
	return h.Sum64()
}
