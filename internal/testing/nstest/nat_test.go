//go:build netns

package nstest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const modelSize = 40e6

func write(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantOneModel(t *testing.T, paths [2]string) {
	t.Helper()
	a, _ := os.ReadFile(paths[0])
	b, _ := os.ReadFile(paths[1])
	if len(a) < modelSize || !bytes.Equal(a, b) {
		t.Errorf("the models have %d and %d bytes, and should be one of 40 MB", len(a), len(b))
	}
}

// No hole can be punched in these NATs, so every weight passes through the hub.
func TestTwoTrainersBehindNATsTrainThroughOnePublicPeer(t *testing.T) {
	const rounds = 2
	w := newWorld(t)
	hub := w.start(w.public, "--listen", hubTCP)
	var trainers [2]*peer
	var models [2]string
	for i := range trainers {
		rows := "x,y,class\n"
		for row := range 32 {
			rows += fmt.Sprintf("%d.5,%d.25,%s\n", row%7+i, row%2*5+row%3, []string{"ill", "well"}[row%2])
		}
		models[i] = filepath.Join(t.TempDir(), "model.safetensors")
		trainers[i] = w.launch(w.site(symmetric).host(), "--bootstrap", hub.addr(), "--job", "study", "--peers", "2",
			"--data", write(t, "site.csv", rows), "--label", "class", "--hidden", "3200,3200", "--epochs", "1",
			"--rounds", fmt.Sprint(rounds), "-o", models[i])
	}
	for _, p := range trainers {
		p.Output()
	}
	wantOneModel(t, models)
	got := hub.status()
	if t.Logf("the hub passed on %d MB", got.BytesSent/1e6); got.BytesSent < 2*rounds*modelSize {
		t.Error("the weights took another way than through the hub")
	}
}

func punched(s api.Status) bool {
	return slices.ContainsFunc(s.Links, func(l node.Link) bool { return l.Punched && l.Transport == "quic" })
}

func TestAPunchedHoleSparesTheHub(t *testing.T) {
	for name, c := range map[string]struct {
		nat    string
		listen []string
	}{
		"ports are kept":                 {keepsPorts, []string{"--listen", hubTCP}},
		"ports shift, and the hub tells": {shiftsPorts, []string{"--listen", hubTCP, "--listen", hubUDP}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			hub, siteA, siteB := w.start(w.public, c.listen...), w.site(c.nat), w.site(c.nat)
			hostA := siteA.host()
			// All that A sends counts here, but for what goes to the hub or to B.
			hostA.sh(`nft -f - <<-END
				table ip watch { chain out { type filter hook output priority 0;
					ip daddr { %s, %s, %s.10 } accept
					ip daddr 127.0.0.1 tcp dport 4000 accept
					ct state new counter
				}; }
				END`, hubIP, siteB.ip, siteB.subnet)
			a := w.start(hostA, "--bootstrap", hubIP+":4001", "--api", "127.0.0.1:4000")
			b := w.start(siteB.host(), "--bootstrap", hubIP+":4001")
			b.until("B has a punched link", punched)
			links := a.until("A has a punched link", punched).Links
			wantWords(t, a.verb("status").Output(), "through a punched hole, at /ip4/"+siteB.ip+"/udp/", "dialed at /ip4/"+hubIP+"/tcp/4001")
			wantWords(t, hub.verb("status").Output(), "dialed in from /ip4/"+siteA.ip+"/tcp/")

			in := filepath.Join(t.TempDir(), "in.safetensors")
			model := weights.Model{Tensors: map[string]weights.Tensor{"w": {DType: weights.F32, Shape: []int{modelSize / 4}, Data: make([]byte, modelSize)}}}
			if err := model.WriteFile(in); err != nil {
				t.Fatal(err)
			}
			models := [2]string{in + ".a", in + ".b"}
			first := a.verb("average", "--job", "j", "--samples", "1", in, "-o", models[0])
			b.verb("average", "--job", "j", "--samples", "3", in, "-o", models[1]).Output()
			first.Output()
			wantOneModel(t, models)
			if viaHub, viaHole := hub.status().BytesReceived, a.status().BytesSent; viaHub > 1e6 || viaHole < modelSize {
				t.Errorf("the hub took in %d bytes, and A sent %d", viaHub, viaHole)
			}
			wantWords(t, hostA.sh("nft list table ip watch"), "counter packets 0 ")

			_ = hub.Kill()
			a.until("the hub is gone", func(s api.Status) bool { return len(s.Members) == 2 })
			wantWords(t, a.verb("call", "--all", "ping").Output(), "pong")

			if c.nat == keepsPorts {
				// The socket for punching is no way in, even from B's own network and with the key.
				hole := links[slices.IndexFunc(links, func(l node.Link) bool { return l.Punched })]
				inside := strings.Replace(hole.Addr.String(), siteB.ip, siteB.subnet+".10", 1)
				if w.start(siteB.host()).verb("connect", inside+"/p2p/"+hole.Peer.String()).Wait() == 0 {
					t.Error("a peer that only dials out was dialed")
				}
			}
		})
	}
}

func TestTwentyPeersBehindOneAddressJoinWithinThirtySeconds(t *testing.T) {
	w := newWorld(t)
	hub, site := w.start(w.public, "--listen", hubTCP), w.site(keepsPorts)
	addr, hosts := hub.addr(), make([]*machine, 20)
	for i := range hosts {
		hosts[i] = site.host()
	}
	began := time.Now()
	var peers []*peer
	for _, host := range hosts {
		peers = append(peers, w.launch(host, "--bootstrap", addr))
	}
	for _, p := range peers {
		p.Await("peer is running")
	}
	behind := append(peers, hub)
	proctest.Eventually(t, "each sees everyone", func() bool {
		asked := map[*peer]*proctest.Process{}
		for _, p := range behind {
			asked[p] = p.verb("status")
		}
		behind = slices.DeleteFunc(behind, func(p *peer) bool { return strings.Contains(asked[p].Output(), " 21 members") })
		return len(behind) == 0
	})
	if t.Logf("every peer saw every other after %v", time.Since(began)); time.Since(began) > 30*time.Second {
		t.Error("that is more than 30 s")
	}
}

func TestARouterForwardsAPortOnRequest(t *testing.T) {
	w := newWorld(t)
	home := w.site(symmetric)
	config := write(t, "miniupnpd.conf", "ext_ifname=wan\nlistening_ip=lan\nenable_natpmp=yes\nenable_upnp=yes\nipv6_disable=yes\n"+
		"uuid=00000000-0000-4000-8000-000000000001\nallow 1024-65535 192.168.0.0/16 1024-65535\n")
	proctest.Launch(t, home.enter(exec.Command("miniupnpd", "-d", "-f", config, "-P", config+".pid"))).Await("Listening for NAT-PMP")

	hub := w.start(home.host(), "--listen", hubTCP, "--map-ports")
	hub.Await("the router forwards a port")
	addr := hub.addr()
	wantWords(t, addr, "/ip4/"+home.ip+"/tcp/")
	guest := w.start(w.site(symmetric).host(), "--bootstrap", addr)
	guest.until("it is in", func(s api.Status) bool { return len(s.Members) == 2 })
	wantWords(t, guest.verb("peers").Output(), addr)

	wantWords(t, home.sh("nft list ruleset"), "dnat")
	_ = hub.Signal(os.Interrupt)
	hub.Output()
	if rules := home.sh("nft list ruleset"); strings.Contains(rules, "dnat") {
		t.Errorf("the port is still forwarded:\n%s", rules)
	}
}

func TestAFailedDialGivesTheReasonForEachAddress(t *testing.T) {
	w := newWorld(t)
	hub, site := w.start(w.public, "--listen", hubTCP), w.site(keepsPorts)
	w.public.sh("nft 'table ip wall { chain in { type filter hook input priority 0; tcp dport 4002 drop; }; }'")
	host, id := site.host(), hub.status().ID.String()
	// The name server is as far out of reach as everything else, and this says so at once.
	host.sh("nft 'table ip wall { chain out { type filter hook output priority 0; th dport 53 meta l4proto { tcp, udp } drop; }; }'")
	reasons := map[string]string{
		"/ip4/" + hubIP + "/tcp/4002":         "no answer",
		"/ip4/" + hubIP + "/tcp/4003":         "connection refused",
		"/ip4/" + hubIP + "/udp/4001/quic-v1": "no answer",
		"/ip6/" + hubIP6 + "/tcp/4001":        "network is unreachable",
		"/dns4/hub.invalid/tcp/4001":          "cannot look the name up",
	}
	var args []string
	for addr := range reasons {
		args = append(args, "--bootstrap", addr+"/p2p/"+id)
	}
	p := w.start(host, args...)
	p.Await("waiting for the bootstrap peer")
	for addr, reason := range reasons {
		wantWords(t, p.Stderr(), addr+": "+reason)
	}
}

func TestIPv6AndAnAnnouncedAddress(t *testing.T) {
	w := newWorld(t)
	w.public.sh("ip address add %s/64 dev wan nodad", hubIP6)
	announced := "/ip6/" + hubIP6 + "/udp/4001/quic-v1"
	hub := w.start(w.public, "--listen", "/ip6/::/tcp/4001", "--listen", "/ip6/::/udp/4001/quic-v1", "--announce", announced)
	for i, addr := range []string{hub.addr(), "[" + hubIP6 + "]:4001"} {
		m := newMachine(t)
		w.internet.plug(m, "wan", fmt.Sprintf("11.0.0.%d", i+2))
		m.sh("ip address add 2001:db8::%d/64 dev wan nodad", i+2)
		got := w.start(m, "--static", "--bootstrap", addr).until("it is in", func(s api.Status) bool { return len(s.Links) == 1 })
		if want := []string{announced, "/ip6/" + hubIP6 + "/tcp/4001"}[i]; got.Links[0].Addr.String() != want {
			t.Errorf("the link is at %s, want %s", got.Links[0].Addr, want)
		}
	}
}
