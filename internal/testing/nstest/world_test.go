//go:build netns

package nstest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// The world's addresses look public, since a router maps ports for no others. They
// mean nothing here: no interface joins the world to the machine.
const (
	hubIP  = "11.0.0.1"
	hubIP6 = "2001:db8::1"
	hubTCP = "/ip4/0.0.0.0/tcp/4001"
	hubUDP = "/ip4/0.0.0.0/udp/4001/quic-v1"
)

// Kinds of NAT, as nftables rules.
const (
	keepsPorts  = "masquerade"
	shiftsPorts = "meta l4proto udp masquerade to :40000; oifname wan masquerade"
	symmetric   = "masquerade fully-random"
)

// machine is a network namespace, which lives as long as the process that holds it.
type machine struct {
	t     testing.TB
	pid   string
	ports int      // plugged into its bridge
	env   []string // that its programs get
}

func newMachine(t testing.TB) *machine {
	t.Helper()
	holder := exec.Command("unshare", "--net", "sh", "-c", "echo ready; exec cat")
	stdin, _ := holder.StdinPipe()
	stdout, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stdin.Close()
		_ = holder.Wait()
	})
	// Until it says so, the holder may still be in the machine's own namespace.
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		t.Fatalf("cannot make a network namespace, which needs root: %v", err)
	}
	m := &machine{t: t, pid: strconv.Itoa(holder.Process.Pid)}
	m.sh("ip link set lo up")
	return m
}

// enter makes cmd run on m, with no proxy settings but m's own.
func (m *machine) enter(cmd *exec.Cmd) *exec.Cmd {
	inside := exec.Command("nsenter", append([]string{"--net", "--target", m.pid, cmd.Path}, cmd.Args[1:]...)...)
	inside.Env = append(slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasSuffix(strings.ToUpper(name), "_PROXY")
	}), m.env...)
	return inside
}

func (m *machine) sh(format string, args ...any) string {
	m.t.Helper()
	script := fmt.Sprintf(format, args...)
	out, err := m.enter(exec.Command("sh", "-ec", script)).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// plug joins another machine's new interface to m's bridge.
func (m *machine) plug(other *machine, name, addr string) {
	m.t.Helper()
	m.ports++
	m.sh("ip link add port%[1]d type veth peer name %s netns %s; ip link set port%[1]d master lan up", m.ports, name, other.pid)
	other.sh("ip address add %s/24 dev %s; ip link set %[2]s up", addr, name)
}

// world is an internet with one public machine, and a key that its peers share.
type world struct {
	t        testing.TB
	internet *machine
	public   *machine
	key      string
	sites    int
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, internet: newMachine(t), public: newMachine(t), key: filepath.Join(t.TempDir(), "study.key")}
	w.internet.sh("ip link add lan up type bridge")
	w.internet.plug(w.public, "wan", hubIP)
	proctest.Run(t, "keygen", w.key)
	return w
}

// site is a private network behind a router that lets nothing in unasked.
type site struct {
	*machine
	ip     string // outside
	subnet string
}

func (w *world) site(nat string) *site {
	w.sites++
	s := &site{newMachine(w.t), fmt.Sprintf("11.0.0.%d", 10+w.sites), fmt.Sprintf("192.168.%d", w.sites)}
	w.internet.plug(s.machine, "wan", s.ip)
	s.sh(`ip link add lan up type bridge; ip address add %s.1/24 dev lan
		ip route add default via 11.0.0.254
		echo 1 >/proc/sys/net/ipv4/ip_forward
		nft -f - <<-END
		table inet filter {
			chain miniupnpd { }
			chain prerouting_miniupnpd { }
			chain postrouting_miniupnpd { }
			chain input { type filter hook input priority 0; iifname wan ct state new drop; }
			chain forward { type filter hook forward priority 0; jump miniupnpd; iifname wan ct state new drop; }
			chain prerouting { type nat hook prerouting priority -100; jump prerouting_miniupnpd; }
			chain postrouting { type nat hook postrouting priority 100; jump postrouting_miniupnpd; oifname wan %s; }
		}
		END`, s.subnet, nat)
	return s
}

// open adds a machine with a public address.
func (w *world) open() (m *machine, ip string) {
	w.sites++
	m, ip = newMachine(w.t), fmt.Sprintf("11.0.0.%d", 10+w.sites)
	w.internet.plug(m, "wan", ip)
	return m, ip
}

// host adds a machine to the site.
func (s *site) host() *machine {
	m := newMachine(s.t)
	s.plug(m, "eth0", fmt.Sprintf("%s.%d", s.subnet, 10+s.ports))
	m.sh("ip route add default via %s.1", s.subnet)
	return m
}

// peer is a run of p2pnode on a machine.
type peer struct {
	*proctest.Process
	on  *machine
	dir string
}

func (m *machine) spawn(args ...string) *proctest.Process {
	m.t.Helper()
	return proctest.Launch(m.t, m.enter(proctest.Command(m.t, args...)))
}

// hold starts cmd on m with an input that closes even if this process is killed.
func (m *machine) hold(cmd *exec.Cmd) *proctest.Process {
	m.t.Helper()
	cmd = m.enter(cmd)
	if _, err := cmd.StdinPipe(); err != nil {
		m.t.Fatal(err)
	}
	return proctest.Launch(m.t, cmd)
}

// run starts a peer in dir.
func (m *machine) run(dir string, args ...string) *peer {
	m.t.Helper()
	return &peer{m.hold(proctest.Command(m.t, append(args, "--dir", dir, "--stop-with-stdin")...)), m, dir}
}

// launch starts a peer with the world's key.
func (w *world) launch(on *machine, args ...string) *peer {
	w.t.Helper()
	return on.run(w.t.TempDir(), append(args, "--network-key", w.key)...)
}

// start is launch, and waits until the peer takes verbs.
func (w *world) start(on *machine, args ...string) *peer {
	w.t.Helper()
	p := w.launch(on, args...)
	p.Await("peer is running")
	return p
}

func (p *peer) verb(name string, args ...string) *proctest.Process {
	p.on.t.Helper()
	return p.on.spawn(append([]string{name, "--dir", p.dir}, args...)...)
}

func (p *peer) status() (s api.Status) {
	p.on.t.Helper()
	if err := json.Unmarshal([]byte(p.verb("status", "--json").Output()), &s); err != nil {
		p.on.t.Fatal(err)
	}
	return s
}

func (p *peer) addr() string { return p.status().Addrs[0] }

// until waits for a status that satisfies cond.
func (p *peer) until(what string, cond func(api.Status) bool) (s api.Status) {
	p.on.t.Helper()
	proctest.Eventually(p.on.t, what, func() bool {
		s = p.status()
		return cond(s)
	})
	return s
}

func wantWords(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}
