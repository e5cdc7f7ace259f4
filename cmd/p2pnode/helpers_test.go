package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// startStatic starts n static peers, links each to the earlier ones that
// linksOf names, and waits until every peer sees every link.
func startStatic(t *testing.T, n int, linksOf func(i int) []int, flags ...string) []*proctest.Peer {
	t.Helper()
	peers, links := make([]*proctest.Peer, n), 0
	for i := range peers {
		args := append([]string{"--static"}, flags...)
		for _, j := range linksOf(i) {
			args = append(args, "--bootstrap", peers[j].Addr())
			links++
		}
		peers[i] = proctest.Start(t, args...)
	}
	for _, p := range peers {
		proctest.Eventually(t, "every peer sees every link", func() bool {
			members, err := p.Client.Members(t.Context())
			ends := 0
			for _, m := range members {
				ends += len(m.Neighbors)
			}
			return err == nil && len(members) == n && ends == 2*links
		})
	}
	return peers
}

func asMesh(i int) (earlier []int) {
	for j := range i {
		earlier = append(earlier, j)
	}
	return earlier
}

func asLine(i int) []int { return asMesh(i)[max(i-1, 0):] }

func asStar(i int) []int { return asMesh(min(i, 1)) }

func asRing(n int) func(int) []int {
	return func(i int) []int {
		if i == n-1 {
			return []int{0, i - 1}
		}
		return asLine(i)
	}
}

func decoded[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return v
}

// wantExit requires an exit status, and words on standard error.
func wantExit(t *testing.T, p *proctest.Process, status int, words ...string) {
	t.Helper()
	if got := p.Wait(); got != status {
		t.Fatalf("exit status %d, want %d; stderr: %s", got, status, p.Stderr())
	}
	wantWords(t, p.Stderr(), words...)
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

type namedTensors = map[string]weights.Tensor

func savedModel(t *testing.T, tensors namedTensors) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "in.safetensors")
	if err := (&weights.Model{Tensors: tensors}).WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path
}

func savedBytes(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "raw.safetensors")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func bytesOf(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func tensorsOf(t *testing.T, path string) namedTensors {
	t.Helper()
	m, err := weights.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return m.Tensors
}

func f32s(values ...float32) namedTensors { return namedTensors{"w": weights.Of(values)} }

// averaging is a run of the average verb.
type averaging struct {
	*proctest.Process
	out string
}

func startAverage(t *testing.T, p *proctest.Peer, job, in string, samples int64, flags ...string) averaging {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out.safetensors")
	args := []string{"--json", "--job", job, "--samples=" + strconv.FormatInt(samples, 10), in, "-o", out}
	return averaging{p.Verb("average", append(args, flags...)...), out}
}

// manifestJSON spells the fields that scripts rely on.
type manifestJSON struct {
	Job          string `json:"job"`
	Round        int    `json:"round"`
	Hash         string `json:"hash"`
	Samples      int64  `json:"samples"`
	Contributors []struct {
		ID      string `json:"id"`
		Samples int64  `json:"samples"`
	} `json:"contributors"`
	Metrics map[string]float64 `json:"metrics"`
}

// sameResult waits for the runs, requires that they wrote the same bytes, and
// returns that model and its manifest.
func sameResult(t *testing.T, runs ...averaging) (namedTensors, manifestJSON) {
	t.Helper()
	first := decoded[manifestJSON](t, runs[0].Output())
	for i, run := range runs {
		if m := decoded[manifestJSON](t, run.Output()); m.Hash != first.Hash || m.Hash == "" {
			t.Errorf("run %d has hash %q, and run 0 has %q", i, m.Hash, first.Hash)
		}
		if !bytes.Equal(bytesOf(t, run.out), bytesOf(t, runs[0].out)) {
			t.Errorf("the files of runs 0 and %d differ", i)
		}
	}
	return tensorsOf(t, runs[0].out), first
}

func wantTensors(t *testing.T, got, want namedTensors) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("got %d tensors, want %d", len(got), len(want))
	}
	for name, w := range want {
		if g := got[name]; g.DType != w.DType || !slices.Equal(g.Shape, w.Shape) || !bytes.Equal(g.Data, w.Data) {
			t.Errorf("tensor %q is %s %v % x, want %s %v % x", name, g.DType, g.Shape, g.Data, w.DType, w.Shape, w.Data)
		}
	}
}
