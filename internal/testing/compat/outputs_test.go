//go:build compat

package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// fields collects the path and type of each JSON value that a tour has seen.
type fields struct {
	t   testing.TB
	all []string
}

var peerID = regexp.MustCompile(`^12D3Koo\w+$`)

// add takes any number of JSON values.
func (f *fields) add(where string, text []byte) {
	f.t.Helper()
	for dec := json.NewDecoder(bytes.NewReader(text)); ; {
		var v any
		if err := dec.Decode(&v); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			f.t.Fatalf("%s: %v in %q", where, err, text)
		}
		f.walk(where+": ", v)
	}
}

func (f *fields) walk(path string, v any) {
	switch v := v.(type) {
	case map[string]any:
		for key, value := range v {
			// Which of the peer's own commands have run yet is a matter of timing.
			if !strings.HasPrefix(key, "p2pnode/") {
				f.walk(path+"."+peerID.ReplaceAllString(key, "ID"), value)
			}
		}
	case []any:
		for _, value := range v {
			f.walk(path+"[]", value)
		}
	case nil:
	default:
		f.all = append(f.all, fmt.Sprintf("%s, a %T", path, v))
	}
	if path, ok := strings.CutSuffix(path, "[]"); !ok {
		f.all = append(f.all, path)
	}
}

// addReply takes a reply's status, its own headers, and the JSON that it starts with.
func (f *fields) addReply(where string, r reply) {
	f.t.Helper()
	f.all = append(f.all, fmt.Sprint(where, ": status ", r.status))
	for name := range r.header {
		if strings.HasPrefix(name, "P2pnode-") || name == "Etag" {
			f.all = append(f.all, where+": header "+name)
		}
	}
	if line, _, _ := bytes.Cut(r.body, []byte("\n")); json.Valid(line) {
		f.add(where, line)
	}
}

// tourVerbs runs each verb that talks to a peer, and checks what it did.
func tourVerbs(t testing.TB, verbs, peers version) []string {
	f := &fields{t: t}
	a, b := peers.start(t, "--static"), peers.start(t, "--static", "--role", "site")
	spawn := func(p *peer, verb string, args ...string) *proctest.Process {
		return verbs.spawn(t, append(append(strings.Fields(verb), "--json", "--dir", p.Dir), args...)...)
	}
	run := func(verb, want string, args ...string) {
		t.Helper()
		out := spawn(a, verb, args...).Output()
		if !strings.Contains(out, want) {
			t.Errorf("%s printed no %q:\n%s", verb, want, out)
		}
		f.add(verb, []byte(out))
	}
	watch := spawn(a, "watch")
	watch.Await("watching")
	run("connect", b.id, b.Addr())
	proctest.Eventually(t, "the peers are members", func() bool { return len(a.Status().Members) == 2 && len(b.Status().Members) == 2 })
	run("send", "1", "say", "hello")
	b.Await("hello")
	run("call", b.id, b.id, "ping")
	run("call", b.id, "--role", "site", "ping")
	spawn(b, "call", a.id, "ping").Output()

	start := startingValues()
	updates := []update{{trained: start.train(1), base: start, samples: 10}, {trained: start.train(2), base: start, samples: 30}}
	out, other := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "other")
	flags := []string{"--job", "study", "--init", start.save(t), "--buffer", "2", "--metric", "loss=0.5", "--samples"}
	second := spawn(b, "average", append(flags, "30", updates[1].trained.save(t), "-o", other)...)
	run("average", "included", append(flags, "10", updates[0].trained.save(t), "-o", out)...)
	second.Output()
	model, err := weights.ReadFile(out)
	check(t, err)
	newReference(mode{}).next(start, updates).requireClose(t, model, 0)

	run("model", model.Hash(), "--job", "study", "-o", other)
	if !bytes.Equal(readFile(t, other), readFile(t, out)) {
		t.Error("model wrote another file than average")
	}
	run("history", model.Hash(), "--job", "study")
	run("jobs", model.Hash())
	run("status", model.Hash())
	run("peers", b.id)
	run("dashboard", a.URL)
	run("jobs forget", b.id, "study")
	run("disconnect", b.id, b.id)
	for _, kind := range []string{"neighbor_up", "member_joined", "round_started", "round_committed", "neighbor_down"} {
		watch.Await(kind)
	}
	check(t, watch.Kill())
	watch.Wait()
	f.add("watch", []byte(watch.Stdout()))
	return f.all
}

func TestVerbsOfEitherVersionWorkOnPeersOfTheOther(t *testing.T) {
	t.Parallel()
	old := tourVerbs(t, release, release)
	for _, pair := range [][2]version{{release, current}, {current, current}, {current, release}} {
		t.Run(fmt.Sprintf("%s verbs, %s peers", pair[0], pair[1]), func(t *testing.T) {
			requireKept(t, 250, old, tourVerbs(t, pair[0], pair[1]))
		})
	}
}

// tourAPI covers the replies that no verb prints.
func (v version) tourAPI(t testing.TB) []string {
	f := &fields{t: t}
	g := v.startGateway(t, "--peers", "1", "--min-devices", "1", "--json", "--stay", "--rounds", "1")
	f.add("api.json", readFile(t, g.Dir, "api.json"))
	visit := func(s server, name, method, path string, body []byte) reply {
		r, err := s.try(t.Context(), method, path, body)
		check(t, err)
		f.addReply(name, r)
		return r
	}
	file := startingValues().file(t)
	var opened struct{ Session string }
	check(t, g.lines(t, "POST", "/v1/sessions", []byte(`{"job": "study", "peers": 1}`)).Decode(&opened))
	for _, route := range []string{
		"POST /v1/sessions/ID/join?report=true", "POST /v1/sessions/ID/turn", "POST /v1/sessions/ID/average?report=true&samples=1&metric.loss=1",
		"POST /v1/jobs/single/average?report=true&samples=1&peers=1", "GET /v1/jobs/study/model?report=true", "GET /v1/jobs/study",
		"GET /v1/peer", "GET /healthz", "GET /v1/jobs/none", "DELETE /v1/sessions/ID",
	} {
		method, path, _ := strings.Cut(strings.Replace(route, "ID", opened.Session, 1), " ")
		body := file
		if method != "POST" || strings.HasSuffix(path, "/turn") {
			body = nil
		}
		visit(g.server, route, method, path, body)
	}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (p2pnode_.*)`).FindAllSubmatch(g.must(t, "GET", "/metrics", nil).body, -1) {
		f.all = append(f.all, "metric "+string(match[1]))
	}

	d := g.issue(t, "meter")
	task, err := d.task(t.Context())
	check(t, err)
	f.addReply("a device's task", task)
	query := "?version=" + url.QueryEscape(decode[struct{ Version string }](t, task.body).Version)
	visit(d.server, "a device's model", "GET", "/v1/model"+query, nil)
	visit(d.server, "a device's bad request", "PUT", "/v1/update"+query+"&samples=many", nil)
	visit(d.server, "a device's update", "PUT", "/v1/update"+query+"&samples=1", file)
	visit(d.server, "a device's goodbye", "DELETE", "/v1/task", nil)
	g.Await("until stopped")
	proctest.Eventually(t, "the gateway prints its last round", func() bool { return strings.Contains(g.Stdout(), "contributors") })
	f.add("a gateway", []byte(g.Stdout()))
	f.add("device issue", []byte(v.run(t, "device", "issue", "--json", "--dir", g.Dir, "meter")))
	f.add("device revoke", []byte(v.run(t, "device", "revoke", "--json", "--dir", g.Dir, "meter")))
	return f.all
}

// tourPrograms covers what is printed with no running peer. Its model is applied
// by the other version too.
func (v version) tourPrograms(t testing.TB) []string {
	f := &fields{t: t}
	data, model := filepath.Join(release.source(t), "examples", "tables", "north.csv"), filepath.Join(t.TempDir(), "model")
	for _, args := range [][]string{
		{"version"},
		{"--dry-run", "--data", data, "--label", "state"},
		{"--dir", t.TempDir(), "--peers", "1", "--rounds", "2", "--data", data, "--label", "state", "-o", model, "--log-format", "json"},
		{"predict", model, data},
		{"testnet", "--peers", "2", "--rounds", "2"},
	} {
		p := v.spawn(t, append(args, "--json")...)
		f.add(args[0], []byte(p.Output()))
		for line := range strings.Lines(p.Stderr()) {
			if strings.Contains(line, `"round done"`) {
				f.add("the log of a round", []byte(line))
			}
		}
	}
	if old, now := release.run(t, "predict", model, data), current.run(t, "predict", model, data); old != now {
		t.Errorf("with a %s model, the release predicts\n%s\nand the working tree\n%s", v, old, now)
	}
	p := v.start(t, "--json")
	p.Await("\"addrs\"")
	f.add("a peer", []byte(p.Stdout()))
	return f.all
}

func TestNoReplyFieldIsGone(t *testing.T) {
	t.Parallel()
	requireKept(t, 200, release.tourAPI(t), current.tourAPI(t))
}

func TestNoPrintedFieldIsGone(t *testing.T) {
	t.Parallel()
	requireKept(t, 100, release.tourPrograms(t), current.tourPrograms(t))
}
