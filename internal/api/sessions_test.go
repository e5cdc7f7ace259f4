package api

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

type testSession struct {
	*testPeer
	path     string
	lifeline io.Closer
}

func (p *testPeer) open(settings string) testSession {
	p.t.Helper()
	body, err := p.client.request(p.t.Context(), http.MethodPost, "/v1/sessions", strings.NewReader(settings), int64(len(settings)))
	check(p.t, err)
	var first struct{ Session string }
	check(p.t, json.NewDecoder(body).Decode(&first))
	return testSession{p, "/v1/sessions/" + first.Session, body}
}

func (s testSession) post(step string, body []byte) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- s.do("POST "+s.path+step, body) }()
	return done
}

func wantModel(t *testing.T, got answer, want []byte) {
	t.Helper()
	if got.status != 200 || !bytes.Equal(got.body, want) {
		t.Errorf("got %d %q, want %q", got.status, got.body, want)
	}
}

func (p *testPeer) trains(job string) bool {
	status, _ := p.job(job)
	return status.Trainer
}

func TestFrozenTensorsComeDownOnlyAtTheStart(t *testing.T) {
	first := serve(t)
	a := first.open(`{"job":"j","frozen":["base"],"init":true}`)
	b := serve(t, first).open(`{"job":"j","frozen":["base"]}`)
	(<-a.post("/average?samples=1", w(1))).wantError(t, 400, "bad_request", "/join")

	start := file(map[string][]float32{"base": {7, 7}, "w": {0}})
	joins := []<-chan answer{a.post("/join", start), b.post("/join", file(map[string][]float32{"base": {1, 1}, "w": {1}}))}
	for _, join := range joins {
		wantModel(t, <-join, start)
	}
	(<-a.post("/join", start)).wantError(t, 400, "bad_request", "already")

	plain := a.post("/average?samples=1&metric.loss=1", w(1))
	line, model, _ := bytes.Cut((<-b.post("/average?samples=3&metric.loss=5&report=true", w(5))).body, []byte("\n"))
	wantModel(t, <-plain, w(4))
	var report Report
	check(t, json.Unmarshal(line, &report))
	if !bytes.Equal(model, w(4)) || !report.Included || report.Size != 2 || report.Manifest.Metrics["loss"] != 4 {
		t.Errorf("got %s and %q", line, model)
	}
	wantModel(t, a.do("GET /v1/jobs/j/model", nil), file(map[string][]float32{"base": {7, 7}, "w": {4}}))
}

func TestASessionEndsWithItsConnection(t *testing.T) {
	p := serve(t)
	s := p.open(`{"job":"j"}`)
	waiting := s.post("/join", w(1))
	nettest.Eventually(t, "the peer trains the job", func() bool { return p.trains("j") })
	p.do("POST /v1/sessions", []byte(`{"job":"j"}`)).wantError(t, 409, "busy", "already trains")

	check(t, s.lifeline.Close())
	(<-waiting).wantError(t, 404, "unknown_session", "kept open")
	nettest.Eventually(t, "the peer has left the job", func() bool { return !p.trains("j") })
}

func TestAStalledUploadDoesNotKeepThePeerInTheJob(t *testing.T) {
	p := serve(t)
	s := p.open(`{"job":"j","peers":1}`)
	wantModel(t, <-s.post("/join", w(1)), w(1))
	stalled, never := io.Pipe()
	defer never.Close()
	go s.do("POST "+s.path+"/average?samples=1", nil, func(r *http.Request) { r.Body, r.ContentLength = stalled, 1000 })
	ses, err := p.sessions.get(strings.TrimPrefix(s.path, "/v1/sessions/"))
	check(t, err)
	nettest.Eventually(t, "the upload has begun", func() bool { return len(ses.turn) == 1 })

	check(t, s.lifeline.Close())
	nettest.Eventually(t, "the peer has left the job", func() bool { return !p.trains("j") })
}

func TestAClosedSessionCanBeFollowedAtOnce(t *testing.T) {
	p := serve(t)
	for _, round := range []float32{0, 1, 2} {
		s := p.open(`{"job":"j","peers":1}`)
		wantModel(t, <-s.post("/join", w(0)), w(round))
		wantModel(t, <-s.post("/average?samples=1", w(round+1)), w(round+1))
		if a := p.do("DELETE "+s.path, nil); a.status != 204 || p.trains("j") {
			t.Fatalf("got %d %s", a.status, a.body)
		}
	}
}
