package transport

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// libp2p prints any other error, in a program that may have asked for no log.
func TestAListenerThatIsClosedAtOnceEndsQuietly(t *testing.T) {
	key, _, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	h, err := New(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	addr := multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")
	for range 100 {
		l, err := h.Network().(*swarm.Swarm).TransportForListening(addr).Listen(addr)
		if err != nil {
			t.Fatal(err)
		}
		l.Close()
		if _, err := l.Accept(); !errors.Is(err, transport.ErrListenerClosed) {
			t.Fatalf("Accept gave %v", err)
		}
	}
}

// libp2p works on a dial for a moment after its caller has given up. Some kinds of
// dial panic if the host closes in that moment.
func TestAHostMayCloseUnderADial(t *testing.T) {
	other, _, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	var p peer.AddrInfo
	p.ID, _ = peer.IDFromPrivateKey(other)
	held, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	addr, _ := manet.FromNetAddr(held.Addr())
	p.Addrs = append(p.Addrs, addr)
	for range 200 {
		key, _, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
		h, err := New(t.Context(), key)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Microsecond)
		if _, err := h.Dial(ctx, p); err == nil {
			t.Error("a port with no peer was dialed")
		}
		cancel()
		h.Close()
	}
}
