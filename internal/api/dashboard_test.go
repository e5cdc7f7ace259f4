package api

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func bearing(token string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }
}

// viewer has the token as a browser gets it.
func (p *testPeer) viewer() func(*http.Request) {
	link, err := DashboardURL(p.dir)
	check(p.t, err)
	_, token, _ := strings.Cut(link, "#token=")
	return bearing(token)
}

func TestTheDashboardsTokenOpensOnlyItsOwnRoutes(t *testing.T) {
	p := serve(t)
	for _, route := range []string{"POST /v1/send", "DELETE /v1/jobs/j", "POST /v1/jobs/j/average", "GET /v1/events", "GET /metrics"} {
		p.do(route, nil, p.viewer()).wantError(t, 401, "unauthorized", "token")
	}
	for _, route := range []string{"GET /dashboard/state", "GET /dashboard/rounds?job=j", "POST /dashboard/download?job=j"} {
		p.do(route, nil, bearing("")).wantError(t, 401, "unauthorized", "token")
	}
	if a := p.do("GET /dashboard/state", nil, p.viewer()); a.status != 200 || bytes.Contains(a.body, []byte(p.endpoint.Token)) {
		t.Errorf("got %d %s", a.status, a.body)
	}
	p.do("GET /", nil, func(r *http.Request) { r.Host = "site.example" }).wantError(t, 403, "forbidden", "Host")
}

func TestThePageComesWithItsPolicyAndNoSecret(t *testing.T) {
	p := serve(t)
	for path, kind := range map[string]string{"/": "text/html", "/dashboard/web/main.js": "text/javascript"} {
		a := p.do("GET "+path, nil, bearing(""))
		policy := a.header.Get("Content-Security-Policy")
		if a.status != 200 || !strings.HasPrefix(a.header.Get("Content-Type"), kind) || bytes.Contains(a.body, []byte(p.viewToken)) ||
			!strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %d %v", path, a.status, a.header)
		}
	}
	for _, name := range []string{"absent.js", "uplot", "%2E%2E%2Fdashboard.go"} {
		p.do("GET /dashboard/web/"+name, nil).wantError(t, 404, "no_route", "GET")
	}
}

func TestADownloadLinkWorksOnce(t *testing.T) {
	p := serve(t)
	const job = `../"a b"`
	if a := p.do("POST "+jobPath(job)+"/average?samples=1&peers=1", w(7)); a.status != 200 {
		t.Fatalf("got %d %s", a.status, a.body)
	}
	var links [maxTickets + 1]struct{ URL string }
	for i := range links {
		check(t, json.Unmarshal(p.do("POST /dashboard/download?job="+url.QueryEscape(job), nil, p.viewer()).body, &links[i]))
	}
	a := p.do("GET "+links[1].URL, nil, bearing(""))
	if !bytes.Equal(a.body, w(7)) || a.header.Get("Content-Disposition") != "attachment; filename=a-b-round-1.safetensors" {
		t.Errorf("got %d %v %q", a.status, a.header, a.body)
	}
	for _, spent := range links[:2] { // the first made room for the last
		p.do("GET "+spent.URL, nil).wantError(t, 401, "unauthorized", "button")
	}
}
