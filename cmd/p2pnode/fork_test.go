package main

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

type outcomeJSON struct {
	Round                   int
	Included, Stale, Forked bool
}

// loseRounds cuts off one of five trainers, which alone has --min-peers 1. It runs 4
// rounds of 1 sample, and the rest 3 of 4,000. It returns that peer, once it is back
// and holds the model of the rest, which is 7.
func loseRounds(t *testing.T) (loner *proctest.Peer, rest []*proctest.Peer) {
	t.Helper()
	peers := startStatic(t, 5, asStar)
	loner, rest = peers[4], peers[:4]
	ours, theirs := savedModel(t, f32s(-1)), savedModel(t, f32s(7))
	averageAll := func(peers []*proctest.Peer, more ...averaging) manifestJSON {
		for _, p := range peers {
			more = append(more, startAverage(t, p, "j", theirs, 1000, "--peers=5"))
		}
		_, manifest := sameResult(t, more...)
		return manifest
	}
	averageAll(rest, startAverage(t, loner, "j", ours, 1, "--peers=5", "--min-peers=1"))

	loner.Verb("disconnect", rest[0].ID.String()).Output()
	for round := 2; round <= 5; round++ {
		if m := averageAll(nil, startAverage(t, loner, "j", ours, 1, "--peers=5", "--min-peers=1")); m.Round != round || m.Samples != 1 {
			t.Fatalf("the peer that is cut off got %+v", m)
		}
	}
	var last manifestJSON
	for range 3 {
		last = averageAll(rest)
	}
	if last.Round != 4 || last.Samples != 4000 {
		t.Fatalf("the rest got %+v", last)
	}

	loner.Verb("connect", rest[0].Addr()).Output()
	proctest.Eventually(t, "all hold one model", func() bool {
		return loner.Status().Jobs[0].Hash == rest[0].Status().Jobs[0].Hash
	})
	if got := loner.Status().Jobs[0]; got.Hash != last.Hash {
		t.Fatalf("the majority's round 4 has lost to round %d", got.Round)
	}
	return loner, rest
}

// followUp has the rest offer to the next round, and returns a check of their results.
func followUp(t *testing.T, rest []*proctest.Peer) (check func()) {
	t.Helper()
	var runs []averaging
	for _, p := range rest {
		runs = append(runs, startAverage(t, p, "j", savedModel(t, f32s(7)), 1000, "--peers=5"))
	}
	return func() {
		t.Helper()
		for _, run := range runs {
			if got := decoded[outcomeJSON](t, run.Output()); got.Forked || !got.Included {
				t.Errorf("a peer of the majority got %+v", got)
			}
		}
	}
}

func TestAMajorityKeepsItsRoundsAndTheLoserIsToldOnce(t *testing.T) {
	loner, rest := loseRounds(t)
	for _, forked := range []bool{true, false} {
		run, check := startAverage(t, loner, "j", savedModel(t, f32s(7)), 1, "--peers=5"), followUp(t, rest)
		if got := decoded[outcomeJSON](t, run.Output()); got.Forked != forked {
			t.Errorf("got %+v, want forked to be %v", got, forked)
		}
		wantTensors(t, tensorsOf(t, run.out), f32s(7))
		check()
	}
}

func TestTheBuiltInLearnerTellsOfLostRounds(t *testing.T) {
	hub, dirs := proctest.Start(t, "--static"), []string{t.TempDir(), t.TempDir()}
	site := func(i, rounds int, flags ...string) *proctest.Process {
		return proctest.Spawn(t, append([]string{"--static", "--dir", dirs[i], "--data", savedBytes(t, []byte(siteTable(i))),
			"--label=diagnosis", "--min-peers=1", fmt.Sprint("--rounds=", rounds)}, flags...)...)
	}
	first := site(0, 1, "--bootstrap", hub.Addr())
	site(1, 1, "--bootstrap", hub.Addr()).Output()
	first.Output()
	if err := hub.Kill(); err != nil {
		t.Fatal(err)
	}
	// With the hub gone, each goes on alone.
	site(1, 2).Output()
	site(0, 4).Output()
	// Each now needs the other, so the loser cannot get ahead before it has heard the winner.
	hub = proctest.Start(t, "--static")
	winner := site(0, 6, "--bootstrap", hub.Addr(), "--min-peers=2")
	wantWords(t, site(1, 6, "--bootstrap", hub.Addr(), "--min-peers=2").Output(), "ended at round 6", "side were lost")
	if out := winner.Output(); strings.Contains(out, "were lost") {
		t.Errorf("the winner says:\n%s", out)
	}
}

func TestTheTextOfAverageTellsOfLostRounds(t *testing.T) {
	loner, rest := loseRounds(t)
	defer followUp(t, rest)()
	run := loner.Verb("average", "--job=j", "--peers=5", "--samples=1", savedModel(t, f32s(7)), "-o", filepath.Join(t.TempDir(), "out"))
	wantWords(t, run.Output(), "forked")
	wantWords(t, run.Stderr(), "rounds of this peer's side are lost")
}

func TestAHeaderTellsOfLostRoundsUntilItHasArrived(t *testing.T) {
	loner, rest := loseRounds(t)
	defer followUp(t, rest)()
	token := decoded[struct{ Token string }](t, string(bytesOf(t, filepath.Join(loner.Dir, "api.json")))).Token
	update := bytesOf(t, savedModel(t, f32s(7)))
	for call := range 2 {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, loner.API+"/v1/jobs/j/average?samples=1&peers=5&timeout=1m", bytes.NewReader(update))
		if err != nil {
			t.Fatal(err)
		}
		req.Header = http.Header{"Authorization": {fmt.Sprint("Bearer ", token)}, "P2pnode-Receipt": {"ask"}}
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		if resp.Body.Close(); resp.Header.Get("P2pnode-Forked") != "true" {
			t.Errorf("call %d got %s with %v", call, resp.Status, resp.Header)
		}
	}
}
