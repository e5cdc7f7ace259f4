package node_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func newKey(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "study.key")
	must(t, node.WriteKey(path))
	return path
}

func TestAHandshakeIsRefusedWithTheReason(t *testing.T) {
	key := newKey(t)
	var log journal
	hub := nettest.Start(t, node.Config{NetworkKey: key, Logger: log.logger()})
	for reason, cfg := range map[string]node.Config{
		"only one of the two peers has a network key": {},
		"different network keys":                      {NetworkKey: newKey(t)},
		"another network":                             {NetworkKey: key, Network: "other"},
	} {
		n := nettest.Start(t, cfg)
		for _, err := range []error{n.Connect(nettest.Context(t), hub.Addrs()[0]), hub.Connect(nettest.Context(t), n.Addrs()[0])} {
			if wantError(t, err, reason); !errors.Is(err, node.ErrRefused) {
				t.Errorf("got %v, want ErrRefused", err)
			}
		}
		log.await(t, "could not join", reason)
		if len(n.Members()) != 1 || len(hub.Members()) != 1 {
			t.Error("a refused peer became a member")
		}
	}
	wantError(t, hub.Connect(nettest.Context(t), hub.Addrs()[0]), "own identity")

	friend := nettest.Start(t, node.Config{NetworkKey: key})
	where, _ := peer.SplitAddr(hub.Addrs()[0])
	wantError(t, friend.Connect(nettest.Context(t), where), "/p2p/PEER_ID")
	wrong := where.Encapsulate(multiaddr.StringCast("/p2p/" + nettest.Start(t, node.Config{}).ID().String()))
	wantError(t, friend.Connect(nettest.Context(t), wrong), "the peer there is "+hub.ID().String())
	nettest.Connect(t, friend, hub)

	secret, err := os.ReadFile(key)
	if _, digits, _ := strings.Cut(string(secret), ":"); err != nil || strings.Contains(log.String(), digits[:16]) {
		t.Errorf("the key is in the log, or cannot be read: %v", err)
	}
}

func TestTheAllowListIsReloaded(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "allow")
	write := func(text string) {
		must(t, os.WriteFile(path+".new", []byte(text), 0o600))
		must(t, os.Rename(path+".new", path))
	}
	write("# nobody yet\n")
	var hubLog, log journal
	hub := nettest.Start(t, node.Config{Allow: path, Logger: hubLog.logger()})
	cfg := through(hub)
	cfg.Logger = log.logger()
	n := nettest.Start(t, cfg)
	log.await(t, "waiting for the bootstrap peer", "`allow`")

	write(n.ID().String() + "  # site A\r\n")
	nettest.Converge(t, []*node.Node{hub, n}, 1)
	write("a typo\n")
	hubLog.await(t, "line 1", "as it was")
	if len(hub.Neighbors()) != 1 {
		t.Error("a typo cut a peer off")
	}
	events := record(n)
	write("")
	if e := events.await(t, node.NeighborDown, hub.ID()); !strings.Contains(e.Reason, "`allow`") {
		t.Errorf("the peer was told %q", e.Reason)
	}
}

func TestAPeerThatTheHubRemovesLosesItsOtherLinks(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "allow")
	allow := func(nodes ...*node.Node) {
		text := []byte{0xff, 0xfe} // UTF-16, as PowerShell writes it
		for _, n := range nodes {
			for _, c := range []byte(n.Addrs()[0].String() + "\r\n") {
				text = append(text, c, 0)
			}
		}
		must(t, errors.Join(os.WriteFile(path+".new", text, 0o600), os.Rename(path+".new", path)))
	}
	allow()
	hub := nettest.Start(t, node.Config{Allow: path})
	stays, goes := nettest.Start(t, through(hub)), nettest.Start(t, through(hub))
	allow(stays, goes)
	nettest.Converge(t, []*node.Node{hub, stays, goes}, 3)

	allow(stays)
	nettest.Converge(t, []*node.Node{hub, stays}, 1)
	nettest.Eventually(t, "the peer knows that its links are gone", func() bool { return len(goes.Neighbors()) == 0 })
	wantError(t, goes.Connect(nettest.Context(t), stays.Addrs()[0]), "`allow` file of "+hub.ID().String())
	allow(stays, goes)
	nettest.Converge(t, []*node.Node{hub, stays, goes}, 3)
}

func TestWriteKeyNeverOverwrites(t *testing.T) {
	path := newKey(t)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file: %v, %v", info, err)
	}
	if err := node.WriteKey(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second WriteKey gave %v", err)
	}
}

func TestABadConfigNamesTheRemedy(t *testing.T) {
	notAKey := filepath.Join(t.TempDir(), "notes")
	must(t, os.WriteFile(notAKey, []byte("hello"), 0o600))
	for _, c := range []struct {
		cfg  node.Config
		want string
	}{
		{node.Config{Listen: []string{"/ip4/0.0.0.0/tcp/0"}}, "p2pnode keygen"},
		{node.Config{Listen: []string{":4001"}}, "/ip4/127.0.0.1/tcp/4001"},
		{node.Config{Listen: []string{"/ip6/::/udp/0/quic-v1"}}, "p2pnode keygen"},
		{node.Config{Listen: []string{"/ip4/127.0.0.1/udp/0"}}, "/udp/4001/quic-v1"},
		{node.Config{Listen: []string{"/dns4/localhost/tcp/4001"}}, "`announce`"},
		{node.Config{Announce: []string{"/ip4/0.0.0.0/tcp/4001"}}, "nobody can dial"},
		{node.Config{MapPorts: true}, "`listen`"},
		{node.Config{Bootstrap: []string{"localhost"}}, "hub.example:4001"},
		{node.Config{Bootstrap: []string{"http://localhost:4001"}}, "/dns/hub.example/tcp/4001"},
		{node.Config{Bootstrap: []string{"localhost:0"}}, "port 0"},
		{node.Config{Bootstrap: []string{"/ip4/127.0.0.1/tcp/4001/p2p/12D3Koo..."}}, "leave it out: /ip4/127.0.0.1/tcp/4001"},
		{node.Config{Bootstrap: []string{"/ip4/127.0.0.1/tcp/4001/p2p-circuit"}}, "name the peer at /ip4/127.0.0.1/tcp/4001,"},
		{node.Config{NetworkKey: notAKey}, "not a network key"},
		{node.Config{NetworkKey: notAKey + ".missing"}, "keygen"},
		{node.Config{Allow: notAKey}, "line 1"},
		{node.Config{Open: true, NetworkKey: notAKey}, "contradicts"},
		{node.Config{InvitedOnly: true, Open: true}, "contradicts"},
		{node.Config{Invite: notAKey}, "not an invitation"},
		{node.Config{Invite: "p2pnode-invite-2:abc"}, "newer format"},
		{node.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/ws"}, Announce: []string{"/dns4/hub.example/tcp/443/tls/ws"}}, "through the web server"},
		{node.Config{TLSCert: notAKey}, "go together"},
		{node.Config{TLSCert: notAKey, TLSKey: notAKey}, "/tls/ws"},
		{node.Config{TLSCert: notAKey, TLSKey: notAKey, Listen: []string{loopbackWeb}}, "PEM"},
		{node.Config{Role: "a\x1b[2J"}, "do not print"},
		{node.Config{Liveness: time.Millisecond}, "100ms"},
		{node.Config{Outbound: 5000}, "1 to 1024"},
		{node.Config{Inbound: -1}, "1 or more"},
	} {
		_, err := node.New(t.Context(), c.cfg)
		wantError(t, err, c.want)
	}
}
