package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// messageBuffer holds one of the inner TLS records, each of which is a message.
const messageBuffer = tlsRecord + 256

// webTransport is libp2p's WebSocket on the wire. libp2p's own looks the name up even
// where a proxy is to, and hides the socket, whose bytes are counted and gathered here.
//
// The outer TLS is there for proxies and firewalls, which expect it on port 443, and it
// is trusted with nothing. So any certificate is taken, also that of a proxy which opens
// TLS. Inside runs the same handshake between identities as over TCP.
type webTransport struct {
	host      *Host
	upgrader  transport.Upgrader
	resources network.ResourceManager
}

func (h *Host) newWebSocket(u transport.Upgrader, resources network.ResourceManager) *webTransport {
	return &webTransport{h, quietUpgrader{u}, resources}
}

func (*webTransport) Protocols() []int                      { return []int{multiaddr.P_WS, multiaddr.P_WSS} }
func (*webTransport) Proxy() bool                           { return false }
func (*webTransport) CanDial(addr multiaddr.Multiaddr) bool { return Name(addr) == "websocket" }

// SkipResolve keeps the swarm from looking names up.
func (*webTransport) SkipResolve(context.Context, multiaddr.Multiaddr) bool { return true }

func (t *webTransport) Dial(ctx context.Context, addr multiaddr.Multiaddr, p peer.ID) (transport.CapableConn, error) {
	scope, err := t.resources.OpenConnection(network.DirOutbound, true, addr)
	if err != nil {
		return nil, err
	}
	c, err := t.open(ctx, addr)
	if err != nil {
		scope.Done()
		return nil, err
	}
	return t.upgrader.Upgrade(ctx, t, c, network.DirOutbound, p, scope)
}

func (t *webTransport) open(ctx context.Context, addr multiaddr.Multiaddr) (_ *webConn, err error) {
	proxy, err := Proxy(addr)
	if err != nil {
		return nil, err
	}
	dialer, target := net.Dialer{Timeout: connectTimeout}, hostPort(addr)
	var tcp net.Conn
	if proxy == nil {
		family := map[int]string{multiaddr.P_DNS4: "4", multiaddr.P_DNS6: "6"}[addr[0].Code()]
		tcp, err = dialer.DialContext(ctx, "tcp"+family, target)
	} else if tcp, err = dialer.DialContext(ctx, "tcp", proxy.Host); err != nil {
		err = &ProxyError{Proxy: proxy.Host, Target: target, cause: err}
	}
	if err != nil {
		return nil, err
	}
	local, _ := manet.FromNetAddr(tcp.LocalAddr()) // any TCP address has that form
	socket := t.watch(tcp, local, addr)
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	defer func() {
		if stop(); err != nil {
			socket.Close()
		}
	}()

	var c net.Conn = socket
	if proxy != nil {
		if c, err = tunnel(ctx, c, proxy, target); err != nil {
			return nil, err
		}
	}
	scheme := "ws://"
	if hasTLS(addr) {
		scheme, target = "wss://", strings.TrimSuffix(target, ":443")
	}
	ws, reply, err := (&websocket.Dialer{
		NetDial:         func(string, string) (net.Conn, error) { return c, nil },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		WriteBufferSize: messageBuffer,
	}).DialContext(ctx, scheme+target, http.Header{"User-Agent": {userAgent}}) //nolint:bodyclose // It has been read.
	if err == nil {
		return newWebConn(ws, socket), nil
	}
	failed := &WebError{Proxied: proxy != nil, cause: cmp.Or(ctx.Err(), err)}
	if reply != nil {
		failed.Status = reply.StatusCode
	}
	return nil, failed
}

// watch counts the bytes of a TCP connection that is to carry WebSocket. far is the whole
// address of the other peer, which behind a proxy is not that of the connection.
func (t *webTransport) watch(tcp net.Conn, local, far multiaddr.Multiaddr) *Socket {
	s := t.host.watch(namedConn{tcp, local.Encapsulate(far[2:]), far})
	s.calls = systemCalls(tcp)
	return s
}

type namedConn struct {
	net.Conn
	local, remote multiaddr.Multiaddr
}

func (c namedConn) LocalMultiaddr() multiaddr.Multiaddr  { return c.local }
func (c namedConn) RemoteMultiaddr() multiaddr.Multiaddr { return c.remote }

// WebError says that a port was reached, and no WebSocket could be opened on it.
type WebError struct {
	Proxied bool
	Status  int // of the reply, or 0 if there was none
	cause   error
}

func (e *WebError) Error() string {
	if e.Status == 0 {
		return fmt.Sprintf("the port is open, but no WebSocket starts on it (%s)", reason(e.cause))
	}
	who := "the web server there"
	if e.Proxied {
		who += ", or a proxy that opens TLS,"
	}
	return fmt.Sprintf("%s answers %d %s, and passes no WebSocket on to a peer", who, e.Status, http.StatusText(e.Status))
}

// webConn is the bytes of a WebSocket's messages. Closing it closes the socket at once.
type webConn struct {
	*Socket
	ws       *websocket.Conn
	messages io.Reader

	writing  sync.Mutex
	mu       sync.Mutex
	deadline time.Time // of writes
}

func newWebConn(ws *websocket.Conn, socket *Socket) *webConn {
	return &webConn{Socket: socket, ws: ws, messages: websocket.JoinMessages(ws, "")}
}

func (c *webConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 { // the end of a message reads as nothing
		n, err = c.messages.Read(p)
	}
	if err != nil {
		c.messages = failedReader{err} // the library panics if it is asked again and again
	}
	return n, err
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

func (c *webConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	_ = c.ws.SetWriteDeadline(c.deadline) // which it puts on the socket at each write
	c.mu.Unlock()
	if err := c.ws.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *webConn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	return c.Socket.SetWriteDeadline(t)
}

func (c *webConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// RemoteAddr leads the muxer to the socket, from above TLS.
func (c *webConn) RemoteAddr() net.Addr { return socketAddr{c.Socket.RemoteAddr(), c.Socket} }

type socketAddr struct {
	net.Addr
	socket *Socket
}
