//go:build netns

package nstest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// hub starts one that admits by invitation.
func (w *world) hub(args ...string) *peer {
	hub := w.public.run(w.t.TempDir(), append(args, "--invited-only")...)
	hub.Await("peer is running")
	return hub
}

var bothWays = []string{"--listen", hubTCP, "--listen", hubWeb, "--announce", publicTCP, "--announce", publicWeb}

func (p *peer) invite(name string) string {
	path := filepath.Join(p.on.t.TempDir(), name+".invite")
	p.verb("invite", name, "-o", path).Output()
	return path
}

// admit starts a site by invitation, and requires that it links to p by that transport.
func (p *peer) admit(on *machine, name, transport string, args ...string) *peer {
	on.t.Helper()
	site := on.run(on.t.TempDir(), append(args, "--invite", p.invite(name))...)
	site.Await("joined by invitation")
	links := site.until(name+" has a link", func(s api.Status) bool { return len(s.Links) > 0 }).Links
	hub := p.status().ID
	for _, l := range links {
		if l.Peer == hub && l.Transport != transport {
			on.t.Errorf("%s has linked by %s, want %s", name, l.Transport, transport)
		}
	}
	return site
}

// update writes a model of random weights, the same for a seed, each with shift added.
func update(t testing.TB, size int, seed uint64, shift float32) (path string, values []float32) {
	random := rand.New(rand.NewPCG(seed, 0))
	values, path = make([]float32, size/4), filepath.Join(t.TempDir(), "update.safetensors")
	for i := range values {
		values[i] = random.Float32() + shift
	}
	if err := (&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}).WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path, values
}

// sameFile waits for the runs, and requires that each has written the same to its path.
func sameFile(t testing.TB, runs map[string]*proctest.Process) (data []byte) {
	t.Helper()
	for path, run := range runs {
		run.Output()
		got, err := os.ReadFile(path)
		if err != nil || data != nil && !bytes.Equal(got, data) {
			t.Fatalf("%s differs from another site's, or cannot be read: %v", path, err)
		}
		data = got
	}
	return data
}

func TestSitesBehindAProxyBehindANATAndInTheOpenFinishAStudy(t *testing.T) {
	w := newWorld(t)
	hub, clinic := w.hub(bothWays...), w.hospital("")
	open, _ := w.open()
	sites := map[string]*peer{
		"north": hub.admit(clinic.host(), "north", "websocket"),
		"south": hub.admit(w.site(symmetric).host(), "south", "tcp"),
		"west":  hub.admit(open, "west", "tcp", "--listen", hubTCP),
	}
	example, err := os.ReadFile("../../../examples/study/study.yaml")
	if err != nil {
		t.Fatal(err)
	}
	list := hub.verb("sites").Output()
	study := write(t, "study.yaml", strings.Replace(string(example), "\nsites: 3", "\n"+list+"#", 1))
	fingerprint, _, _ := strings.Cut(list, "\n")

	runs, shift := map[string]*proctest.Process{}, float32(0)
	var middle []float32
	for name, site := range sites {
		listed := site.verb("sites", study)
		wantWords(t, listed.Output()+listed.Stderr(), fingerprint, "is listed as "+name)
		in, values := update(t, modelSize, 1, shift)
		if shift++; shift == 2 {
			middle = values
		}
		runs[in+".out"] = site.verb("average", "--secure", "--study", study, "--job", "weights", "--samples", "1", in, "-o", in+".out")
	}
	sameFile(t, runs)
	for path := range runs {
		model, err := weights.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		mean, err := weights.Values[float32](model.Tensors["w"])
		if err != nil || !slices.EqualFunc(mean, middle, func(a, b float32) bool { return max(a-b, b-a) < 1e-5 }) {
			t.Errorf("the secure round's model is not the mean: %v", err)
		}
	}

	// The folders hold credentials now, and need no invitation.
	clear(runs)
	for name, site := range sites {
		_ = site.Signal(os.Interrupt)
		site.Output()
		data, _ := filepath.Abs("../../../examples/study/" + name + ".csv")
		report := t.TempDir()
		runs[filepath.Join(report, "results.json")] = site.on.run(site.dir, "analyze", study, "--data", data, "-o", report).Process
	}
	var results struct {
		Analyses map[string]struct{ Rows, Dropped int }
	}
	if err := json.Unmarshal(sameFile(t, runs), &results); err != nil || results.Analyses["patients"].Rows != 1200 {
		t.Errorf("the results are %+v, %v; want the 1,200 rows of all three", results, err)
	}
	clinic.awaitLog("CONNECT " + hubName + ":443 zurich")
	if log := sites["north"].Stderr(); strings.Contains(log, "s3cr") {
		t.Errorf("the proxy's password is in the log:\n%s", log)
	}
}

func TestDoctorSaysWhatToAskFor(t *testing.T) {
	w := newWorld(t)
	const otherPort = "/dns4/" + hubName + "/tcp/8443/tls/ws"
	hub, clinic := w.hub(append(bothWays, "--announce", otherPort)...), w.hospital("")
	invitation, right, proxy := hub.invite("zurich"), clinic.proxy(), clinic.subnet+".1:3128"
	unproxied := []string{"to let this machine look " + hubName + " up", "the address of a web proxy"}
	cases := []struct {
		env    []string
		status int
		words  []string
		run    *proctest.Process
	}{
		{env: nil, status: 1, words: append(unproxied, "to allow outgoing TCP to "+hubIP+", port 4001", "no way to it is open")},
		{env: []string{right, "NO_PROXY=other.test,.example"}, status: 1, words: unproxied},
		// Squid keeps one verdict for each user, so a wrong password for zurich would race the right one.
		{env: []string{"HTTPS_PROXY=http://stranger:wrong@" + proxy}, status: 1, words: []string{"a user name and a password for the proxy " + proxy}},
		{env: []string{"HTTPS_PROXY=" + clinic.subnet + ".1:8080"}, status: 1, words: []string{"no proxy listens at"}},
		{env: []string{right, "NO_PROXY=other.test"}, words: []string{
			publicWeb + ": open through the proxy " + proxy, "to allow CONNECT to " + hubName + ":8443", "admits this site", "as at the hub", "can be written",
		}},
	}
	host := clinic.host()
	// The name server is out of reach, and this says so at once.
	host.sh("nft 'table ip wall { chain out { type filter hook output priority 0; th dport 53 meta l4proto { tcp, udp } drop; }; }'")
	for i, c := range cases {
		host.env = c.env
		cases[i].run = host.spawn("doctor", "--dir", t.TempDir(), "--invite", invitation)
	}
	for _, c := range cases {
		if status := c.run.Wait(); status != c.status || strings.Contains(c.run.Stdout()+c.run.Stderr(), "s3cr") {
			t.Errorf("with %q it exits with %d, want %d and no password:\n%s", c.env, status, c.status, c.run.Stdout())
		}
		wantWords(t, c.run.Stdout(), c.words...)
	}
	host.run(t.TempDir(), "--invite", invitation).Await("joined by invitation")
}

// wantARound has two sites average a model that takes many WebSocket messages.
func wantARound(t *testing.T, sites ...*peer) {
	t.Helper()
	runs := map[string]*proctest.Process{}
	for i, site := range sites {
		in, _ := update(t, 4e6, uint64(i), 0)
		runs[in+".out"] = site.verb("average", "--job", "j", "--peers", fmt.Sprint(len(sites)), "--samples", "1", in, "-o", in+".out")
	}
	sameFile(t, runs)
}

func TestAHubBehindNginx(t *testing.T) {
	w := newWorld(t)
	const byIP = "/ip4/" + hubIP + "/tcp/443/tls/ws"
	w.public.nginx()
	hub := w.hub("--listen", "/ip4/127.0.0.1/tcp/8080/ws", "--announce", publicWeb, "--announce", byIP)
	// This site's proxy does not exist, so it gets through by NO_PROXY alone.
	direct := w.site(symmetric).host()
	direct.env = []string{"https_proxy=http://127.0.0.1:9", "no_proxy=" + hubIP + "/32"}
	wantARound(t, hub.admit(w.hospital("").host(), "zurich", "websocket"), hub.admit(direct, "bern", "websocket"))

	// nginx makes a stranger look like a peer on the hub's own machine, which gains it nothing.
	stranger, _ := w.open()
	stranger.run(t.TempDir(), "--bootstrap", byIP).Await("admits no others")
}

func TestAProxyThatOpensTLS(t *testing.T) {
	w := newWorld(t)
	keys, authority := w.public.certificate(hubName), w.public.certificate("proxy")
	hub := w.hub(append(bothWays, "--tls-cert", keys+"/cert.pem", "--tls-key", keys+"/key.pem")...)
	// Squid checks the hub's certificate, and so takes none but that of --tls-cert.
	opens := fmt.Sprintf(`ssl-bump tls-cert=%[1]s/cert.pem tls-key=%[1]s/key.pem generate-host-certificates=off
		ssl_bump bump all
		tls_outgoing_options cafile=%s/cert.pem
		acl opened proto HTTPS
		http_access allow opened
		`, authority, keys)
	passes, blocks := w.hospital(opens+"http_upgrade_request_protocols websocket allow all"), w.hospital(opens)
	doctor := blocks.host().spawn("doctor", "--dir", t.TempDir(), "--invite", hub.invite("bern"))

	zurich := hub.admit(passes.host(), "zurich", "websocket")
	wantARound(t, zurich, hub.admit(w.site(symmetric).host(), "basel", "tcp"))
	_ = zurich.Signal(os.Interrupt)
	passes.awaitLog("GET https://" + hubName + "/")

	if doctor.Wait() != 1 {
		t.Error("doctor has found a way through a proxy that passes no WebSocket")
	}
	wantWords(t, doctor.Stdout(), "passes no WebSocket", "to exempt "+hubName+" from TLS inspection")
}
