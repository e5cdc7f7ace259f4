package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(data)
}

func TestMetricsCountTheWorkAndOutlastARestart(t *testing.T) {
	a := proctest.Start(t, "--metrics", "127.0.0.1:0")
	a.Await("/metrics")
	addr := regexp.MustCompile(`http://(\S+)/metrics`).FindStringSubmatch(a.Stderr())[1]
	b := proctest.Start(t, "--bootstrap", a.Addr())
	const job, label = `a"b`, `{job_name="a\"b"}`
	in := savedModel(t, f32s(1))
	sameResult(t, startAverage(t, a, job, in, 1), startAverage(t, b, job, in, 1))
	b.Verb("call", a.ID.String(), "ping").Output()

	value := func(series string) float64 {
		t.Helper()
		_, body := get(t, "http://"+addr+"/metrics")
		_, rest, _ := strings.Cut(body, "\np2pnode_"+series+" ")
		text, _, _ := strings.Cut(rest, "\n")
		v, err := strconv.ParseFloat(text, 64)
		if err != nil {
			t.Fatalf("no %s in:\n%s", series, body)
		}
		return v
	}
	for series, want := range map[string]float64{
		"neighbors": 1, "members": 2, "rounds_total" + label: 1, "job_round" + label: 1, `commands_executed_total{command="ping"}`: 1,
	} {
		if got := value(series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	for series, least := range map[string]float64{
		"messages_sent_total": 1, "messages_received_total": 1, "sent_bytes_total": 1000, "received_bytes_total": 1000,
		"messages_duplicate_total": 0, "messages_dropped_total": 0, "round_retries_total" + label: 0,
	} {
		if got := value(series); got < least {
			t.Errorf("%s is %v, want at least %v", series, got, least)
		}
	}
	for url, want := range map[string]int{
		"http://" + addr + "/healthz": 200, "http://" + addr + "/v1/status": 404, "http://" + addr + "/": 404,
		a.API + "/healthz": 200, a.API + "/metrics": 401,
	} {
		if got, body := get(t, url); got != want {
			t.Errorf("%s: %d %s", url, got, body)
		}
	}
	wantExit(t, proctest.Spawn(t, "--metrics", addr), 1, addr, "--metrics")
	wantExit(t, proctest.Spawn(t, "--metrics", "9464"), 2, "HOST:PORT")

	_ = a.Kill()
	a.Wait()
	proctest.Start(t, "--dir", a.Dir, "--metrics", addr).Await("/metrics")
	if got := value("job_round" + label); got != 1 {
		t.Errorf("after the restart the round is %v", got)
	}
}

func TestNoTokenReachesTheLog(t *testing.T) {
	p := proctest.Start(t, "--log-level", "debug")
	url := strings.TrimSpace(p.Verb("dashboard").Output())
	if status, body := get(t, url); status != 200 || !strings.Contains(body, "<title>p2pnode") {
		t.Errorf("%d %s", status, body)
	}
	file := decoded[struct{ Token string }](t, string(bytesOf(t, p.Dir+"/api.json")))
	_, viewToken, _ := strings.Cut(url, "#token=")
	_ = p.Signal(os.Interrupt)
	printed := p.Output() + p.Stderr()
	if strings.Contains(printed, viewToken) || strings.Contains(printed+url, file.Token) {
		t.Errorf("a token is in:\n%s\n%s", url, printed)
	}
}
