//go:build slow && linux

package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// pastBudget is how many F32 values do not fit beside an idle peer in --memory 100MB.
const pastBudget = 17_000_000

func mapsScratch(p *proctest.Peer) bool {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.Pid))
	return bytes.Contains(maps, []byte(".p2pnode-memory-"))
}

// ramp is a file whose values go from factor to twice that, again and again.
func ramp(t *testing.T, factor float32) string {
	values := make([]float32, pastBudget)
	for i := range values {
		values[i] = factor * (1 + float32(i%1021)/1021)
	}
	return savedModel(t, f32s(values...))
}

func wantRamp(t *testing.T, path string, factor, within float64) {
	t.Helper()
	values, _ := weights.Values[float32](tensorsOf(t, path)["w"])
	if len(values) != pastBudget {
		t.Fatalf("the model has %d values", len(values))
	}
	for i, v := range values {
		if want := factor * (1 + float64(i%1021)/1021); !(math.Abs(float64(v)-want) <= within) {
			t.Fatalf("value %d is %v, want %v", i, v, want)
		}
	}
}

// The first peer is sent bodies and the others files, so both ways go past the budget.
func TestEveryModeWorksFromFiles(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 3, asMesh, "--memory", "100MB")
	start, ins := ramp(t, 0), []string{ramp(t, 1), ramp(t, 2), ramp(t, 6)}
	for _, c := range []struct {
		flag         string
		config       federation.Config
		want, within float64
	}{
		{"--compress=none", federation.Config{}, 3, 1e-6},
		{"--secure", federation.Config{Secure: true}, 3, 1e-6},
		{"--compress=int8", federation.Config{Compress: "int8"}, 3, 0.1},
		{"--strategy=median", federation.Config{Strategy: parsedStrategy(t, "median")}, 2, 1e-6},
		// The second step is the first one's momentum alone.
		{"--strategy=fedavgm:lr=1,momentum=0.5", federation.Config{Strategy: parsedStrategy(t, "fedavgm:lr=1,momentum=0.5")}, 4.5, 1e-5},
	} {
		t.Run(c.flag, func(t *testing.T) {
			job, dir := strings.Trim(c.flag, "-"), t.TempDir()
			c.config.Name, c.config.Peers = job, 3
			out := func(i int) string { return filepath.Join(dir, fmt.Sprint(i)) }
			for round := range 2 {
				var body errgroup.Group
				body.Go(func() error { return averageByBody(t, peers[0], c.config, ins[0], out(0)) })
				if round == 0 {
					proctest.Eventually(t, "the update lies in a file", func() bool { return mapsScratch(peers[0]) })
				}
				var runs []averaging
				for i := 1; i < 3; i++ {
					args := []string{"--json", "--job", job, "--peers=3", "--samples=1", c.flag, ins[i], "-o", out(i)}
					if round == 0 && i == 1 {
						args = append(args, "--init", start)
					}
					runs = append(runs, averaging{peers[i].Verb("average", args...), out(i)})
				}
				sameResult(t, runs...)
				if err := body.Wait(); err != nil {
					t.Fatal(err)
				}
			}
			wantRamp(t, out(0), c.want, c.within)
			peers[2].Verb("model", "--job", job, "-o", out(2)).Output()
			if !bytes.Equal(bytesOf(t, out(0)), bytesOf(t, out(1))) || !bytes.Equal(bytesOf(t, out(0)), bytesOf(t, out(2))) {
				t.Error("the model differs by how it has come")
			}
			for _, p := range peers {
				if _, err := p.Client.Forget(t.Context(), job); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestAStaleUpdateIsCarriedOverInFiles(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 2, asMesh, "--memory", "100MB")
	flags := []string{"--buffer=1", "--init", ramp(t, 0)}
	none, two := flags[2], ramp(t, 2)
	// Both are handed round 1, which has two. The first then goes on alone.
	sameResult(t, startAverage(t, peers[0], "j", two, 1, flags...), startAverage(t, peers[1], "j", none, 0, flags...))
	sameResult(t, startAverage(t, peers[0], "j", none, 1, flags...))
	late := startAverage(t, peers[1], "j", ramp(t, 4), 1, flags...)
	sameResult(t, late)
	wantRamp(t, late.out, (4-2)/math.Sqrt2, 1e-5)
}

func parsedStrategy(t *testing.T, text string) strategy.Strategy {
	s, err := strategy.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func averageByBody(t *testing.T, p *proctest.Peer, cfg federation.Config, in, out string) error {
	data, err := os.ReadFile(in)
	if err != nil {
		return err
	}
	var result bytes.Buffer
	report, err := p.Client.Average(t.Context(), api.Offer{Config: cfg, Update: api.File{Data: bytes.NewReader(data), Size: int64(len(data))}, Samples: 1}, &result)
	if err == nil {
		err = p.Client.Confirm(t.Context(), report)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(out, result.Bytes(), 0o600)
}
