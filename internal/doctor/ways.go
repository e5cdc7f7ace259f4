package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
)

// wayTimeout bounds the trial of one address. All are tried at once.
const wayTimeout = 10 * time.Second

// way is one address of a hub, and how it has fared.
type way struct {
	hub   peer.ID // empty until it answers, if the address came without one
	addr  multiaddr.Multiaddr
	trial link.Trial
	err   error
}

func (w *way) try(ctx context.Context, cfg link.Config) {
	ctx, cancel := context.WithTimeout(ctx, wayTimeout)
	defer cancel()
	addrs := []multiaddr.Multiaddr{w.addr}
	if w.hub == "" {
		_, w.err = cfg.Try(ctx, peer.AddrInfo{ID: transport.Placeholder(w.addr), Addrs: addrs})
		if failed, ok := errors.AsType[*transport.DialError](w.err); ok {
			w.hub, _ = failed.Found()
		}
	}
	if w.hub == cfg.Host.ID() {
		w.err = errors.New("that is this folder's own peer; run this at a site, or with another `dir`")
	} else if w.hub != "" {
		w.trial, w.err = cfg.Try(ctx, peer.AddrInfo{ID: w.hub, Addrs: addrs})
	}
}

// checkHubs gives a check for each way, and then what the hubs that answer have said.
func checkHubs(ctx context.Context, cfg link.Config, hubs []peer.AddrInfo) (checks []Check) {
	if len(hubs) == 0 {
		return []Check{
			{Name: "hub", Result: Warning, Detail: "none is known, so no way to one was tried; give `invite` FILE or `bootstrap` ADDR"},
			{Name: "version", Result: OK, Detail: link.Release()},
		}
	}
	var ways []*way
	var trials sync.WaitGroup
	for _, hub := range hubs {
		for _, addr := range hub.Addrs {
			w := &way{hub: hub.ID, addr: addr}
			ways = append(ways, w)
			trials.Go(func() { w.try(ctx, cfg) })
		}
	}
	trials.Wait()

	var answered []*way // one for each hub
	for _, w := range ways {
		checks = append(checks, w.check())
		if w.err == nil && !slices.ContainsFunc(answered, func(other *way) bool { return other.hub == w.hub }) {
			answered = append(answered, w)
		}
	}
	if len(answered) == 0 {
		detail := "no way to it is open, and one is enough. Ask the coordinator whether it runs"
		if !slices.ContainsFunc(ways, func(w *way) bool { return transport.Name(w.addr) == "websocket" }) {
			detail += ". A web proxy needs an address that ends in /tcp/443/tls/ws, so ask for that too"
		}
		return append(checks, Check{Name: "hub", Result: Failed, Detail: detail}, Check{Name: "version", Result: OK, Detail: link.Release()})
	}
	for _, w := range answered {
		if w.trial.Refusal != "" {
			checks = append(checks, Check{Name: "hub", Result: Failed, Detail: "it refuses this site: " + w.trial.Refusal})
		} else {
			checks = append(checks, Check{Name: "hub", Result: OK, Detail: fmt.Sprintf("%s admits this site", w.hub)}, checkVersion(w.trial))
		}
		if w.trial.HasClock || w.trial.Refusal == "" {
			checks = append(checks, checkClock(w.trial))
		}
	}
	return checks
}

func (w *way) check() Check {
	c := Check{Name: "way", Result: Blocked, Addr: w.addr.String()}
	if w.err != nil {
		c.Detail, c.Ask = strings.TrimPrefix(w.err.Error(), c.Addr+": "), w.ask()
		return c
	}
	c.Result, c.Detail = OK, "open"
	if proxy, _ := transport.Proxy(w.addr); proxy != nil {
		c.Detail += " through the proxy " + proxy.Host
	}
	c.Detail += fmt.Sprintf(", %v there and back", w.trial.RoundTrip.Round(100*time.Microsecond))
	return c
}

// ask words what the IT department could do about a failure, if it is theirs to mend.
func (w *way) ask() string {
	host, port, kind := w.addr[0].Value(), transport.Port(w.addr), transport.Name(w.addr)
	proxy, setting := transport.Proxy(w.addr)
	if failed, ok := errors.AsType[*transport.ProxyError](w.err); ok {
		switch {
		case failed.Status == 0:
			return "the address of the web proxy that this machine is to use, for HTTPS_PROXY"
		case failed.WantsOtherLogin():
			return fmt.Sprintf("to let this machine CONNECT to %s through %s with Basic authentication, or with none", failed.Target, failed.Proxy)
		case failed.WantsLogin():
			return "a user name and a password for the proxy " + failed.Proxy
		case failed.Status >= http.StatusInternalServerError:
			return fmt.Sprintf("if the hub runs, to let the proxy %s look %s up and reach its port %d", failed.Proxy, host, port)
		}
		return fmt.Sprintf("to allow CONNECT to %s through the proxy %s", failed.Target, failed.Proxy)
	}
	_, cut := errors.AsType[*transport.WebError](w.err)
	_, unnamed := errors.AsType[*net.DNSError](w.err)
	failed, dialed := errors.AsType[*transport.DialError](w.err)
	if !dialed || setting != nil || manet.IsIPLoopback(w.addr) {
		return ""
	}
	if _, found := failed.Found(); found {
		return ""
	}
	ask := fmt.Sprintf("to allow outgoing %s to %s, port %d", strings.ToUpper(w.addr[1].Protocol().Name), host, port)
	switch {
	case cut && proxy != nil:
		return fmt.Sprintf("to exempt %s from TLS inspection at the proxy %s, or else to let it pass WebSocket and accept that host's certificate", host, proxy.Host)
	case cut:
		return fmt.Sprintf("if a firewall inspects TLS, to exempt %s from that, or to let it pass WebSocket", host)
	case unnamed:
		ask = fmt.Sprintf("to let this machine look %s up, and %s", host, ask)
	case errors.Is(w.err, errno.ConnRefused):
		ask = "if the hub runs, " + ask
	}
	if kind == "websocket" {
		ask += "; or the address of a web proxy, for HTTPS_PROXY"
	}
	return ask
}
