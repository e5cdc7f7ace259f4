package transport

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/sec"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
)

// A bubble's clock starts in 2000, decades behind that of a peer made outside.
func TestPeersLinkWhateverTheirClocks(t *testing.T) {
	ours, err := newSecurity(newKey())
	check(t, err)
	libp2ps, err := libp2ptls.New(libp2ptls.ID, newKey(), nil)
	check(t, err)
	for ahead, want := range map[sec.SecureTransport]bool{ours: true, libp2ps: false} {
		synctest.Test(t, func(t *testing.T) {
			behind, err := libp2ptls.New(libp2ptls.ID, newKey(), nil)
			check(t, err)
			near, far := net.Pipe()
			defer near.Close()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			go ahead.SecureInbound(ctx, far, "") //nolint:errcheck // The other end tells.
			if _, err := behind.SecureOutbound(ctx, near, ""); (err == nil) != want {
				t.Errorf("with %T ahead, the handshake gives %v", ahead, err)
			}
		})
	}

	c, err := newHost(t).Dial(t.Context(), listenOn(t, newHost(t), "/ip4/127.0.0.1/udp/0/quic-v1"))
	check(t, err)
	var conn *quic.Conn
	if c.As(&conn); conn.ConnectionState().TLS.PeerCertificates[0].NotBefore.Year() > 1970 {
		t.Error("the certificate for QUIC depends on the clock")
	}
}

func TestQUICLeavesSilenceToTheHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, line := &simnet.Simnet{LatencyFunc: simnet.StaticLatency(time.Millisecond)}, simnet.LinkSettings{BitsPerSecond: 1e8}
		var ends [2]tunedQUIC
		for i := range ends {
			socket := network.NewEndpoint(&net.UDPAddr{IP: simnet.IntToPublicIPv4(i), Port: 4001}, simnet.NodeBiDiLinkSettings{Uplink: line, Downlink: line})
			ends[i] = tunedQUIC{&quic.Transport{Conn: socket}}
			defer ends[i].Close()
		}
		network.Start()
		defer network.Close()
		server, err := new(Host).serverTLS()
		check(t, err)
		server.NextProtos = []string{"test"}
		_, err = ends[0].Listen(server, new(quic.Config))
		check(t, err)
		c, err := ends[1].Dial(t.Context(), ends[0].Conn.LocalAddr(), &tls.Config{InsecureSkipVerify: true, NextProtos: server.NextProtos}, new(quic.Config))
		check(t, err)
		if time.Sleep(time.Hour); c.Context().Err() != nil { // virtual
			t.Errorf("an hour of silence has ended the connection: %v", context.Cause(c.Context()))
		}
	})
}
