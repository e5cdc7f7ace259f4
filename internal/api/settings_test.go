package api

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/strategy"
)

func sessionSettings(body string) (federation.Config, error) {
	var req sessionRequest
	cfg, err := readSettings(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), &req)
	cfg.Name = req.Job
	return cfg, err
}

func TestSettingsArriveAlikeAsFieldsAndAsParameters(t *testing.T) {
	fedavg, _ := strategy.Parse("fedavg")
	median, _ := strategy.Parse("median")
	defaults := federation.Config{Name: "j", Peers: 2, Wait: time.Hour, Strategy: fedavg, Compress: "none", Delta: 1e-5, Colluders: 1}
	noBuffers := defaults
	noBuffers.Buffers = []string{}
	for body, want := range map[string]federation.Config{
		`{"job":"j"}`: defaults,
		`{"job":"j","peers":0,"wait":null,"max_staleness":null,"buffers":null,"strategy":"","compress":""}`: defaults,
		`{"job":"j","buffers":[]}`: noBuffers,
		`{"job":"j","Peers":3,"min_peers":1,"rounds":4,"wait":"90s","timeout":"1m","strategy":"median","compress":"int8",
		"buffers":["a,b","c"],"buffer":2,"max_staleness":0}`: {
			Name: "j", Peers: 3, MinPeers: 1, Rounds: 4, Wait: 90 * time.Second, Timeout: time.Minute, Strategy: median,
			Compress: "int8", Buffers: []string{"a,b", "c"}, Buffer: 2, MaxStaleness: new(0), Delta: 1e-5, Colluders: 1,
		},
	} {
		if got, err := sessionSettings(body); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", body, got, err)
		}
		params := settingsQuery(want).Encode()
		q := parseQuery(httptest.NewRequest(http.MethodPost, "/?"+params, nil))
		if got := q.settings("j"); q.done() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", params, got, q.done())
		}
	}
	if params := settingsQuery(defaults); len(params) > 0 {
		t.Errorf("an older peer would be sent the defaults %v", params)
	}
}

func TestAStudyFileGivesTheDefaultOfPeers(t *testing.T) {
	if cfg, err := sessionSettings(`{"study":"sites: 5"}`); err != nil || cfg.Peers != 0 {
		t.Errorf("peers is %d, %v", cfg.Peers, err)
	}
	for _, peers := range []int{0, 2} {
		params := settingsQuery(federation.Config{Study: []byte("sites: 5"), Peers: peers}).Encode()
		q := parseQuery(httptest.NewRequest(http.MethodPost, "/?"+params, nil))
		if got := q.settings("j"); q.done() != nil || got.Peers != peers || string(got.Study) != "sites: 5" {
			t.Errorf("%s gave %+v, %v", params, got, q.done())
		}
	}
}

func TestABadSettingOfASessionIsNamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"peers":"3"}`:       "`peers` is",
		`{"peers":1.5}`:       "whole number",
		`{"min_peers":-1}`:    "`min-peers` is -1",
		`{"wait":10}`:         "give a string",
		`{"wait":"-1s"}`:      "above zero",
		`{"buffers":"a"}`:     "list of strings",
		`{"strategy":"best"}`: "trimmed-mean",
		`{"peer":3}`:          `"peer"`,
		`[]`:                  "not the JSON object",
	} {
		if _, err := sessionSettings(body); err == nil || asError(err).Code != "bad_request" || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", body, err, want)
		}
	}
}
