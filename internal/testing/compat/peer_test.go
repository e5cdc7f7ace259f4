//go:build compat

package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

const patience = 2 * time.Minute

// server is a peer's API or a gateway. The tests speak plain HTTP to it, since
// the working tree's client would follow any change of its server.
type server struct {
	URL, Token string
	client     *http.Client
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

func (s server) request(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+s.Token)
	return s.client.Do(req)
}

// try returns the reply, whatever its status.
func (s server) try(ctx context.Context, method, path string, body []byte) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	resp, err := s.request(ctx, method, path, body)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, data}, err
}

// call takes a refusal for an error.
func (s server) call(ctx context.Context, method, path string, body []byte) (reply, error) {
	r, err := s.try(ctx, method, path, body)
	if err == nil && r.status >= 300 {
		err = fmt.Errorf("%s %s: %d %s", method, path, r.status, r.body)
	}
	return r, err
}

func (s server) must(t testing.TB, method, path string, body []byte) reply {
	t.Helper()
	r, err := s.call(t.Context(), method, path, body)
	check(t, err)
	return r
}

// lines opens a reply that stays open until the test ends.
func (s server) lines(t testing.TB, method, path string, body []byte) *json.Decoder {
	t.Helper()
	resp, err := s.request(t.Context(), method, path, body)
	check(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(resp.Body)
		t.Fatalf("%s %s: %s %s", method, path, resp.Status, text)
	}
	return json.NewDecoder(resp.Body)
}

func decode[T any](t testing.TB, data []byte) (v T) {
	t.Helper()
	if err := json.Unmarshal(data, &v); err != nil {
		t.Fatalf("%v in %q", err, data)
	}
	return v
}

func encode(t testing.TB, v any) []byte {
	t.Helper()
	data, err := json.Marshal(v)
	check(t, err)
	return data
}

func readFile(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return data
}

type peer struct {
	*proctest.Peer
	server
	version version
	id      string
}

func (v version) start(t testing.TB, args ...string) *peer {
	t.Helper()
	p := proctest.StartProgram(t, v.program(t), args...)
	s := decode[server](t, readFile(t, p.Dir, "api.json"))
	s.client = &http.Client{Transport: &http.Transport{}}
	t.Cleanup(s.client.CloseIdleConnections)
	return &peer{p, s, v, p.ID.String()}
}

type manifest struct {
	Round        int
	Hash         string
	Contributors []struct {
		ID      string
		Samples int
	}
	Metrics map[string]float64
}

type jobState struct {
	Round    int
	Hash     string
	Trainer  bool
	Trainers []string
}

// job returns the zero state for a job that the peer has not heard of.
func (p *peer) job(t testing.TB, name string) jobState {
	t.Helper()
	r, err := p.try(t.Context(), "GET", "/v1/jobs/"+name, nil)
	check(t, err)
	return decode[jobState](t, r.body)
}

// history is empty for a job that the peer does not store.
func (p *peer) history(t testing.TB, job string) []manifest {
	t.Helper()
	r, err := p.try(t.Context(), "GET", "/v1/jobs/"+job+"/history", nil)
	check(t, err)
	if r.status == http.StatusNotFound {
		return nil
	}
	return decode[[]manifest](t, r.body)
}

// proposers notes which peers' plans a peer has followed.
type proposers struct {
	seen sync.Map // of [2]string{job, peer ID}
}

func (p *peer) watchProposers(t testing.TB) *proposers {
	t.Helper()
	all, events := &proposers{}, p.lines(t, "GET", "/v1/events", nil)
	go func() {
		for {
			var e struct{ Kind, Name, Peer string }
			if events.Decode(&e) != nil {
				return
			}
			if e.Kind == "round_started" {
				all.seen.Store([2]string{e.Name, e.Peer}, true)
			}
		}
	}()
	return all
}

// bothVersions reports whether a peer of each version has proposed in the job.
func (all *proposers) bothVersions(job string, among []*peer) bool {
	versions := map[version]bool{}
	for _, p := range among {
		if _, ok := all.seen.Load([2]string{job, p.id}); ok {
			versions[p.version] = true
		}
	}
	return len(versions) == 2
}
