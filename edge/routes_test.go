package edge

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func TestTheModelAndTheTaskAreSentOnlyWhenTheyDiffer(t *testing.T) {
	t.Parallel()
	d := alone(t, Config{}).device("a").on(0)
	if d.ask(0) || d.ask(0.01) {
		t.Error("the task was sent again")
	}
	tag := d.do("GET", "/v1/model", nil).header.Get("ETag")
	if a := d.do("GET", "/v1/model", nil, "If-None-Match", tag); a.status != http.StatusNotModified || tag != `"`+d.task.Version+`"` {
		t.Errorf("got %d for the tag %s of version %s", a.status, tag, d.task.Version)
	}
	d.report(1, 1, 2)
	if !d.ask(25) || d.task.Round != 1 {
		t.Fatalf("a held request ended with %+v", d.task)
	}
	if a := d.do("GET", "/v1/model", nil, "If-None-Match", tag); !bytes.Equal(a.body, encode(vector(1, 2))) || a.header.Get("P2pnode-Round") != "1" {
		t.Errorf("got %d %v for an old tag", a.status, a.header)
	}
}

func TestAFullGatewaySendsDevicesAwayForAWhile(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{MinDevices: 2})
	g.locked(func() {
		for range maxHeld {
			g.held[new(device)] = make(chan struct{})
		}
	})
	a := g.device("a").do("GET", "/v1/task?wait=25", nil)
	if a.status != http.StatusNoContent || a.header.Get("Retry-After") != "5" || g.Status().Available != 1 {
		t.Errorf("got %d %v, and the gateway holds %+v", a.status, a.header, g.Status())
	}
}

// halfSent starts an upload and leaves it hanging.
func (d *sim) halfSent(body []byte) *net.TCPConn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(d.URL(), "http://"))).(*net.TCPConn)
	d.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(nettest.Timeout))
	fmt.Fprintf(conn, "PUT /v1/update?version=%s&samples=5 HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		d.task.Version, d.credential, len(body), body[:len(body)-2])
	return conn
}

func replyOn(conn net.Conn) string {
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	return string(must(io.ReadAll(reply.Body)))
}

func TestABadUploadIsToldWhyAndSpoilsNothing(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{Job: federation.Config{Rounds: 1}, MinDevices: 2, MaxSamples: 30})
	d := g.called(2)
	bad, good := d[0].on(0), d[1].on(0)
	with := func(name string, tensor weights.Tensor) []byte {
		m := vector(9, 9)
		m.Tensors[name] = tensor
		return encode(m)
	}
	whole, wordy := encode(vector(9, 9)), vector(9, 9)
	wordy.Metadata = map[string]string{"note": strings.Repeat("x", 70_000)}

	conn := bad.halfSent(whole)
	_ = conn.CloseWrite()
	if reply := replyOn(conn); !strings.Contains(reply, `"incomplete"`) || g.Status().Training != 2 {
		t.Errorf("a half-sent upload gave %s, and left %+v", reply, g.Status())
	}
	bad.put(1, encode(vector(1, float32(math.NaN())))).want(t, 422, "bad_update", `"w"`, "NaN")
	bad.put(1, encode(vector(1, float32(math.Inf(1))))).want(t, 422, "bad_update", `"w"`, "Inf")
	bad.put(1, encode(vector(1, 2, 3))).want(t, 409, "mismatch", `"w"`, "F32[3]", "F32[2]")
	bad.put(1, with("w", weights.Of([]float64{1, 2}))).want(t, 409, "mismatch", "F64[2]")
	bad.put(1, with("extra", weights.Of([]float32{1}))).want(t, 409, "mismatch", `"extra"`)
	bad.put(1, encode(wordy)).want(t, 413, "too_large")
	bad.put(1, whole[:len(whole)-1]).want(t, 400, "bad_model", "truncated")
	bad.put(1, append(whole, 0)).want(t, 400, "bad_model", "goes on")
	bad.put(1, []byte("PK\x03\x04 a zip archive")).want(t, 400, "bad_model", "pickle")
	bad.put(1, nil).want(t, 400, "bad_model", "empty")
	bad.put(-1, whole).want(t, 400, "bad_request", "samples")
	bad.do("PUT", "/v1/update?samples=1", whole).want(t, 400, "bad_request", "version")
	bad.do("GET", "/v1/task?wait=NaN", nil).want(t, 400, "bad_request", "wait")

	// The device can still put it right, and its absurd count is capped.
	if a := bad.put(math.MaxInt64, encode(vector(3, 4))); a.Samples != 30 {
		t.Errorf("got %d %s", a.status, a.body)
	}
	good.report(10, 1, 2)
	wantVector(t, g.last().Model, 2.5, 3.5)
}

func TestReportsThatRaceCountOnce(t *testing.T) {
	t.Parallel()
	g := alone(t, Config{Job: federation.Config{Rounds: 1}, MinDevices: 2})
	d := g.called(2)
	racer := d[0].on(0)

	// Both are let in before either is whole, and a third must wait.
	body := encode(vector(1, 2))
	conns := []*net.TCPConn{racer.halfSent(body), racer.halfSent(body)}
	nettest.Eventually(t, "both uploads are being read", func() bool { return len(g.intake.slots) == 2 })
	racer.put(5, body).want(t, http.StatusServiceUnavailable, "busy")
	var taken atomic.Int32
	var uploads sync.WaitGroup
	for _, conn := range conns {
		uploads.Go(func() {
			must(conn.Write(body[len(body)-2:]))
			if strings.Contains(replyOn(conn), `"repeated":false`) {
				taken.Add(1)
			}
		})
	}
	uploads.Wait()
	d[1].on(0).report(15, 3, 4)
	if wantVector(t, g.last().Model, 2.5, 3.5); taken.Load() != 1 {
		t.Errorf("%d uploads were taken", taken.Load())
	}
}

func TestFrozenTensorsMayBeSentOrLeftOut(t *testing.T) {
	t.Parallel()
	whole := func(w, base float32) *weights.Model {
		m := vector(w)
		m.Tensors["base"] = weights.Of([]float32{base})
		return m
	}
	job := federation.Config{Peers: 1, Rounds: 1, Frozen: []string{"base"}}
	g := start(t, nettest.Start(t, node.Config{}), Config{Job: job, MinDevices: 2}, whole(0, 7))
	d := g.called(2)
	d[0].on(0).report(1, 1)
	d[1].on(0).put(1, encode(whole(3, 99))).want(t, http.StatusOK, "")
	if g.last(); d[0].newest().Hash() != whole(2, 7).Hash() {
		t.Errorf("the model is %v", d[0].newest().Tensors)
	}
}

func TestACredentialIsForOneDeviceOfOneGatewayUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if _, err := OpenKeyring(dir); err == nil || !strings.Contains(err.Error(), "no gateway has run") {
		t.Errorf("opening an empty folder gave %v", err)
	}
	g := start(t, nettest.Start(t, node.Config{Dir: dir}), Config{}, vector(0))
	keyring := must(OpenKeyring(dir))
	ask := func(credential string) answer {
		return (&sim{running: g, credential: credential}).do("GET", "/v1/task", nil)
	}
	a, b := must(keyring.Issue("a.1")), must(keyring.Issue("b.1"))
	for _, wrong := range []string{"", "p2pd1.", a[:len(a)-1], strings.Replace(a, "a.1", "b.1", 1), must(must(ensureKeyring("")).Issue("a.1"))} {
		ask(wrong).want(t, http.StatusUnauthorized, "unauthorized", "device issue")
	}
	if s := g.Status(); s.Available != 0 {
		t.Errorf("before any device has called, the gateway holds %+v", s)
	}
	ask(a).want(t, http.StatusNoContent, "")
	g.device("a.1").do("GET", "/v1/status", nil).want(t, http.StatusNotFound, "unknown_route")

	for range 2 {
		if err := keyring.Revoke("a.1"); err != nil {
			t.Fatal(err)
		}
		ask(a).want(t, http.StatusUnauthorized, "unauthorized")
		ask(b).want(t, http.StatusNoContent, "")
		a = must(keyring.Issue("a.1"))
		ask(a).want(t, http.StatusNoContent, "")
	}
	for _, id := range []string{"", "a b", "a/b", "é", strings.Repeat("x", 65)} {
		if _, err := keyring.Issue(id); !errors.Is(err, node.ErrInvalid) {
			t.Errorf("issuing for %q gave %v", id, err)
		}
	}

	// Without its list of revocations, the gateway lets nobody in.
	for text, want := range map[string]string{"{": "damaged", `{"format":2}`: "upgrade"} {
		if err := os.WriteFile(filepath.Join(dir, keyringFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		ask(b).want(t, http.StatusServiceUnavailable, "failed")
		if _, err := ensureKeyring(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a keyring of %s gave %v", text, err)
		}
	}
}

func TestCredentialsOfTheFirstFormatStayValid(t *testing.T) {
	// The MAC was computed with Python's hmac module.
	own := keys{Secret: make([]byte, secretSize), Certificate: []byte("certificate"), Revoked: map[string]int{"phone-17": 2}}
	if got, want := own.credential("phone-17"), "p2pd1.phone-17.b631ae0d05692c27a99f76e4ac23521b.03d66dd08835c1ca3f128cceacd1f31ac94163096b20f445ae84285bc0832d72"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheGatewaysOwnCertificateIsTheOneInItsCredentials(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	g := start(t, nettest.Start(t, node.Config{Dir: dir}), Config{Job: federation.Config{Peers: 1}, SelfSigned: true}, vector(1))
	d, roots := g.device("a"), x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(dir, certificateFile))))
	g.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{
		RootCAs: roots, ServerName: certificateName,
		VerifyConnection: func(s tls.ConnectionState) error {
			if !strings.HasSuffix(d.credential, fmt.Sprintf(".%x", sha256.Sum256(s.PeerCertificates[0].Raw))) {
				return errors.New("the fingerprint differs")
			}
			return nil
		},
	}}
	if wantVector(t, d.on(0).newest(), 1); !strings.HasPrefix(g.URL(), "https://") {
		t.Errorf("the URL is %s", g.URL())
	}
}

func TestABadConfigNamesTheRemedy(t *testing.T) {
	job := federation.Config{Name: "fleet"}
	for want, cfg := range map[string]Config{
		"`job`":              {},
		"use `devices`":      {Job: federation.Config{Name: "fleet", Select: 2}},
		"add `self-signed`":  {Job: job, Listen: "0.0.0.0:0"},
		"needs TLS":          {Job: job, Listen: ":0"},
		"HOST:PORT":          {Job: job, Listen: "8443"},
		"not both":           {Job: job, SelfSigned: true, TLS: &tls.Config{}},
		"`devices` (-1)":     {Job: job, Devices: -1},
		"`max-samples`":      {Job: job, MaxSamples: 1 << 40},
		"`device-liveness`":  {Job: job, Liveness: time.Millisecond},
		"`gateway-versions`": {Job: job, Versions: 65},
	} {
		// With no node, a Config that got through could not go on to listen.
		if _, err := Listen(nil, cfg); !errors.Is(err, node.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
