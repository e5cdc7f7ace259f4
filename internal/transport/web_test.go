package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pws "github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey() crypto.PrivKey {
	key, _, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	return key
}

func newHost(t *testing.T) *Host {
	h, err := New(t.Context(), newKey())
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

func listenOn(t *testing.T, h *Host, addr string) peer.AddrInfo {
	check(t, h.Network().Listen(multiaddr.StringCast(addr)))
	return peer.AddrInfo{ID: h.ID(), Addrs: h.Network().ListenAddresses()}
}

const loopbackWeb = "/ip4/127.0.0.1/tcp/0/tls/ws"

func TestADialThroughAProxy(t *testing.T) {
	hub := listenOn(t, newHost(t), loopbackWeb)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		switch user, password, _ := r.BasicAuth(); {
		case user == "windows":
			w.Header().Set("Proxy-Authenticate", "NTLM")
			w.WriteHeader(http.StatusProxyAuthRequired)
		case password != "s3cr/t":
			w.Header().Set("Proxy-Authenticate", `Basic realm="web"`)
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect || r.Host != "hub.invalid:443":
			w.WriteHeader(http.StatusForbidden)
		default:
			far, err1 := net.Dial("tcp", hostPort(hub.Addrs[0]))
			near, _, err2 := http.NewResponseController(w).Hijack()
			if errors.Join(err1, err2) == nil {
				_, _ = io.WriteString(near, "HTTP/1.0 200\r\n\r\n")
				go func() { _, _ = io.Copy(far, near); far.Close() }()
				_, _ = io.Copy(near, far)
				near.Close()
			}
		}
	}))
	defer proxy.Close()
	at := proxy.Listener.Addr().String()
	t.Setenv("NO_PROXY", "inside.invalid,.local")
	for _, c := range []struct{ setting, port, want string }{
		{"http://site:s3cr%2Ft@" + at + "/", "443", ""},
		{" site:s3cr%2Ft@" + at, "443", ""},
		{"http://site:s3cr%2Ft@" + at, "8443", "does not allow CONNECT to hub.invalid:8443 (403 Forbidden)"},
		{"http://site:s3cr3t@" + at, "443", "wants a password, or another one"},
		{"http://windows:s3cr3t@" + at, "443", "wants a login by NTLM"},
		{"http://site:s3cr/t@" + at, "443", "%2F"},
		{"socks5://site:s3cr3t@" + at, "443", "not the address of a web proxy"},
	} {
		t.Setenv("HTTPS_PROXY", c.setting)
		h, addr := newHost(t), multiaddr.StringCast("/dns4/hub.invalid/tcp/"+c.port+"/tls/ws")
		conn, err := h.Dial(t.Context(), peer.AddrInfo{ID: hub.ID, Addrs: []multiaddr.Multiaddr{addr}})
		switch {
		case c.want == "" && (err != nil || !conn.RemoteMultiaddr().Equal(addr) || h.Receiver(conn)() == 0):
			t.Errorf("%s: got %v, %v", c.setting, conn, err)
		case c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cr")):
			t.Errorf("%s: got %v, want %q and no password", c.setting, err, c.want)
		}
		h.Close()
	}
	for _, direct := range []string{"/dns4/inside.invalid/tcp/443/tls/ws", "/dns/hub.local/tcp/443/wss", "/dns4/hub.invalid/tcp/443", loopbackWeb} {
		if proxy, err := Proxy(multiaddr.StringCast(direct)); proxy != nil || err != nil {
			t.Errorf("%s goes through %v, %v", direct, proxy, err)
		}
	}
}

func TestLibp2psOwnWebSocketIsUnderstood(t *testing.T) {
	other, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0/ws"), libp2p.DisableRelay(),
		libp2p.Transport(libp2pws.New, libp2pws.WithTLSClientConfig(&tls.Config{InsecureSkipVerify: true})))
	check(t, err)
	defer other.Close()
	check(t, other.Connect(t.Context(), listenOn(t, newHost(t), loopbackWeb)))
	_, err = newHost(t).Dial(t.Context(), peer.AddrInfo{ID: other.ID(), Addrs: other.Addrs()})
	check(t, err)
}

func TestTheOuterTLSVouchesForNobody(t *testing.T) {
	hub := listenOn(t, newHost(t), loopbackWeb)
	_, err := newHost(t).Dial(t.Context(), peer.AddrInfo{ID: newHost(t).ID(), Addrs: hub.Addrs})
	if err == nil || !strings.Contains(err.Error(), "the peer there is "+hub.ID.String()) {
		t.Errorf("a dial to another peer than the one there gives %v", err)
	}
	page := websocket.Dialer{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	where := hostPort(hub.Addrs[0])
	_, reply, _ := page.Dial("wss://"+where, http.Header{"Origin": {"https://" + where}})
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusForbidden {
		t.Errorf("a page in a browser gets %s", reply.Status)
	}
}

// What a hub sends is not masked by WebSocket, so only the inner TLS can hide it.
func TestWhatOpensTheOuterTLSReadsNothing(t *testing.T) {
	h, secret := newHost(t), strings.Repeat("a patient's row", 100)
	h.SetStreamHandler("/test", func(s network.Stream) {
		_, _ = io.WriteString(s, secret)
		s.Close()
	})
	hub := listenOn(t, h, "/ip4/127.0.0.1/tcp/0/ws")
	config, err := new(Host).serverTLS()
	check(t, err)
	front, err := tls.Listen("tcp", "127.0.0.1:0", config)
	check(t, err)
	defer front.Close()
	opened := make(chan string, 1)
	go func() {
		var seen strings.Builder
		near, err1 := front.Accept()
		far, err2 := net.Dial("tcp", hostPort(hub.Addrs[0]))
		if errors.Join(err1, err2) == nil {
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			_, _ = io.Copy(near, io.TeeReader(far, &seen))
			near.Close()
		}
		opened <- seen.String()
	}()

	addr, err := manet.FromNetAddr(front.Addr())
	check(t, err)
	site, got := newHost(t), make([]byte, len(secret))
	through := peer.AddrInfo{ID: hub.ID, Addrs: []multiaddr.Multiaddr{addr.Encapsulate(multiaddr.StringCast("/tls/ws"))}}
	check(t, site.Visit(t.Context(), through, "/test", func(s io.ReadWriter) error {
		_, err := io.ReadFull(s, got)
		return err
	}))
	site.Close()
	seen := <-opened
	if string(got) != secret || !strings.Contains(seen, "101 Switching Protocols") || len(seen) < len(secret) {
		t.Fatalf("the site got %q, and %d bytes were opened on the way", got, len(seen))
	}
	if strings.Contains(seen, "patient") {
		t.Error("the hub's words can be read once the outer TLS is off")
	}
}

func TestAGivenCertificateIsShownAndRenewed(t *testing.T) {
	h, path := newHost(t), filepath.Join(t.TempDir(), "both.pem")
	renew := func() []byte {
		config, err := new(Host).serverTLS()
		check(t, err)
		cert := config.Certificates[0]
		key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
		text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
		check(t, errors.Join(err, os.WriteFile(path, text, 0o600)))
		return cert.Certificate[0]
	}
	first := renew()
	check(t, h.UseCertificate(path, path))
	hub := listenOn(t, h, loopbackWeb)
	wantShown := func(want []byte) {
		t.Helper()
		c, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}).DialContext(context.Background(), "tcp", hostPort(hub.Addrs[0]))
		check(t, err)
		defer c.Close()
		_, _ = io.WriteString(c, "GET / HTTP/1.0\r\n\r\n")
		status, _ := bufio.NewReader(c).ReadString('\n')
		if string(c.(*tls.Conn).ConnectionState().PeerCertificates[0].Raw) != string(want) || !strings.Contains(status, "426") {
			t.Errorf("it shows another certificate, or answers %q", status)
		}
	}
	wantShown(first)
	second := renew()
	wantShown(second)
	check(t, os.Remove(path))
	wantShown(second)
}
