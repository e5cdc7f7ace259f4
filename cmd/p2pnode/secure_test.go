package main

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// averageAll runs one round, in which each peer brings its update and its samples.
func averageAll(t *testing.T, peers []*proctest.Peer, job string, updates []namedTensors, samples []int64, flags ...string) (namedTensors, manifestJSON) {
	t.Helper()
	var runs []averaging
	for i, p := range peers {
		runs = append(runs, startAverage(t, p, job, savedModel(t, updates[i]), samples[i], flags...))
	}
	return sameResult(t, runs...)
}

// wantSecureMean holds each F32 tensor to 1e-6 of its largest change from base, which may
// be nil, plus the result's rounding.
func wantSecureMean(t *testing.T, got, base namedTensors, updates []namedTensors, samples []int64) {
	t.Helper()
	for name := range updates[0] {
		result, _ := weights.Values[float32](got[name])
		from, sums := make([]float32, len(result)), make([]float64, len(result))
		if base != nil {
			from, _ = weights.Values[float32](base[name])
		}
		var total, largest float64
		for i, update := range updates {
			values, _ := weights.Values[float32](update[name])
			for j, v := range values {
				sums[j] += float64(v) * float64(samples[i])
				largest = max(largest, math.Abs(float64(v)-float64(from[j])))
			}
			total += float64(samples[i])
		}
		for j, v := range result {
			if want := sums[j] / total; !(math.Abs(float64(v)-want) <= 1e-6*largest+math.Abs(want)/(1<<24)) {
				t.Fatalf("%s[%d] is %v, and the mean is %v; the largest change is %v", name, j, v, want, largest)
			}
		}
	}
}

func randomTensors(rng *rand.Rand, n int) (updates []namedTensors) {
	for range n {
		update := namedTensors{}
		for name, scale := range map[string]float64{"a": 50, "b": 20_000, "c": 1e-7} {
			values := make([]float32, 1000)
			for j := range values {
				values[j] = float32(scale * (2*rng.Float64() - 1))
			}
			update[name] = weights.Of(values)
		}
		updates = append(updates, update)
	}
	return updates
}

func TestSecureSumsBehindAHub(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 4, asStar)
	hub, sites, samples := peers[0], peers[1:], []int64{10, 20, 70}
	rng := rand.New(rand.NewPCG(1, 2))

	t.Log("weights of every scale, with no model before and with one")
	var base namedTensors
	for range 2 {
		updates := randomTensors(rng, 3)
		got, manifest := averageAll(t, sites, "j", updates, samples, "--secure", "--metric=loss=0.25")
		if wantSecureMean(t, got, base, updates, samples); manifest.Metrics["loss"] != 0.25 {
			t.Errorf("the metrics are %v", manifest.Metrics)
		}
		base = got
	}

	t.Log("every update equals the base; every update is zero")
	got, manifest := averageAll(t, sites, "j", slices.Repeat([]namedTensors{base}, 3), samples, "--secure", "--metric=loss=0.25")
	wantTensors(t, got, base)
	zeros := weights.Of(make([]float32, 1000))
	zero := namedTensors{"a": zeros, "b": zeros, "c": zeros}
	got, _ = averageAll(t, sites, "j", slices.Repeat([]namedTensors{zero}, 3), samples, "--secure")
	wantTensors(t, got, zero)

	t.Log("the hub has neither model nor metrics")
	var history string
	proctest.Eventually(t, "the hub hears of round 4", func() bool {
		history = hub.Verb("history", "--job=j").Output()
		return strings.Contains(history, "\n4 ")
	})
	if wantWords(t, history, "only its trainers"); strings.Contains(history, "loss") || strings.Contains(history, shortHash(manifest.Hash)) {
		t.Errorf("the hub's history is\n%s", history)
	}
	wantWords(t, sites[0].Verb("history", "--job=j").Output(), "loss=0.25", shortHash(manifest.Hash))
	wantWords(t, hub.Verb("status").Output(), "3 trainers, secure")
	wantExit(t, hub.Verb("model", "--job=j", "-o", filepath.Join(t.TempDir(), "model")), exitFailed, "secure", "trainers", sites[0].ID.String())
	if stored, _ := filepath.Glob(filepath.Join(hub.Dir, "jobs", "*", "*")); len(stored) > 0 {
		t.Errorf("the hub stores %q", stored)
	}

	t.Log("counters, bools, masks, BF16 and an empty tensor, as in a plain round")
	var mixed []namedTensors
	for i, bits := range []uint16{0x3f80, 0x4040, 0x40a0} {
		mixed = append(mixed, namedTensors{
			"count": weights.Of([]int64{1<<53 + int64(i)}), "flag": {DType: weights.Bool, Shape: []int{2}, Data: []byte{byte(i % 2), 0}},
			"mask": weights.Of([]float32{float32(math.Inf(-1)), float32(i)}), "half": halfFloat(weights.BF16, bits)["w"], "empty": weights.Of([]float32{}),
		})
	}
	start := "--init=" + savedModel(t, mixed[0])
	plain, _ := averageAll(t, sites, "plain", mixed, []int64{1, 1, 2}, "--peers=3", start)
	got, _ = averageAll(t, sites, "mixed", mixed, []int64{1, 1, 2}, "--secure", start)
	wantTensors(t, got, plain)
	sites[0].Await("are not hidden")

	t.Log("what is refused")
	in := savedModel(t, zero)
	wantExit(t, startAverage(t, hub, "j", in, 1).Process, exitFailed, `"secure" is "false"`)
	for flag, why := range map[string]string{"--peers=2": "--secure needs three", "--strategy=median": "each update", "--buffer=2": "--secure and --buffer"} {
		wantExit(t, startAverage(t, hub, "other", in, 1, "--secure", flag).Process, exitUsage, why)
	}

	t.Log("two contributors are left")
	_ = sites[2].Signal(syscall.SIGTERM)
	sites[2].Wait()
	runs := []averaging{startAverage(t, sites[0], "j", in, 1, "--secure"), startAverage(t, sites[1], "j", in, 1, "--secure")}
	runs[0].Await("needs three")
	back := proctest.Start(t, "--static", "--dir", sites[2].Dir, "--bootstrap", hub.Addr())
	if _, m := sameResult(t, append(runs, startAverage(t, back, "j", savedModel(t, base), 1, "--secure"))...); m.Round != 5 || len(m.Contributors) != 3 {
		t.Errorf("the manifest is %+v", m)
	}
}
