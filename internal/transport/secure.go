package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
)

// timeless returns the template of a certificate that is valid by any clock.
func timeless() *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: "p2pnode"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
}

// AnyClock is the option for libp2p's TLS without which a certificate starts an hour
// before it was made, and so is refused by a peer whose clock is further behind. The
// dates protect nothing: the certificate only ties a key of this process to the identity.
func AnyClock() libp2ptls.IdentityOption { return libp2ptls.WithCertTemplate(timeless()) }

// security is libp2p's TLS, whose own constructor takes no option.
type security struct {
	identity *libp2ptls.Identity
	self     peer.ID
}

func newSecurity(key crypto.PrivKey) (*security, error) {
	identity, err1 := libp2ptls.NewIdentity(key, AnyClock())
	self, err2 := peer.IDFromPrivateKey(key)
	return &security{identity, self}, errors.Join(err1, err2)
}

func (*security) ID() protocol.ID { return libp2ptls.ID }

func (s *security) SecureInbound(ctx context.Context, c net.Conn, p peer.ID) (sec.SecureConn, error) {
	return s.shake(ctx, tls.Server, c, p)
}

func (s *security) SecureOutbound(ctx context.Context, c net.Conn, p peer.ID) (sec.SecureConn, error) {
	return s.shake(ctx, tls.Client, c, p)
}

func (s *security) shake(ctx context.Context, side func(net.Conn, *tls.Config) *tls.Conn, c net.Conn, want peer.ID) (sec.SecureConn, error) {
	config, key := s.identity.ConfigForPeer(want)
	// Naming the muxer here spares a round trip.
	config.NextProtos = append([]string{yamux.ID}, config.NextProtos...)
	secured := &securedConn{Conn: side(c, config), self: s.self}
	began := time.Now()
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	secured.handshake = time.Since(began)
	select {
	case secured.key = <-key:
	default:
	}
	if secured.key == nil {
		return nil, errors.New("the other side has shown no certificate")
	}
	var err error
	secured.other, err = peer.IDFromPublicKey(secured.key)
	return secured, err
}

type securedConn struct {
	*tls.Conn
	self, other peer.ID
	key         crypto.PubKey
	// handshake is how long that took, which is a round trip or more.
	handshake time.Duration
}

func (c *securedConn) LocalPeer() peer.ID             { return c.self }
func (c *securedConn) RemotePeer() peer.ID            { return c.other }
func (c *securedConn) RemotePublicKey() crypto.PubKey { return c.key }

func (c *securedConn) ConnState() network.ConnectionState {
	if c.ConnectionState().NegotiatedProtocol != yamux.ID {
		return network.ConnectionState{}
	}
	return network.ConnectionState{StreamMultiplexer: yamux.ID, UsedEarlyMuxerNegotiation: true}
}
