package api

import (
	"strings"
	"testing"
)

func TestASessionEvaluatesKeepsAndFinishes(t *testing.T) {
	first := serve(t)
	a, b := first.open(`{"job":"j"}`), serve(t, first).open(`{"job":"j"}`)
	for _, step := range []string{"/evaluate?samples=1", "/keep", "/finish"} {
		(<-a.post(step, nil)).wantError(t, 400, "bad_request", "/join")
	}
	both := func(stepA, stepB string, body []byte) answer {
		other := a.post(stepA, body)
		defer func() { <-other }()
		return <-b.post(stepB, body)
	}
	wantText := func(got answer, want string) {
		t.Helper()
		if !strings.Contains(string(got.body), want) {
			t.Fatalf("got %q, want %q in it", got.body, want)
		}
	}
	both("/join", "/join", w(0))
	both("/average?samples=1", "/average?samples=1", w(1))
	wantText(both("/evaluate?samples=1&metric.loss=1", "/evaluate?samples=3&metric.loss=5", nil), `{"round":1,"scores":{"loss":4}}`)
	wantText(both("/evaluate?samples=1&metric.auc=1", "/evaluate?samples=1&metric.auc=0", nil), `{"auc":0.5}`)
	wantText(<-a.post("/keep?only=true", nil), `{"round":1}`)
	both("/average?samples=1", "/average?samples=1", w(2))

	waiting := b.post("/average?samples=1", w(3))
	if got := <-a.post("/finish", nil); got.status != 204 {
		t.Fatalf("got %+v", got)
	}
	(<-waiting).wantError(t, 409, "finished", "at round 2")
	wantText(a.do("GET /v1/jobs/j", nil), `"kept":[1]`)
	wantText(b.do("GET /v1/jobs/j/history", nil), `"evaluation":{"auc":0.5,"loss":4}`)
	wantModel(t, b.do("GET /v1/jobs/j/model?round=1", nil), w(1))
	b.do("GET /v1/jobs/j/model?round=3", nil).wantError(t, 404, "not_kept", "the newest is 2")
}
