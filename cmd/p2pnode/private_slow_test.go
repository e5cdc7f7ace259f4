//go:build slow && unix

package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestPrivateRunsWithOneSeedDiffer(t *testing.T) {
	type result struct {
		federation.Privacy
		Hashes []string
		Plain  float64 `json:"no_privacy_accuracy"`
	}
	var runs []result
	for range 2 {
		run, _ := startTestnet(t, strings.Fields("--json --peers 3 --epsilon 4 --rounds 2 --steps 6 --seed 7 --alone=false")...)
		r := decoded[result](t, run.Output())
		if wantOneHash(t, r.Hashes, 3); r.Steps != 6 || r.Epsilon != privacy.Epsilon(r.Noise, r.SamplingRate, r.Steps, r.Delta) || r.Plain < 0.5 {
			t.Errorf("got %+v", r)
		}
		runs = append(runs, r)
	}
	if runs[0].Hashes[0] == runs[1].Hashes[0] {
		t.Error("the seed repeats the noise")
	}
}

// Three sites are the fewest, so each step waits for the one that is killed.
func TestPrivateSiteThatIsKilledTwentyTimesKeepsToItsBudget(t *testing.T) {
	const steps, kills = 120, 20
	hub, rng := proctest.Start(t, "--static"), rand.New(rand.NewPCG(1, 2))
	study := savedBytes(t, []byte("budget: 1.5\ncolumns: {x: {range: [0, 1]}, label: {levels: [a, b]}}"))
	data := savedBytes(t, []byte("x,label\n"+strings.Repeat("0.1,a\n0.9,b\n", 50)))
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	start := func(site int, flags ...string) *proctest.Process {
		return proctest.Spawn(t, slices.Concat([]string{
			"--dir", dirs[site], "--static", "--bootstrap", hub.Addr(), "--json", "--study", study, "--data", data,
			"--epsilon=1", "--rounds=8", fmt.Sprint("--steps=", steps), "-o", filepath.Join(dirs[site], "model"),
		}, flags)...)
	}
	ledger := func(site int) (taken int, total float64) {
		all, err := privacy.LedgerIn(dirs[site]).Read()
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range all {
			taken += e.Taken
		}
		total, _ = all.Total("")
		return taken, total
	}

	others, before := []*proctest.Process{start(1), start(2)}, 0
	for range kills {
		p, until := start(0), before+1+rng.IntN(3)
		proctest.Eventually(t, "the site takes more steps", func() bool {
			taken, _ := ledger(0)
			if taken < before {
				t.Fatalf("the ledger has gone back from %d steps to %d", before, taken)
			}
			return taken >= min(until, steps)
		})
		_ = p.Kill()
		p.Wait()
		before, _ = ledger(0)
		if theirs, _ := ledger(1); theirs > before+1 {
			t.Fatalf("the others are at step %d, which takes this site's part in %d that its ledger lacks", theirs, theirs-1-before)
		}
	}
	t.Logf("the last kill came in step %d of %d", before, steps)
	for site, p := range append([]*proctest.Process{start(0)}, others...) {
		lines := strings.Split(strings.TrimSpace(p.Output()), "\n")
		spent := decoded[federation.Privacy](t, lines[len(lines)-1])
		if taken, total := ledger(site); taken != steps || total != 1 || spent.Steps != steps || spent.Epsilon > 1 {
			t.Errorf("site %d has taken %d steps, and reports %+v", site, taken, spent)
		}
	}
	wantExit(t, start(0, "--rounds=16"), 1, "is spread over 8 rounds")
	for _, dry := range []string{"--dry-run=false", "--dry-run"} {
		wantExit(t, start(0, "--job=second", dry), 1, "the study's budget is 1.5, earlier jobs at this site have used 1, and --epsilon is 1")
	}
	// One of the sites adds up, and sends its part only within the totals.
	for _, dir := range dirs {
		wantWords(t, proctest.Run(t, "audit", "--dir", dir, "--job", defaultJob), "noised, ")
	}
}
