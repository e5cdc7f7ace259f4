// Package tunnel encrypts a stream that other peers relay, from end to end. It is the TLS
// 1.3 of libp2p's own links, with the same identities.
package tunnel

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"

	"github.com/p2pnode/p2pnode/internal/transport"
)

// Attachment is the key under which a node keeps its Identity.
const Attachment = "p2pnode/tunnel"

// Identity is a peer's, for tunnels. It does not give the key away.
type Identity struct{ key crypto.PrivKey }

// NewIdentity returns that of the peer that has key.
func NewIdentity(key crypto.PrivKey) *Identity { return &Identity{key} }

// Close does nothing.
func (*Identity) Close() error { return nil }

// Dial starts a tunnel over stream. It fails unless the other end is that peer.
func (id *Identity) Dial(ctx context.Context, stream io.ReadWriter, to peer.ID) (io.ReadWriter, error) {
	tunnel, _, err := id.shake(ctx, tls.Client, stream, to)
	return tunnel, err
}

// Accept answers Dial, and says who is at the other end.
func (id *Identity) Accept(ctx context.Context, stream io.ReadWriter) (io.ReadWriter, peer.ID, error) {
	return id.shake(ctx, tls.Server, stream, "")
}

func (id *Identity) shake(ctx context.Context, side func(net.Conn, *tls.Config) *tls.Conn, stream io.ReadWriter, want peer.ID) (io.ReadWriter, peer.ID, error) {
	certified, err := libp2ptls.NewIdentity(id.key, transport.AnyClock())
	if err != nil {
		return nil, "", err
	}
	config, key := certified.ConfigForPeer(want)
	tunnel := side(conn{stream}, config)
	if err := tunnel.HandshakeContext(ctx); err != nil {
		return nil, "", err
	}
	other, err := peer.IDFromPublicKey(<-key)
	return tunnel, other, err
}

// conn leaves deadlines and closing to the stream's owner.
type conn struct{ io.ReadWriter }

func (conn) Close() error                     { return nil }
func (conn) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (conn) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (conn) SetDeadline(time.Time) error      { return nil }
func (conn) SetReadDeadline(time.Time) error  { return nil }
func (conn) SetWriteDeadline(time.Time) error { return nil }
