//go:build compat

package compat

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	routePattern = regexp.MustCompile(`"((?:GET|POST|PUT|DELETE) /[^" ]*)"`)
	wordPattern  = regexp.MustCompile(`"([a-z][a-z_]*)[",]`)
)

// inRelease returns what a pattern's group matches in a package of the release.
func inRelease(t testing.TB, pkg string, pattern *regexp.Regexp) (found []string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(release.source(t), pkg, "*.go"))
	check(t, err)
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") {
			for _, match := range pattern.FindAllSubmatch(readFile(t, file), -1) {
				found = append(found, string(match[1]))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

// apiRoutes leaves out the dashboard's own, which may change at any release.
func apiRoutes(t testing.TB) []string {
	t.Helper()
	return slices.DeleteFunc(inRelease(t, "internal/api", routePattern), func(route string) bool { return strings.Contains(route, "/dashboard/") })
}

// serves tells a refused request from one for which there is no route.
func (s server) serves(t testing.TB, route string) bool {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	method, path, _ := strings.Cut(strings.NewReplacer("{$}", "", "{job}", "none", "{id}", "none").Replace(route), " ")
	resp, err := s.request(ctx, method, path, nil)
	check(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNotFound {
		return resp.StatusCode != http.StatusMethodNotAllowed
	}
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	return bytes.Contains(body, []byte(`"unknown_job"`)) || bytes.Contains(body, []byte(`"unknown_session"`))
}

func TestNoRouteIsGone(t *testing.T) {
	t.Parallel()
	g := current.startGateway(t, "--peers", "1", "--min-devices", "1")
	for _, s := range []struct {
		server
		routes []string
		least  int
	}{
		{g.server, apiRoutes(t), 22},
		{g.issue(t, "device").server, inRelease(t, "edge", routePattern), 4},
	} {
		if s.serves(t, "GET /v1/never") {
			t.Fatal("a route that never was seems to be served")
		}
		requireKept(t, s.least, s.routes, slices.DeleteFunc(slices.Clone(s.routes), func(route string) bool { return !s.serves(t, route) }))
	}
}

// inputs finds the parameters and JSON fields that each route takes, among the
// words of the release's server. The API refuses those that it does not know, so
// a word is known if it is not answered as nonsense is.
func (v version) inputs(t testing.TB) (found []string) {
	t.Helper()
	const nonsense = "xyzzy"
	p, job := v.start(t), "probe"
	var opened struct{ Session string }
	check(t, p.lines(t, "POST", "/v1/sessions", encode(t, map[string]any{"job": job, "peers": 1})).Decode(&opened))
	p.must(t, "POST", "/v1/sessions/"+opened.Session+"/join", startingValues().file(t))

	words := inRelease(t, "internal/api", wordPattern)
	for _, route := range apiRoutes(t) {
		method, path, _ := strings.Cut(strings.NewReplacer("{job}", job, "{id}", opened.Session).Replace(route), " ")
		if method == "DELETE" || path == "/v1/events" {
			continue
		}
		if strings.HasSuffix(path, "/average") { // or else it would only be missed
			path += "?samples=1&"
		} else {
			path += "?"
		}
		for kind, ask := range map[string]func(word string) (reply, error){
			"parameter": func(word string) (reply, error) { return p.try(t.Context(), method, path+word+"=", nil) },
			"field": func(word string) (reply, error) {
				return p.try(t.Context(), method, path, encode(t, map[string]any{word: nil}))
			},
		} {
			refusal, err := ask(nonsense)
			check(t, err)
			if !bytes.Contains(refusal.body, []byte(nonsense)) {
				continue // the route takes nothing of this kind
			}
			for _, word := range words {
				r, err := ask(word)
				check(t, err)
				if string(r.body) != strings.ReplaceAll(string(refusal.body), nonsense, word) {
					found = append(found, route+": "+kind+" "+word)
				}
			}
		}
	}
	return found
}

func TestNoParameterOrRequestFieldIsGone(t *testing.T) {
	t.Parallel()
	requireKept(t, 45, release.inputs(t), current.inputs(t))
}
