package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

type testPeer struct {
	*Server
	t      *testing.T
	client *Client
}

func serve(t *testing.T, bootstrap ...*testPeer) *testPeer {
	t.Helper()
	cfg := node.Config{Dir: t.TempDir()}
	for _, p := range bootstrap {
		cfg.Bootstrap = append(cfg.Bootstrap, p.Identity().Addrs[0])
	}
	n := nettest.Start(t, cfg)
	l, err := Listen("localhost:0")
	check(t, errors.Join(err, federation.Serve(n)))
	s, err := Serve(n, l, "test")
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	c, err := Dial(t.Context(), cfg.Dir)
	check(t, err)
	t.Cleanup(c.Close)
	return &testPeer{s, t, c}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

// do makes a request as a program in another language would. It may be called
// from any goroutine.
func (p *testPeer) do(route string, body []byte, edits ...func(*http.Request)) answer {
	method, path, _ := strings.Cut(route, " ")
	req := httptest.NewRequestWithContext(p.t.Context(), method, p.endpoint.URL+path, bytes.NewReader(body))
	req.RequestURI = ""
	req.Header.Set("Authorization", "Bearer "+p.endpoint.Token)
	for _, edit := range edits {
		edit(req)
	}
	resp, err := p.client.http.Do(req)
	if err != nil {
		return answer{body: []byte(err.Error())}
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, data}
}

func (a answer) wantError(t *testing.T, status int, code, words string) {
	t.Helper()
	var got struct {
		Error struct{ Code, Message string }
	}
	if json.Unmarshal(a.body, &got) != nil || a.status != status || got.Error.Code != code || !strings.Contains(got.Error.Message, words) {
		t.Errorf("got %d %.300s, want %d %s with %q", a.status, a.body, status, code, words)
	}
}

func file(tensors map[string][]float32) []byte {
	m := weights.Model{Tensors: map[string]weights.Tensor{}}
	for name, values := range tensors {
		m.Tensors[name] = weights.Of(values)
	}
	var b bytes.Buffer
	if _, err := m.WriteTo(&b); err != nil {
		panic(err)
	}
	return b.Bytes()
}

func w(values ...float32) []byte { return file(map[string][]float32{"w": values}) }

func TestOnlyTheOwnerGetsIn(t *testing.T) {
	p := serve(t)
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	host := func(name string) func(*http.Request) { return func(r *http.Request) { r.Host = name } }
	const route = "POST /v1/jobs/j/average?samples=1&peers=1"
	for _, token := range []string{"", "Bearer", "Bearer wrong", p.endpoint.Token, "Bearer " + p.endpoint.Token + "x"} {
		p.do(route, w(1), header("Authorization", token)).wantError(t, 401, "unauthorized", "api.json")
	}
	for _, origin := range []string{"https://site.example", "null", "http://127.0.0.1:1", p.endpoint.URL + ".site.example"} {
		p.do(route, w(1), header("Origin", origin)).wantError(t, 403, "forbidden", "Origin")
	}
	for _, name := range []string{"site.example", "127.0.0.1.site.example:80", "localhost.site.example"} {
		p.do(route, w(1), host(name), header("Origin", "http://"+name)).wantError(t, 403, "forbidden", "Host")
	}
	if jobs := federation.Jobs(p.node); len(jobs) > 0 {
		t.Errorf("a refused request started %v", jobs)
	}
	for _, edit := range []func(*http.Request){header("Origin", p.endpoint.URL), host("localhost:8000"), host("[::1]")} {
		if a := p.do("GET /v1/status", nil, edit); a.status != 200 || bytes.Contains(a.body, []byte(p.endpoint.Token)) {
			t.Errorf("got %d %s", a.status, a.body)
		}
	}
	if info, err := os.Stat(filepath.Join(p.dir, "api.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("api.json: %v, %v", info, err)
	}
}

func TestListenRefusesAllButLoopback(t *testing.T) {
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0", "site.example:0", "8080"} {
		if _, err := Listen(addr); err == nil || !strings.Contains(err.Error(), "loopback only") {
			t.Errorf("Listen(%q): %v", addr, err)
		}
	}
}

func TestBadRequestsSayWhatIsWrong(t *testing.T) {
	p := serve(t)
	const average = "POST /v1/jobs/j/average?"
	for _, c := range []struct {
		route, body string
		status      int
		code, words string
	}{
		{"GET /v2/status", "", 404, "no_route", "/v1"},
		{"GET /v1/send", "", 404, "no_route", "GET"},
		{"GET /v1/jobs/absent", "", 404, "unknown_job", "absent"},
		{"GET /v1/jobs/absent/model", "", 404, "unknown_job", "absent"},
		{"POST /v1/send", "", 400, "bad_request", "JSON"},
		{"POST /v1/send", `{}`, 400, "bad_request", "command is missing"},
		{"POST /v1/send", `{"command":"say","tll":1}`, 400, "bad_request", "tll"},
		{"POST /v1/send", `{"command":"say"} {}`, 400, "bad_request", "goes on"},
		{"POST /v1/send", `{"command":"p2pnode/job"}`, 400, "bad_request", "p2pnode/"},
		{"POST /v1/send", strings.Repeat(" ", maxJSON+1), 413, "too_large", "16 MiB"},
		{"POST /v1/call", `{"command":"ping"}`, 400, "bad_request", "whom"},
		{"POST /v1/call", `{"command":"ping","all":true,"timeout":"soon"}`, 400, "bad_request", "90s"},
		{"POST /v1/sessions", `{}`, 400, "bad_request", "job is missing"},
		{"POST /v1/sessions/absent/join", "", 404, "unknown_session", "kept open"},
		{average, "", 400, "bad_request", "samples is missing"},
		{average + "samples=many", "", 400, "bad_request", "many"},
		{average + "samples=1&samples=2", "", 400, "bad_request", "once"},
		{average + "samples=1&peer=3", "", 400, "bad_request", `"peer"`},
		{average + "samples=1&metric.loss=NaN", "", 400, "bad_request", "loss"},
		{average + "samples=1&init_size=9", "short", 400, "bad_request", "init_size"},
		{average + "samples=1&peers=-1", string(w(1)), 400, "bad_request", "-1"},
		{average + "samples=1", "not a model at all", 400, "bad_model", "not a safetensors file"},
		{average + "samples=-1", string(w(1)), 422, "bad_update", "-1"},
		{average + "samples=1&timeout=50ms", string(w(1)), 504, "timeout", "1 of 2"},
	} {
		p.do(c.route, []byte(c.body)).wantError(t, c.status, c.code, c.words)
	}
}

func TestAPlainReplyIsASafetensorsFile(t *testing.T) {
	a := serve(t)
	b := serve(t, a)
	other := make(chan answer)
	go func() { other <- b.do("POST /v1/jobs/j/average?samples=30", w(3, 4)) }()
	mine := a.do("POST /v1/jobs/j/average?samples=10", w(1, 2))
	for _, got := range []answer{mine, <-other, a.do("GET /v1/jobs/j/model", nil)} {
		if !bytes.Equal(got.body, w(2.5, 3.5)) || got.header.Get("P2pnode-Round") != "1" {
			t.Fatalf("got %d %v %q", got.status, got.header, got.body)
		}
		if m, _ := weights.Read(bytes.NewReader(got.body)); m.Hash() != got.header.Get("P2pnode-Hash") {
			t.Errorf("the header's hash is not the body's")
		}
	}
}

func TestJobNamesStayOneSegmentOfThePath(t *testing.T) {
	p := serve(t)
	for _, name := range []string{"..", ".", "../status", "a/model", "a?b#c%"} {
		_, err := p.client.Job(t.Context(), name)
		if e, ok := errors.AsType[*Error](err); !ok || e.Code != "unknown_job" || !strings.Contains(e.Message, `"`+name+`"`) {
			t.Errorf("job %q: %v", name, err)
		}
	}
}

func TestDialTrustsNoStaleFile(t *testing.T) {
	other := serve(t)
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer stranger.Close()
	dir := t.TempDir()
	for _, url := range []string{other.endpoint.URL, stranger.URL} {
		check(t, endpoint{Version: 1, URL: url, Token: "old", ID: other.node.ID()}.write(dir))
		if _, err := Dial(t.Context(), dir); !errors.Is(err, ErrNotRunning) {
			t.Errorf("%s: %v", url, err)
		}
	}
	for content, words := range map[string]string{`{"version":2,"url":{}}`: "version 2", `{"vers`: "damaged"} {
		check(t, os.WriteFile(filepath.Join(dir, endpointFile), []byte(content), 0o600))
		if _, err := Dial(t.Context(), dir); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestAWatcherThatFallsBehindIsTold(t *testing.T) {
	p := serve(t)
	big := node.Event{Kind: node.UserEvent, Name: "big", Payload: make([]byte, 4<<10)}
	err := p.client.Watch(t.Context(), func() {
		// A second subscriber paces the events, so that the node drops none.
		seen := make(chan struct{})
		defer p.node.Subscribe(func(node.Event) { seen <- struct{}{} })()
		for range 4 * eventBacklog {
			p.node.Notify(big)
			<-seen
		}
	}, func(node.Event) error { return nil })
	if e, ok := errors.AsType[*Error](err); !ok || e.Code != "too_slow" {
		t.Errorf("got %v", err)
	}
}
