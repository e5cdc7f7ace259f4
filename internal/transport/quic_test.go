package transport

import (
	"errors"
	"syscall"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

func TestQUICDialsFromTheSocketThatListens(t *testing.T) {
	listen := func(addr multiaddr.Multiaddr) (*Host, error) {
		key, _, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
		h, err := New(t.Context(), key)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { h.Close() })
		return h, h.Network().(*swarm.Swarm).AddListenAddr(addr)
	}
	loopback := multiaddr.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")
	a, err1 := listen(loopback)
	b, err2 := listen(loopback)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	own := a.Network().ListenAddresses()[0]
	if !manet.IsIPLoopback(own) || Port(own) == 0 {
		t.Fatalf("a listener on loopback gives the address %s", own)
	}
	c, err := a.Dial(t.Context(), peer.AddrInfo{ID: b.ID(), Addrs: b.Network().ListenAddresses()})
	if err != nil {
		t.Fatal(err)
	}
	if !c.LocalMultiaddr().Equal(own) {
		t.Errorf("a host that listens on %s dials from %s", own, c.LocalMultiaddr())
	}

	if _, err := listen(own); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("listening on a port that is held gives %v", err)
	}
	a.Close()
	if _, err := listen(own); err != nil {
		t.Errorf("listening on the port of a closed host gives %v", err)
	}
}
