package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestALateBootstrapIsAwaitedAloud(t *testing.T) {
	cfg := node.Config{Dir: t.TempDir()}
	early := nettest.Start(t, cfg)
	must(t, early.Close())

	var log journal
	joining := through(early)
	joining.Logger = log.logger()
	n := nettest.Start(t, joining)
	log.await(t, `"level":"warn"`, "waiting for the bootstrap peer", early.ID().String(), "refused")

	late := nettest.Start(t, cfg)
	if !late.Addrs()[0].Equal(early.Addrs()[0]) {
		t.Fatalf("the address changed from %s to %s", early.Addrs()[0], late.Addrs()[0])
	}
	nettest.Converge(t, []*node.Node{n, late}, 1)
}

func TestASecondPeerOnAPortOrInAFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	first := nettest.Start(t, node.Config{Dir: dir})
	addr, _ := peer.SplitAddr(first.Addrs()[0])
	other := t.TempDir()
	_, err := node.New(t.Context(), node.Config{Dir: other, Listen: []string{addr.String()}})
	wantError(t, err, "port "+addr[1].Value(), "in use")
	nettest.Start(t, node.Config{Dir: other}) // the failed start has let go of its folder

	if _, err := node.New(t.Context(), node.Config{Dir: dir}); !errors.Is(err, node.ErrDirInUse) {
		t.Errorf("a folder in use gave %v", err)
	}
}

func copyFile(t *testing.T, name, from, to string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(from, name))
	must(t, errors.Join(err, os.WriteFile(filepath.Join(to, name), data, 0o600)))
}

// The first process falls silent with its link open, as after a power cut, and the
// second has its identity. Its messages are numbered from 1 again.
func TestAPeerRestartedUnderItsOldIdentity(t *testing.T) {
	// An epoch far ahead is what a run leaves whose clock has since been set back.
	future := fmt.Sprintf(`{"format":1,"epoch":%d}`, time.Now().Add(time.Hour).UnixMilli())
	for name, c := range map[string]struct {
		clockWasAhead bool
		kept          []string
	}{
		"at once":                           {false, []string{"identity.json", "run.json"}},
		"after the clock jumped back":       {true, []string{"identity.json", "run.json"}},
		"from a backup, and the clock, too": {true, []string{"identity.json"}},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Liveness: time.Hour})
			runs, events := count(t, "hi", nodes[1])[0], record(nodes[1])
			oldDir, newDir := t.TempDir(), t.TempDir()
			if c.clockWasAhead {
				must(t, os.WriteFile(filepath.Join(oldDir, "run.json"), []byte(future), 0o600))
			}
			old := nettest.Start(t, node.Config{Dir: oldDir, Static: true, Role: "old"})
			proxy := nettest.ConnectVia(t, old, nodes[0])
			burst(t, []*node.Node{old}, "hi", 10)
			runs.await(t, 10)
			proxy.Freeze()

			for _, file := range c.kept {
				copyFile(t, file, oldDir, newDir)
			}
			restarted := nettest.Start(t, node.Config{Dir: newDir, Static: true, Role: "new"})
			nettest.Connect(t, restarted, nodes[0])
			nettest.Eventually(t, "the new announcement", func() bool {
				m, _ := member(nodes[1], old.ID())
				return m.Role == "new"
			})
			nettest.Converge(t, append(nodes, restarted), 2)
			burst(t, []*node.Node{restarted}, "hi", 10)
			nettest.Eventually(t, "the new messages to run", func() bool {
				total, _ := runs.read()
				return total == 20
			})
			_, err := nodes[1].Call(nettest.Context(t), old.ID(), ping)
			must(t, err)
			events.await(t, node.MemberFailed, old.ID())
		})
	}
}

func TestOfTwoPeersWithOneIdentityTheSecondStops(t *testing.T) {
	t.Parallel()
	for _, joins := range []string{"at the same neighbor", "at another", "at the first", "at the first, by its port"} {
		t.Run(joins, func(t *testing.T) {
			t.Parallel()
			hubs := nettest.Network(t, 2, nettest.Line(2), node.Config{})
			var log journal
			first := nettest.Start(t, node.Config{Dir: t.TempDir(), Static: true, Logger: log.logger()})
			nettest.Connect(t, first, hubs[0])
			cfg := node.Config{Dir: t.TempDir(), Static: true, Bootstrap: []string{map[string]string{
				"at the same neighbor":      hubs[0].Addrs()[0].String(),
				"at another":                hubs[1].Addrs()[0].String(),
				"at the first":              first.Addrs()[0].String(),
				"at the first, by its port": first.Addrs()[0][:2].String(),
			}[joins]}}
			copyFile(t, "identity.json", first.Dir(), cfg.Dir)
			must(t, os.WriteFile(filepath.Join(cfg.Dir, "run.json"), fmt.Appendf(nil, `{"format":1,"epoch":%d}`, time.Now().UnixMilli()), 0o600))
			second, err := node.New(t.Context(), cfg)
			must(t, err)
			defer second.Close()

			receive(t, "the second to stop", second.Done())
			if wantError(t, second.Close(), "`dir`"); !errors.Is(second.Close(), node.ErrIdentityInUse) {
				t.Errorf("got %v, want ErrIdentityInUse", second.Close())
			}
			log.await(t, `"level":"error"`, "identity", "`dir`")
			nettest.Eventually(t, "the first to be reachable", func() bool {
				_, err := hubs[1].Call(nettest.Context(t), first.ID(), ping)
				return err == nil
			})
		})
	}
}

// Sites share one list of bootstrap peers.
func TestAPeerThatNamesItselfGoesOn(t *testing.T) {
	dir := t.TempDir()
	early := nettest.Start(t, node.Config{Dir: dir})
	must(t, early.Close())
	for _, addr := range []string{early.Addrs()[0].String(), early.Addrs()[0][:2].String()} {
		var log journal
		n := nettest.Start(t, node.Config{Dir: dir, Bootstrap: []string{addr}, Logger: log.logger()})
		log.await(t, "skipping a bootstrap address")
		must(t, n.Close())
	}
}

func TestARestartedPeerFindsTheOthersWithoutItsBootstrap(t *testing.T) {
	hub := nettest.Start(t, node.Config{})
	cfg := through(hub)
	cfg.Dir = t.TempDir()
	// The other peer is static, so only the restarted one can mend the link.
	n, other := nettest.Start(t, cfg), nettest.Start(t, node.Config{Static: true})
	nettest.Connect(t, other, hub)
	nettest.Converge(t, []*node.Node{hub, n, other}, 3)
	closeAll(t, []*node.Node{n, hub})
	nettest.Converge(t, []*node.Node{nettest.Start(t, cfg), other}, 1)
}

func TestARestartedStaticPeerRedialsOnlyItsFormerNeighbors(t *testing.T) {
	dir := t.TempDir()
	nodes := nettest.Network(t, 4, nettest.Line(4), node.Config{Dir: dir})
	must(t, nodes[1].Close())
	// On a new port, the neighbor that used to dial it cannot.
	nodes[1] = nettest.Start(t, node.Config{Dir: nodes[1].Dir(), Static: true, Listen: []string{"/ip4/127.0.0.1/tcp/0"}})
	nettest.Converge(t, nodes, 3)
}

func TestTheFolder(t *testing.T) {
	dir := t.TempDir()
	first := nettest.Start(t, node.Config{Dir: dir})
	must(t, first.Close())
	if info, err := os.Stat(filepath.Join(dir, "identity.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the identity file: %v, %v", info, err)
	}
	write := func(name, text string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }

	var log journal
	write("peers.json", `{"format":1,"peers":[{"id":`)
	write("run.json", "")
	second := nettest.Start(t, node.Config{Dir: dir, Logger: log.logger()})
	log.await(t, "peers.json", "damaged")
	if must(t, second.Close()); second.ID() != first.ID() {
		t.Error("the identity changed")
	}

	write("peers.json", `{"format":2,"peers":"of another shape"}`)
	_, err := node.New(t.Context(), node.Config{Dir: dir})
	wantError(t, err, "peers.json", "format 2", "upgrade")

	write("identity.json", `{"format":1,"key":"AAAA"}`)
	_, err = node.New(t.Context(), node.Config{Dir: dir})
	wantError(t, err, "identity.json", "damaged", "restore")
}

func TestANodeStopsWithItsContextOrFromAHandler(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	a, b := nettest.StartIn(t, ctx, node.Config{}), nettest.Start(t, node.Config{})
	nettest.Connect(t, a, b)
	register(t, "stop", func(context.Context, commands.Message) ([]byte, error) { return nil, b.Close() }, b)
	must(t, a.Send(ctx, b.ID(), commands.Message{Command: "stop"}))
	receive(t, "the handler's Close", b.Done())
	cancel()
	receive(t, "the context's Close", a.Done())
}
