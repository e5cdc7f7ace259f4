package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/multiformats/go-multiaddr"
	"golang.org/x/net/http/httpproxy"

	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// maxHeaders bounds the head of an HTTP request or reply.
const maxHeaders = 32 << 10

// errProxySetting does not cite the value, which may hold a password.
var errProxySetting = errors.New("HTTPS_PROXY is not the address of a web proxy; write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, " +
	"with any of / ? # % and space in the password as %2F %3F %23 %25 and %20")

// Proxy returns the web proxy through which addr is dialed, by HTTPS_PROXY and NO_PROXY,
// or nil if there is none. Only WebSocket goes through one, and never to loopback.
func Proxy(addr multiaddr.Multiaddr) (*url.URL, error) {
	env := httpproxy.FromEnvironment()
	setting := strings.TrimSpace(env.HTTPSProxy)
	if Name(addr) != "websocket" || setting == "" {
		return nil, nil
	}
	// The library is asked only about NO_PROXY, since it takes a setting that it cannot
	// read for none.
	env.HTTPSProxy = "proxy"
	if used, _ := env.ProxyFunc()(&url.URL{Scheme: "https", Host: hostPort(addr)}); used == nil {
		return nil, nil
	}
	if !strings.Contains(setting, "://") {
		setting = "http://" + setting
	}
	proxy, err := url.Parse(setting)
	if err != nil || proxy.Hostname() == "" || strings.Trim(proxy.Path, "/")+proxy.RawQuery+proxy.Fragment != "" {
		return nil, errProxySetting
	}
	port, known := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
	if !known {
		return nil, errProxySetting
	}
	if proxy.Port() == "" {
		proxy.Host = net.JoinHostPort(proxy.Hostname(), port)
	}
	return proxy, nil
}

// ProxyError says that a web proxy could not be reached, or has opened no tunnel.
type ProxyError struct {
	Proxy, Target string // each HOST:PORT
	Status        int    // of its reply, or 0 if there was none
	schemes       []string
	cause         error
}

func (e *ProxyError) Error() string {
	status := strings.TrimSpace(fmt.Sprint(e.Status, " ", http.StatusText(e.Status)))
	switch {
	case errors.Is(e.cause, errno.ConnRefused):
		return fmt.Sprintf("no proxy listens at %s; check HTTPS_PROXY", e.Proxy)
	case e.Status == 0:
		return fmt.Sprintf("the proxy %s of HTTPS_PROXY: %s", e.Proxy, reason(e.cause))
	case e.WantsOtherLogin():
		return fmt.Sprintf("the proxy %s wants a login by %s, and only Basic is spoken here", e.Proxy, wire.Text(strings.Join(e.schemes, " or ")))
	case e.WantsLogin():
		return fmt.Sprintf("the proxy %s wants a password, or another one (%s); set HTTPS_PROXY=http://USER:PASSWORD@%[1]s", e.Proxy, status)
	case e.Status >= http.StatusInternalServerError:
		return fmt.Sprintf("the proxy %s cannot reach %s (%s)", e.Proxy, e.Target, status)
	}
	return fmt.Sprintf("the proxy %s does not allow CONNECT to %s (%s)", e.Proxy, e.Target, status)
}

// WantsLogin reports whether the proxy has asked who is there.
func (e *ProxyError) WantsLogin() bool {
	return e.Status == http.StatusProxyAuthRequired || e.Status == http.StatusUnauthorized
}

// WantsOtherLogin reports whether it takes no password in the way that one is sent.
func (e *ProxyError) WantsOtherLogin() bool {
	for _, scheme := range e.schemes {
		if strings.EqualFold(scheme, "Basic") {
			return false
		}
	}
	return e.WantsLogin() && len(e.schemes) > 0
}

// tunnel asks the proxy on c for a way to target. The name is the proxy's to look up.
func tunnel(ctx context.Context, c net.Conn, proxy *url.URL, target string) (net.Conn, error) {
	failed := &ProxyError{Proxy: proxy.Host, Target: target}
	if proxy.Scheme == "https" {
		secured := tls.Client(c, &tls.Config{ServerName: proxy.Hostname()})
		if failed.cause = secured.HandshakeContext(ctx); failed.cause != nil {
			return nil, failed
		}
		c = secured
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {userAgent}}}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if failed.cause = request.Write(c); failed.cause != nil {
		return nil, failed
	}
	// Nothing is lost with the buffer, since the far end speaks second.
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(c, maxHeaders)), request) //nolint:bodyclose // The tunnel is its body.
	if failed.cause = err; ctx.Err() != nil {
		failed.cause = ctx.Err()
	}
	if failed.cause != nil {
		return nil, failed
	}
	if failed.Status = reply.StatusCode; reply.StatusCode/100 == 2 {
		return c, nil
	}
	for _, challenge := range reply.Header.Values("Proxy-Authenticate") {
		scheme, _, _ := strings.Cut(challenge, " ")
		failed.schemes = append(failed.schemes, scheme)
	}
	return nil, failed
}
