package api

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"

	"github.com/p2pnode/p2pnode/internal/receipt"
)

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func (a answer) wantRound(t *testing.T, round int) answer {
	t.Helper()
	if a.status != 200 || a.header.Get("P2pnode-Round") != strconv.Itoa(round) || a.header.Get("P2pnode-Included") != "true" {
		t.Fatalf("got %d %v %.200q, want round %d", a.status, a.header, a.body, round)
	}
	return a
}

func TestAClientThatSaysNothingIsConfirmedByAWholeReply(t *testing.T) {
	p := serve(t)
	for round := 1; round <= 20; round++ {
		p.do("POST /v1/jobs/small/average?samples=1&peers=1", w(1)).wantRound(t, round)
	}

	// The model is larger than the sockets' buffers.
	const route = "/v1/jobs/large/average?samples=1&peers=1"
	large := file(map[string][]float32{"w": make([]float32, 8<<20)})
	body, err := p.client.request(t.Context(), http.MethodPost, route, bytes.NewReader(large), int64(len(large)))
	check(t, err)
	_, err = io.CopyN(io.Discard, body, 1e6)
	check(t, err)
	check(t, body.Close())
	p.do("POST "+route, large).wantRound(t, 1)
	p.do("POST "+route, large).wantRound(t, 2)
}

func TestAClientThatAsksForAReceiptConfirmsForItself(t *testing.T) {
	p := serve(t)
	const route = "POST /v1/jobs/j/average?samples=1&peers=1"
	p.do(route, w(1), header(receiptHeader, "yes")).wantError(t, 400, "bad_request", `send "ask"`)
	ask := func(round int) string {
		return "POST /v1/receipts/" + p.do(route, w(1), header(receiptHeader, "ask")).wantRound(t, round).header.Get(receiptHeader)
	}
	replaced, newest := ask(1), ask(1)
	p.do(replaced, nil).wantError(t, 404, "unknown_receipt", "next average")
	for range 2 {
		if a := p.do(newest, nil); a.status != 200 {
			t.Fatalf("got %d %s", a.status, a.body)
		}
	}
	ask(2)
}

func TestASessionConfirmsByNamingTheModelThatItHolds(t *testing.T) {
	s := serve(t).open(`{"job":"j","peers":1}`)
	average := "POST " + s.path + "/average?samples=1"
	holding := func(a answer) func(*http.Request) {
		return header(holdsHeader, a.header.Get("P2pnode-Round")+":"+a.header.Get("P2pnode-Hash"))
	}
	start := <-s.post("/join", w(1))
	s.do(average, w(1), header(holdsHeader, "one")).wantError(t, 400, "bad_request", "ROUND:HASH")
	s.do(average, w(1), holding(start)).wantRound(t, 1)
	first := s.do(average, w(1), holding(start)).wantRound(t, 1)
	s.do(average, w(1), holding(first)).wantRound(t, 2)
}

func TestOnlyTheNewestReceiptsAreKept(t *testing.T) {
	var all receipts
	ids := make([]string, maxReceipts+1)
	for i := range ids {
		ids[i] = all.keep(fmt.Sprint(i), &receipt.Receipt{})
	}
	if all.find(ids[0]) != nil || all.find(ids[1]) == nil || len(all.kept) != maxReceipts {
		t.Errorf("%d receipts are kept, or not the newest", len(all.kept))
	}
}
