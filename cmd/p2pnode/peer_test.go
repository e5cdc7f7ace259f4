package main

import (
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestTwoBarePeersAndTheLineToPaste(t *testing.T) {
	wantExit(t, proctest.Spawn(t, "status"), exitFailed, "no peer is running")
	first := proctest.Spawn(t)
	first.Await("p2pnode --bootstrap /ip4/127.0.0.1/tcp/")
	self := decoded[api.Status](t, proctest.Run(t, "status", "--json"))

	second := proctest.Spawn(t, strings.Fields(first.Stdout())[1:]...)
	second.Await("p2pnode --bootstrap")
	wantExit(t, proctest.Spawn(t, "status"), exitUsage, "2 peers are running", "peer-1", "peer-2")
	proctest.Eventually(t, "they meet", func() bool {
		status := decoded[map[string]any](t, proctest.Run(t, "status", "--json", "--dir", self.Dir))
		return len(status["neighbors"].([]any)) == 1 && len(status["members"].([]any)) == 2
	})

	// A killed peer leaves its files, and must not count as running.
	_ = first.Kill()
	first.Wait()
	if got := decoded[api.Status](t, proctest.Run(t, "status", "--json")); got.ID == self.ID {
		t.Errorf("status still shows the killed peer")
	}
	again := proctest.Spawn(t)
	again.Await("p2pnode --bootstrap")
	if again.Stdout() != first.Stdout() {
		t.Errorf("after a restart the line is %q, and was %q", again.Stdout(), first.Stdout())
	}
}

func TestAVerbFindsTheOnlyPeerWhereverItsFolderIs(t *testing.T) {
	p := proctest.Start(t)
	p.Await("p2pnode --bootstrap")
	wantWords(t, proctest.Run(t, "status"), p.ID.String(), p.Addr(), "1 member, 0 neighbors")
}

func TestAPortOrAFolderServesOnePeer(t *testing.T) {
	p := proctest.Start(t)
	listen, _, _ := strings.Cut(p.Addr(), "/p2p/")
	wantExit(t, proctest.Spawn(t, "--listen", listen), exitFailed, filepath.Base(listen), "in use")
	wantExit(t, proctest.Spawn(t, "--dir", p.Dir), exitFailed, p.Dir, "in use")
	u, _ := url.Parse(p.API)
	wantExit(t, proctest.Spawn(t, "--api", u.Host), exitFailed, u.Port(), "in use")
	if p.Status().ID != p.ID {
		t.Error("another peer answers")
	}
}

func TestASignalStopsThePeerCleanly(t *testing.T) {
	stays := proctest.Start(t)
	watch := stays.Verb("watch", "--json")
	watch.Await("watching")
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		p := proctest.Start(t, "--bootstrap", stays.Addr())
		proctest.Eventually(t, "they meet", func() bool { return slices.Contains(stays.Status().Members, p.ID) })
		_ = p.Signal(sig)
		p.Output()
		watch.Await(`"member_left","peer":"` + p.ID.String())
		if _, err := os.Stat(filepath.Join(p.Dir, "api.json")); err == nil {
			t.Error("the token outlived the peer")
		}
	}
	_ = stays.Signal(os.Interrupt)
	wantExit(t, watch, 0, "the peer has stopped")
}

func TestASecondSignalForcesTheStop(t *testing.T) {
	p := proctest.Start(t)
	// An upload that stalls keeps a clean stop waiting.
	token := decoded[map[string]any](t, string(bytesOf(t, filepath.Join(p.Dir, "api.json"))))["token"].(string)
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.API, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "POST /v1/send HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+token+"\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n")
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	_ = p.Signal(os.Interrupt)
	p.Await("stopping")
	_ = p.Signal(os.Interrupt)
	wantExit(t, p.Process, exitFailed)
}

func TestVariablesStandInForFlags(t *testing.T) {
	a, b := proctest.Start(t, "--static"), proctest.Start(t, "--static")
	dir := t.TempDir()
	cmd := proctest.Command(t, "--role", "typed")
	cmd.Env = append(cmd.Env, "P2PNODE_DIR="+dir, "P2PNODE_ROLE=variable", "P2PNODE_STATIC=true",
		"P2PNODE_LOG_FORMAT=json", "P2PNODE_BOOTSTRAP="+a.Addr()+", "+b.Addr())
	p := proctest.Launch(t, cmd)
	p.Await("p2pnode --bootstrap")
	proctest.Eventually(t, "it has both neighbors and the typed role", func() bool {
		status := decoded[api.Status](t, proctest.Run(t, "status", "--json", "--dir", dir))
		return len(status.Neighbors) == 2 && status.Role == "typed"
	})
	_ = p.Signal(os.Interrupt)
	p.Output()
	for line := range strings.Lines(p.Stderr()) {
		if entry := decoded[map[string]any](t, line); entry["level"] == nil || entry["time"] == nil {
			t.Errorf("log line %q", line)
		}
	}

	cmd = proctest.Command(t)
	cmd.Env = append(cmd.Env, "P2PNODE_STATIC=perhaps")
	wantExit(t, proctest.Launch(t, cmd), exitUsage, "P2PNODE_STATIC")
}

func TestWrongUsageExitsWithTwoAndSaysWhat(t *testing.T) {
	for args, words := range map[string]string{
		"statos":                      "status",
		"--no-such-flag":              "--no-such-flag",
		"--log-format xml":            "text or json",
		"--log-level loud":            "debug, info",
		"--api 0.0.0.0:0":             "loopback",
		"--bootstrap nonsense":        "nonsense",
		"status extra":                `"extra"`,
		"connect":                     "ADDR is missing",
		"call somebody":               "COMMAND is missing",
		"jobs forget":                 "NAME is missing",
		"history --job=":              "--job is missing",
		"average --job j in -o out":   "--samples is missing",
		"average --job j --samples 1": "IN is missing",
		"average --wait soon in":      "--wait",
		"model --job j":               "--output is missing",
		"average --job j --samples 1 in -o out --peers 0":     "--peers is 0",
		"average --job j --samples 1 in -o out --metric loss": "loss=0.31",
	} {
		p := proctest.Spawn(t, strings.Fields(args)...)
		wantExit(t, p, exitUsage, words, "--help")
		if p.Stdout() != "" {
			t.Errorf("p2pnode %s printed a result: %q", args, p.Stdout())
		}
	}
}

func TestKeygenMakesAKeyThatPeersJoinWith(t *testing.T) {
	key := filepath.Join(t.TempDir(), "study.key")
	proctest.Run(t, "keygen", key)
	secret := string(bytesOf(t, key))
	wantExit(t, proctest.Spawn(t, "keygen", key), exitFailed, key)
	if string(bytesOf(t, key)) != secret {
		t.Fatal("the key was overwritten")
	}
	hub := proctest.Start(t, "--network-key", key)
	hub.Await("--network-key")
	site := proctest.Start(t, strings.Fields(hub.Stdout())[1:]...)
	proctest.Eventually(t, "the site is in", func() bool { return len(site.Status().Neighbors) == 1 })
}

func TestAnOutsiderIsToldWhyAndNoSecretIsLogged(t *testing.T) {
	key, wrong := filepath.Join(t.TempDir(), "study.key"), filepath.Join(t.TempDir(), "other.key")
	proctest.Run(t, "keygen", key)
	proctest.Run(t, "keygen", wrong)
	wantExit(t, proctest.Spawn(t, "--listen", "/ip4/0.0.0.0/tcp/0"), exitUsage, "p2pnode keygen FILE", "--network-key FILE")
	hub := proctest.Start(t, "--network-key", key, "--log-level", "debug")
	proctest.Start(t, "--bootstrap", hub.Addr()).Await("only one of the two peers has a network key")
	outsider := proctest.Start(t, "--bootstrap", hub.Addr(), "--network-key", wrong, "--log-level", "debug")
	outsider.Await("different network keys")
	site := proctest.Start(t, "--bootstrap", hub.Addr(), "--network-key", key, "--log-level", "debug")
	proctest.Eventually(t, "only the site is in", func() bool { return len(site.Status().Members) == 2 })
	wantWords(t, site.Verb("status").Output(), "dialed at /ip4/127.0.0.1/tcp/")
	site.Verb("call", hub.ID.String(), "ping").Output()

	_, digits, _ := strings.Cut(strings.TrimSpace(string(bytesOf(t, key))), ":")
	for _, p := range []*proctest.Peer{hub, outsider, site} {
		secrets := []string{digits}
		for _, file := range []string{"api.json", "identity.json"} {
			for name, value := range decoded[map[string]any](t, string(bytesOf(t, filepath.Join(p.Dir, file)))) {
				if name == "key" || strings.Contains(name, "token") {
					secrets = append(secrets, value.(string))
				}
			}
		}
		if all := p.Stdout() + p.Stderr(); len(secrets) < 3 || slices.ContainsFunc(secrets, func(s string) bool { return strings.Contains(all, s) }) {
			t.Errorf("one of %d secrets is in:\n%s", len(secrets), all)
		}
	}
}

func TestACopiedFolderDoesNotRunBesideItsOriginal(t *testing.T) {
	hub := proctest.Start(t)
	first, copied := proctest.Start(t, "--bootstrap", hub.Addr()), filepath.Join(t.TempDir(), "copy")
	first.Await("neighbor up")
	if err := errors.Join(os.Mkdir(copied, 0o700), os.WriteFile(filepath.Join(copied, "identity.json"), bytesOf(t, filepath.Join(first.Dir, "identity.json")), 0o600)); err != nil {
		t.Fatal(err)
	}
	wantExit(t, proctest.Spawn(t, "--dir", copied, "--bootstrap", hub.Addr()), exitFailed, "another running peer has this peer's identity", "--dir")
	first.Await("another peer has used this peer's identity")
	proctest.Eventually(t, "the first is back", func() bool { return len(first.Status().Members) == 2 })
}

func TestVersion(t *testing.T) {
	got := decoded[map[string]string](t, proctest.Run(t, "version", "--json"))
	if got["version"] == "" || got["version"] != proctest.Start(t).Version {
		t.Errorf("version is %v", got)
	}
}
