package api

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/weights"
)

func totalOf(x float64) []byte {
	var b bytes.Buffer
	_, _ = (&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float64{x})}}).WriteTo(&b)
	return b.Bytes()
}

func TestASessionSumsAndRepeatsATotalThatDidNotArrive(t *testing.T) {
	first := serve(t)
	a, b := first.open(`{"job":"j"}`), serve(t, first).open(`{"job":"j"}`)
	(<-a.post("/sum", w(1))).wantError(t, 400, "bad_request", "/join")
	joined := a.post("/join", w(0))
	wantModel(t, <-b.post("/join", w(0)), w(0))
	<-joined
	with := func(header, value string, body []byte) answer {
		return b.do("POST "+b.path+"/sum", body, func(r *http.Request) { r.Header.Set(header, value) })
	}

	reported := a.post("/sum?report=true", w(1))
	wantModel(t, with(sumHeader, "0", w(2)), totalOf(3))
	line, values, _ := bytes.Cut((<-reported).body, []byte("\n"))
	var total federation.Total
	if check(t, json.Unmarshal(line, &total)); len(total.Contributors) != 2 || !total.Included || !bytes.Equal(values, totalOf(3)) {
		t.Errorf("got %s and %q", line, values)
	}
	// Until b names a reply, its calls are for the same sum.
	with(sumHeader, "0", w(7)).wantError(t, 409, "mismatch", "other numbers")
	again := with(sumHeader, "0", w(2))
	wantModel(t, again, totalOf(3))
	next := a.post("/sum", w(10))
	second := with(sumHeader, again.header.Get(sumHeader), w(2))
	wantModel(t, second, totalOf(12))
	wantModel(t, <-next, totalOf(12))

	with(sumHeader, "last", w(1)).wantError(t, 400, "bad_request", sumHeader)
	with(holdsHeader, "7:ab", w(1)).wantError(t, 400, "bad_request", "repeat that call")
	(<-a.post("/sum", []byte(`{"w": 1}`))).wantError(t, 400, "bad_model", "the numbers")
	(<-a.post("/sum", make([]byte, maxSumBody+1))).wantError(t, 413, "too_large", "split")
	round := a.post("/average?samples=1", w(1))
	with(sumHeader, second.header.Get(sumHeader), w(1)).wantError(t, 409, "missed", "went on without")
	wantModel(t, <-b.post("/average?samples=1", w(1)), w(1))
	<-round
}
