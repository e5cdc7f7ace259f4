package transport

import (
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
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
