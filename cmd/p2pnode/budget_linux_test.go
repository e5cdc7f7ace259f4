package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestAnUpdateKeepsItsValuesIfItsFileIsWrittenDuringTheRound(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 2, asMesh)
	values := func(v float32) namedTensors { return f32s(slices.Repeat([]float32{v}, 1<<18)...) }
	for job, spoil := range map[string][]byte{"emptied": nil, "rewritten": bytesOf(t, savedModel(t, values(100)))} {
		in := savedModel(t, values(1))
		waiting := startAverage(t, peers[0], job, in, 1)
		proctest.Eventually(t, "the peer has taken the update in", func() bool {
			_, err := peers[0].Client.Job(t.Context(), job)
			return err == nil
		})
		if maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", peers[0].Pid)); !bytes.Contains(maps, []byte(in)) {
			t.Error("the peer has not mapped the file")
		}
		if err := os.WriteFile(in, spoil, 0o600); err != nil {
			t.Fatal(err)
		}
		got, _ := sameResult(t, waiting, startAverage(t, peers[1], job, savedModel(t, values(3)), 1))
		if !bytes.Equal(got["w"].Data, values(2)["w"].Data) {
			t.Errorf("the mean with a file that was %s starts with % x", job, got["w"].Data[:4])
		}
	}
}

func TestABudgetMustBeASizeThatAPeerCanKeep(t *testing.T) {
	t.Parallel()
	for text, words := range map[string]string{"200": "at least 100MB", "lots": "like 200MB", "1,5GB": "like 200MB", "-1GB": "like 200MB"} {
		wantExit(t, proctest.Spawn(t, "--memory", text, "--dir", t.TempDir()), 2, "--memory", words)
	}
	for text, want := range map[string]memoryFlag{"200MB": 200e6, "200 mb": 200e6, "1.5GiB": 3 << 29, "8G": 8e9, "300000000": 300e6} {
		var got memoryFlag
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("%q is read as %d, %v", text, got, err)
		}
	}
}
