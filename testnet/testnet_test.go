package testnet

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/weights"
)

func TestTopologies(t *testing.T) {
	for topology, want := range map[string]string{
		"full": "[4 4 4 4 4]", "ring": "[2 2 2 2 2]", "line": "[1 2 2 2 1]", "star": "[4 1 1 1 1]", "random": "",
	} {
		links, err := dials(topology, 5, 1)
		if err != nil {
			t.Fatal(err)
		}
		degrees := make([]int, 5)
		for i, earlier := range links {
			if i > 0 && (len(earlier) == 0 || slices.Max(earlier) >= i) {
				t.Errorf("%s: peer %d dials %v", topology, i, earlier)
			}
			for _, j := range earlier {
				degrees[i]++
				degrees[j]++
			}
		}
		if want != "" && fmt.Sprint(degrees) != want {
			t.Errorf("%s has the degrees %v", topology, degrees)
		}
	}
}

func TestSplitsDealEachRowOnceAndAreAsSkewedAsAsked(t *testing.T) {
	classes := make([][]int, 10)
	for row := range 1000 {
		classes[row/100] = append(classes[row/100], row)
	}
	// The range is of the mean share that a class's largest holder has of it.
	for text, want := range map[string][2]float64{
		"iid": {0.2, 0.2}, "dirichlet:1000": {0.2, 0.25}, "dirichlet:0.5": {0.4, 0.75}, "dirichlet:1e-9": {0.9, 1}, "labels:2": {1, 1}, "labels:4": {0.5, 0.5},
	} {
		s, err := parseSplit(text)
		if err != nil {
			t.Fatal(err)
		}
		for seed := range uint64(10) {
			shares, err := s.deal(classes, 5, rand.New(rand.NewPCG(seed, 0)))
			if err != nil {
				t.Fatal(err)
			}
			if all := slices.Sorted(slices.Values(slices.Concat(shares...))); !slices.Equal(all, slices.Concat(classes...)) {
				t.Fatalf("%s, seed %d: the rows dealt are %v", text, seed, all)
			}
			largest, sum := make([]int, 10), 0
			for _, rows := range shares {
				counts := make([]int, 10)
				for _, row := range rows {
					counts[row/100]++
					largest[row/100] = max(largest[row/100], counts[row/100])
				}
				if len(rows) < minShare {
					t.Errorf("%s, seed %d: a peer has %d rows", text, seed, len(rows))
				}
			}
			for _, n := range largest {
				sum += n
			}
			if skew := float64(sum) / 1000; skew < want[0] || skew > want[1] {
				t.Errorf("%s, seed %d: the skew is %v", text, seed, skew)
			}
		}
	}
	if _, err := (split{labels: 1}).deal(classes, 5, rand.New(rand.NewPCG(1, 1))); err == nil || !strings.Contains(err.Error(), "labels:2 to labels:10") {
		t.Errorf("with classes that nobody would hold: %v", err)
	}
}

func TestAScheduleFollowsItsSeedAndUndoesEveryFault(t *testing.T) {
	steps := schedule(7, 4, time.Second, 10*time.Minute, 0)
	if !slices.Equal(steps, schedule(7, 4, time.Second, 10*time.Minute, 0)) || slices.Equal(steps, schedule(8, 4, time.Second, 10*time.Minute, 0)) {
		t.Error("the schedule does not follow the seed")
	}
	if faults := len(steps) / 2; faults < 500 || faults > 700 {
		t.Errorf("%d faults in 600 s", faults)
	}
	wantEveryFaultUndone(t, steps)
}

func TestLongPausesStopAllPeersAndOneByTurns(t *testing.T) {
	const pause = 70 * time.Second
	steps := schedule(7, 4, 5*time.Second, 10*time.Minute, pause)
	wantEveryFaultUndone(t, steps)
	since, paused, kills := map[int]time.Duration{}, map[time.Duration]int{}, 0
	for _, s := range steps {
		switch length := s.At - since[s.Peer]; {
		case s.Action == doKill:
			kills++
		case s.Action != doThaw && s.Action != doRestart:
		case length > pause:
			t.Errorf("%+v comes after %v", s, length)
		case length == pause:
			paused[since[s.Peer]/time.Second]++
		}
		since[s.Peer] = s.At
	}
	if want := map[time.Duration]int{35: 4, 140: 1, 245: 4, 350: 1, 455: 4}; !maps.Equal(paused, want) || kills < 10 {
		t.Errorf("%d kills, and these peers paused by second: %d, want %d", kills, paused, want)
	}
}

func wantEveryFaultUndone(t *testing.T, steps []Step) {
	t.Helper()
	cures := map[string]string{doKill: doRestart, doStop: doRestart, doFreeze: doThaw}
	due := map[int]string{}
	for _, s := range steps {
		if cure, down := due[s.Peer]; down && cure == s.Action {
			delete(due, s.Peer)
		} else if due[s.Peer] = cures[s.Action]; down || due[s.Peer] == "" {
			t.Fatalf("%+v comes while the peer is due for %q", s, cure)
		}
	}
	if len(due) > 0 {
		t.Errorf("at the end, %v are still due", due)
	}
}

// history makes receipts as honest or faulty rounds would.
type history struct {
	t   *testing.T
	dir string
}

func (h history) receipt(m federation.Manifest, values []float32) receipt {
	model := &weights.Model{Tensors: map[string]weights.Tensor{chaosTensor: weights.Of(values)}}
	m.Hash = model.Hash()
	if err := leaveCopy(model, filepath.Join(h.dir, m.Hash), "a"); err != nil {
		h.t.Fatal(err)
	}
	return receipt{Peer: "a", Manifest: m, Digest: m.Hash}
}

// first returns round 1, which lists some trainers and is the mean of others.
func (h history) first(parent receipt, base []float32, listed, summed string) receipt {
	m := federation.Manifest{Round: 1, Parent: parent.Manifest.Hash}
	for _, id := range listed {
		samples := recipeOf(peer.ID(id), 1).samples()
		m.Contributors, m.Samples = append(m.Contributors, weights.Contributor{ID: peer.ID(id), Samples: samples}), m.Samples+samples
	}
	mean := make([]float32, len(base))
	for i := range mean {
		var sum, total float64
		for _, id := range summed {
			r := recipeOf(peer.ID(id), 1)
			sum, total = sum+float64(r.value(i, base[i]))*float64(r.samples()), total+float64(r.samples())
		}
		mean[i] = float32(sum / total)
	}
	return h.receipt(m, mean)
}

func restarted(r receipt, found string) receipt {
	r.Found = &found
	return r
}

func TestTheCheckerCatchesEachBrokenPromise(t *testing.T) {
	base := []float32{1, -2, 0.5}
	for _, c := range []struct {
		name, want string
		receipts   func(h history, start receipt) []receipt
	}{
		{"honest, out of order", "", func(h history, start receipt) []receipt {
			early := h.first(start, base, "abc", "abc")
			early.Peer = "b"
			return []receipt{early, start, h.first(start, base, "abc", "abc")}
		}},
		{"honest, with a restart", "", func(h history, start receipt) []receipt {
			first := h.first(start, base, "ab", "ab")
			return []receipt{restarted(start, ""), first, restarted(first, first.Digest)}
		}},
		{"an earlier round", "gone back from round 1 to round 0", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, base, "ab", "ab"), start}
		}},
		{"another job", "changed its job ID", func(h history, start receipt) []receipt {
			first := h.first(start, base, "ab", "ab")
			first.Manifest.JobID = "new"
			return []receipt{start, first}
		}},
		{"a restart with no files", "found no model", func(h history, start receipt) []receipt {
			first := h.first(start, base, "ab", "ab")
			return []receipt{start, first, restarted(first, "")}
		}},
		{"a restart with old files", "found only round 0", func(h history, start receipt) []receipt {
			first := h.first(start, base, "ab", "ab")
			return []receipt{start, first, restarted(first, start.Digest)}
		}},
		{"one left out of the sum", "the mean of its 3 contributors", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, base, "abc", "ab")}
		}},
		{"one summed twice", "the mean of its 2 contributors", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, base, "ab", "abb")}
		}},
		{"one listed twice", "counted twice", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, base, "abb", "abb")}
		}},
		{"updates to another base", "the mean of its 2 contributors", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, []float32{1, -2, 0.501}, "ab", "ab")}
		}},
		{"another parent", "its parent", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(receipt{}, base, "ab", "ab")}
		}},
		{"two exact models", "was handed model", func(h history, start receipt) []receipt {
			return []receipt{start, h.first(start, base, "ab", "ab"), h.first(start, base, "bc", "bc")}
		}},
	} {
		for _, secure := range []bool{false, true} {
			h := history{t, t.TempDir()}
			checker := newChecker(h.dir)
			checker.secure = secure
			var err error
			for _, r := range c.receipts(h, h.receipt(federation.Manifest{}, base)) {
				if err == nil {
					err = checker.add(r)
				}
			}
			if c.want == "" && (err != nil || checker.checked != 2) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
				t.Errorf("%s, secure %v: got %v after %d rounds, want %q", c.name, secure, err, checker.checked, c.want)
			}
		}
	}
}

func TestAChaosRunNoticesThatAJobsFilesAreGone(t *testing.T) {
	run := &chaos{net: &network{dir: t.TempDir()}, newest: []int{5}, states: []string{""}}
	folder := filepath.Join(run.net.peerDir(0), "jobs", "one")
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(filepath.Join(folder, "state"), nil, 0o600), run.checkFiles(0), os.RemoveAll(folder)); err != nil {
		t.Fatal(err)
	}
	if err := run.checkFiles(0); err == nil || !strings.Contains(err.Error(), "peer 1 has lost its job's files after round 5") {
		t.Errorf("got %v", err)
	}
}
