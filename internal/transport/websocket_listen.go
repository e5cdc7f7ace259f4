package transport

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/gorilla/websocket"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// UseCertificate has the listeners for WebSocket over TLS that open later show the
// certificate in these PEM files, and not one of the host's own making. The files are read
// for each connection, so a renewal takes effect. If they are unreadable then, the last stays.
func (h *Host) UseCertificate(certPath, keyPath string) error {
	var last atomic.Pointer[tls.Certificate]
	load := func() error {
		cert, err := tls.LoadX509KeyPair(certPath, keyPath)
		if err == nil {
			last.Store(&cert)
		}
		return err
	}
	h.certificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		_ = load()
		return last.Load(), nil
	}
	if err := load(); err != nil {
		return fmt.Errorf("`tls-cert` and `tls-key` must be the PEM files of a certificate chain and its key: %w", err)
	}
	return nil
}

func (h *Host) serverTLS() (*tls.Config, error) {
	if h.certificate != nil {
		return &tls.Config{GetCertificate: h.certificate}, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert, err := x509.CreateCertificate(rand.Reader, timeless(), timeless(), key.Public(), key)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}}, err
}

func (t *webTransport) Listen(addr multiaddr.Multiaddr) (transport.Listener, error) {
	l := &webListener{transport: t, opened: make(chan *visitor), done: make(chan struct{})}
	if hasTLS(addr) {
		var err error
		if l.tls, err = t.host.serverTLS(); err != nil {
			return nil, err
		}
	}
	tcp, err := manet.Listen(addr[:2])
	if err != nil {
		return nil, err
	}
	l.GatedMaListener, l.addr = t.upgrader.GateMaListener(tcp), tcp.Multiaddr().Encapsulate(addr[2:])
	l.server = &http.Server{
		Handler: l, ReadTimeout: dialTimeout, WriteTimeout: dialTimeout, MaxHeaderBytes: maxHeaders,
		ErrorLog: log.New(io.Discard, "", 0), // anyone can fail a handshake
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			if secured, ok := c.(*tls.Conn); ok {
				c = secured.NetConn()
			}
			return context.WithValue(ctx, visitorKey{}, c)
		},
	}
	l.server.SetKeepAlivesEnabled(false)
	go func() {
		defer close(l.done)
		_ = l.server.Serve(visitors{l})
	}()
	return t.upgrader.UpgradeGatedMaListener(t, l), nil
}

// webListener accepts the connections that have opened a WebSocket.
type webListener struct {
	transport.GatedMaListener // of TCP
	transport                 *webTransport
	addr                      multiaddr.Multiaddr
	tls                       *tls.Config // nil behind a web server that has done TLS
	server                    *http.Server
	opened                    chan *visitor
	done                      chan struct{}
}

// visitor is a connection to the port. It counts against the host's limits from the start.
type visitor struct {
	*Socket
	scope network.ConnManagementScope
	ws    *websocket.Conn
}

type visitorKey struct{}

func (v *visitor) Close() error {
	v.scope.Done()
	return v.Socket.Close()
}

// visitors is the listener as the HTTP server sees it.
type visitors struct{ *webListener }

func (l visitors) Close() error { return l.GatedMaListener.Close() }

func (l visitors) Accept() (net.Conn, error) {
	c, scope, err := l.GatedMaListener.Accept()
	if err != nil {
		return nil, err
	}
	socket := l.transport.watch(c, c.LocalMultiaddr(), c.RemoteMultiaddr().Encapsulate(l.addr[2:]))
	v := &visitor{Socket: socket, scope: scope}
	if l.tls == nil {
		return v, nil
	}
	return tls.Server(v, l.tls), nil
}

func (l *webListener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		w.Header().Set("Upgrade", "websocket")
		http.Error(w, "This is a p2pnode peer. It speaks WebSocket, and has no pages.", http.StatusUpgradeRequired)
		return
	}
	// No page in a browser may join, as one could a peer that trusts loopback.
	upgrader := websocket.Upgrader{WriteBufferSize: messageBuffer, CheckOrigin: func(r *http.Request) bool { return r.Header.Get("Origin") == "" }}
	v := r.Context().Value(visitorKey{}).(*visitor)
	var err error
	if v.ws, err = upgrader.Upgrade(w, r, nil); err != nil {
		return
	}
	select {
	case l.opened <- v:
	case <-l.done:
		v.Close()
	}
}

func (l *webListener) Accept() (manet.Conn, network.ConnManagementScope, error) {
	select {
	case v := <-l.opened:
		return newWebConn(v.ws, v.Socket), v.scope, nil
	case <-l.done:
		return nil, nil, transport.ErrListenerClosed
	}
}

func (l *webListener) Multiaddr() multiaddr.Multiaddr { return l.addr }

func (l *webListener) Close() error {
	err := l.server.Close()
	<-l.done
	return err
}
