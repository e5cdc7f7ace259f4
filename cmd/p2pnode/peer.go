package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

// quietQUIC keeps QUIC from writing its advice on buffer sizes past the log. The manual has it.
const quietQUIC = "QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING"

var errStdinClosed = errors.New("standard input closed")

// peerFlags are the flags of the peer itself.
type peerFlags struct {
	node          node.Config
	api, metrics  string
	memory        memoryFlag
	log           logFlags
	json          bool
	stopWithStdin bool

	// sites are those that the study file lists.
	sites map[string]peer.ID
	// greet, if set, writes the first line of the log.
	greet func(*node.Node, zerolog.Logger)
}

func (f *peerFlags) add(fs *pflag.FlagSet) {
	c := &f.node
	fs.StringVar(&c.Name, "name", "", "the `NAME` that people are shown in place of this peer's ID (default: its name in --study)")
	fs.StringVar(&c.Invite, "invite", "", "join by the invitation in `FILE`, or by the invitation itself, in place of --bootstrap and --network-key")
	fs.StringArrayVar(&c.Bootstrap, "bootstrap", nil, "join through the peer at `ADDR`, a multiaddr or HOST:PORT, retried until it answers; repeatable")
	fs.StringArrayVar(&c.Listen, "listen", nil, "listen on the multiaddr `ADDR`, for TCP, QUIC or WebSocket; repeatable (default: loopback, on a port that is kept)")
	fs.StringArrayVar(&c.Announce, "announce", nil, "the `ADDR` that others should dial, where it differs; repeatable")
	fs.StringVar(&c.TLSCert, "tls-cert", "", "show web proxies the certificate chain in the PEM `FILE`, on a --listen that ends in /tls/ws (default: one of its own)")
	fs.StringVar(&c.TLSKey, "tls-key", "", "the PEM `FILE` with the key of --tls-cert")
	fs.BoolVar(&c.MapPorts, "map-ports", false, "ask the router, by UPnP or NAT-PMP, to forward the ports of --listen")
	fs.StringVar(&c.Dir, "dir", "", "keep identity and checkpoints in `DIR` (default: the first free slot in your data folder)")
	fs.BoolVar(&c.Static, "static", false, "have as neighbors only the peers named and those that dial in")
	fs.StringVar(&c.Network, "network", "p2pnode", "the network's `NAME`; peers of another network are refused")
	fs.BoolVar(&c.InvitedOnly, "invited-only", false, "admit only peers that have been invited; see invite")
	fs.StringVar(&c.NetworkKey, "network-key", "", "admit the peers that hold the key in `FILE`; see keygen")
	fs.StringVar(&c.Allow, "allow", "", "admit only the peer IDs listed in `FILE`")
	fs.BoolVar(&c.Open, "open", false, "admit anyone who can reach this peer")
	fs.StringVar(&c.Role, "role", "", "a `NAME` that group calls can select")
	fs.IntVar(&c.Inbound, "inbound", 64, "run at most `N` commands for other peers at once")
	fs.IntVar(&c.Outbound, "outbound", 256, "have at most `N` messages, and N calls, on their way at once")
	fs.Var(&f.memory, "memory", "keep this peer within `SIZE`, such as 200MB, by working on larger models in files (default: half of what the machine or container has)")
	fs.StringVar(&f.api, "api", "127.0.0.1:0", "serve the local API on `HOST:PORT`, which must be loopback")
	fs.StringVar(&f.metrics, "metrics", "", "serve /metrics and /healthz, with no token, on `HOST:PORT`")
	fs.BoolVar(&f.stopWithStdin, "stop-with-stdin", false, "stop when standard input closes, so as not to outlive a parent process")
	fs.BoolVar(&f.json, "json", false, "print results as JSON")
	f.log.add(fs)
}

// run runs a peer until it is told to stop or, if there is work, until that
// returns.
func (f *peerFlags) run(ctx context.Context, work func(context.Context, *node.Node) error) (err error) {
	first, err := f.log.logger(stderr)
	if err != nil {
		return err
	}
	// The node logs as soon as it starts, which is before the greeting is known.
	held := &heldWriter{out: stderr}
	defer held.release()
	logger, _ := f.log.logger(held)
	// The reader of the log may die first, and the peer still owes its goodbyes.
	signal.Ignore(syscall.SIGPIPE)
	wakeLess()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	adoptLibp2pLog(ctx, logger)
	_ = os.Setenv(quietQUIC, "true")
	if f.stopWithStdin {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop(errStdinClosed)
		}()
	}

	listener, err := api.Listen(f.api)
	if err != nil {
		return err
	}
	defer listener.Close()
	var metrics net.Listener
	if f.metrics != "" {
		if metrics, err = api.ListenMetrics(f.metrics); err != nil {
			return err
		}
		defer metrics.Close()
	}
	listed := names.Shown{}
	for name, id := range f.sites {
		listed[id] = name
	}
	f.log.names.Store(&listed)
	cfg := f.node
	cfg.Logger = &logger
	n, err := openNode(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return err
	}
	defer func() {
		stop(nil)
		if closeErr := n.Close(); errors.Is(closeErr, node.ErrIdentityInUse) || errors.Is(closeErr, node.ErrRefused) {
			err = closeErr // any other error follows from this one
		} else {
			err = errors.Join(err, closeErr)
		}
	}()
	heap.SetBudget(int64(f.memory), n.Dir())
	if err := errors.Join(n.ListNames("study", f.sites), federation.Serve(n)); err != nil {
		return err
	}
	go f.log.names.follow(ctx, n)
	if f.greet != nil {
		f.greet(n, first)
	}
	held.release()
	server, err := api.Serve(n, listener, version())
	if err != nil {
		return err
	}
	defer func() {
		// A parent that is killed closes standard input and its session's connection
		// in no fixed order, and neither may pass for a goodbye.
		if errors.Is(context.Cause(ctx), errStdinClosed) {
			err = errors.Join(err, server.Abandon())
		} else {
			err = errors.Join(err, server.Close())
		}
	}()
	if metrics != nil {
		server.ServeMetrics(metrics)
	}

	self := server.Identity()
	unlist, err := listRunning(self.Dir)
	if err != nil {
		logger.Info().Err(err).Msg("verbs will need --dir to find this peer")
	}
	defer unlist()
	logger.Info().Stringer("id", self.ID).Str("dir", self.Dir).Str("api", self.API).Msg("peer is running")
	logger.Info().Msg("to watch it in a browser: p2pnode dashboard --dir " + shellWord(self.Dir))
	lines := f.joinLines(self)
	if f.node.InvitedOnly && f.node.Invite == "" {
		logger.Info().Msg("to admit a site: p2pnode invite NAME -o NAME.invite --dir " + shellWord(self.Dir))
	}
	if work != nil {
		// Standard output is the work's.
		for _, line := range lines {
			logger.Info().Msg("others join with: " + line)
		}
		if err := work(ctx, n); !errors.Is(err, context.Canceled) || ctx.Err() == nil {
			return names.Shown(n.Names()).InError(err)
		}
		return fmt.Errorf("%w before the job's last round; run the same command to resume", context.Cause(ctx))
	}

	if f.json {
		_ = printJSONLine(os.Stdout, self) // a peer whose output nobody reads still serves
	} else {
		if lines == nil {
			lines = self.Addrs
		}
		for _, line := range lines {
			fmt.Println(line)
		}
	}
	select {
	case <-ctx.Done():
		logger.Info().Str("reason", context.Cause(ctx).Error()).Msg("stopping; a second Ctrl-C skips the goodbyes")
		return nil
	case <-n.Done():
		return errors.New("the peer stopped by itself; its log says why")
	}
}

// joinLines are the command lines with which others join this peer. There are none if
// that takes an invitation.
func (f *peerFlags) joinLines(self api.Identity) []string {
	invited := f.node.Invite != "" || consortium.Invited(self.Dir)
	if f.node.InvitedOnly || invited && f.node.NetworkKey == "" && !f.node.Open {
		return nil
	}
	var rest string
	if f.node.Network != "p2pnode" {
		rest += " --network " + shellWord(f.node.Network)
	}
	if f.node.NetworkKey != "" {
		rest += " --network-key " + shellWord(f.node.NetworkKey)
	}
	lines := make([]string, len(self.Addrs))
	for i, addr := range self.Addrs {
		lines[i] = "p2pnode --bootstrap " + addr + rest
	}
	return lines
}

func shellWord(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:"
	if strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(printable(s), "'", `'\''`) + "'"
}
