package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/p2pnode/p2pnode/weights"
)

func TestAverageIsExactIdenticalAndFrugalOnEveryTopology(t *testing.T) {
	const (
		n      = 8
		values = 1 << 20
		size   = 4 * values
	)
	rng := rand.New(rand.NewPCG(1, 2))
	updates, files, samples := make([][]float32, n), make([]string, n), make([]int64, n)
	for i := range updates {
		updates[i] = make([]float32, values)
		for j := range updates[i] {
			updates[i][j] = float32(rng.NormFloat64() * math.Pow(10, float64(j%9-4)))
		}
		files[i] = savedModel(t, namedTensors{"a": weights.Of(updates[i][:1001]), "b": weights.Of(updates[i][1001:])})
		samples[i] = 1 + rng.Int64N(5000)
	}

	for _, c := range []struct {
		name    string
		links   func(int) []int
		first   int     // peers before this one have no data
		busiest float64 // in models
	}{
		{"mesh", asMesh, 0, 2.1},
		{"ring", asRing(n), 0, 2.1},
		{"line", asLine, 0, 2.1},
		{"star", asStar, 0, 1.05 * (n - 1)},
		{"star whose hub has no data", asStar, 1, 1.05 * (n - 1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			peers := startStatic(t, n, c.links)
			var runs []averaging
			for i := c.first; i < n; i++ {
				runs = append(runs, startAverage(t, peers[i], "j", files[i], samples[i], "--peers", strconv.Itoa(n-c.first)))
			}
			got, manifest := sameResult(t, runs...)
			if len(manifest.Contributors) != n-c.first || manifest.Round != 1 {
				t.Errorf("round %d has %d contributors, want round 1 with %d", manifest.Round, len(manifest.Contributors), n-c.first)
			}
			a, _ := weights.Values[float32](got["a"])
			b, _ := weights.Values[float32](got["b"])
			worst := worstError(t, slices.Concat(a, b), updates[c.first:], samples[c.first:])
			if !(worst <= 1e-6) {
				t.Errorf("the error is %.2g of the largest input, want at most 1e-6", worst)
			}

			// The counters run from each peer's start, so joining counts too.
			var total, busiest float64
			for _, p := range peers {
				sent := float64(p.Status().BytesSent) / size
				total, busiest = total+sent, max(busiest, sent)
			}
			t.Logf("%.3f models in all, %.3f from the busiest peer, error %.2g", total, busiest, worst)
			// Each trainer must send its update and be sent the result.
			if least, most := float64(2*(n-c.first-1)), 1.05*2*(n-1); total < least || total > most {
				t.Errorf("%.2f models were sent, want %.0f to %.1f", total, least, most)
			}
			if busiest > c.busiest {
				t.Errorf("one peer sent %.2f models, want at most %.2f", busiest, c.busiest)
			}
		})
	}
}

// worstError compares with the float64 mean, relative to the largest input at
// each position.
func worstError(t *testing.T, got []float32, updates [][]float32, samples []int64) (worst float64) {
	t.Helper()
	if len(got) != len(updates[0]) {
		t.Fatalf("the result has %d values, want %d", len(got), len(updates[0]))
	}
	for j, value := range got {
		var sum, weight, largest float64
		for i, update := range updates {
			sum += float64(update[j]) * float64(samples[i])
			weight += float64(samples[i])
			largest = max(largest, math.Abs(float64(update[j])))
		}
		worst = max(worst, math.Abs(float64(value)-sum/weight)/largest)
	}
	return worst
}
