//go:build unix

package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// largeModel is 4 MB: more than interruptedAverage reads, and little enough for
// socket buffers to hide from the peer that the rest was never read.
func largeModel(t *testing.T, value float32) string {
	t.Helper()
	return savedModel(t, f32s(slices.Repeat([]float32{value}, 1<<20)...))
}

// interruptedAverage starts an average of one sample. The function that it returns
// gives it Ctrl-C 1 MB into the download of its result.
func interruptedAverage(t *testing.T, p *proctest.Peer, in string, flags ...string) (interrupt func()) {
	t.Helper()
	out := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(out, 0o600); err != nil {
		t.Fatal(err)
	}
	run := p.Verb("average", append([]string{"--job=j", "--samples=1", in, "-o", out}, flags...)...)
	pipe, err := os.Open(out)
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		t.Helper()
		if _, err := io.CopyN(io.Discard, pipe, 1e6); err != nil {
			t.Fatal(err)
		}
		if err := run.Signal(os.Interrupt); err != nil {
			t.Fatal(err)
		}
		if _ = pipe.Close(); run.Wait() == 0 {
			t.Fatal("the interrupted average succeeded")
		}
	}
}

func wantOutcome(t *testing.T, run averaging, want outcomeJSON, value float32) {
	t.Helper()
	got := decoded[outcomeJSON](t, run.Output())
	values, _ := weights.Values[float32](tensorsOf(t, run.out)["w"])
	if got != want || values[0] != value {
		t.Fatalf("got %+v with the value %v, want %+v with %v", got, values[0], want, value)
	}
}

func TestAnInterruptedAverageIsAnsweredAgainAndCountedOnce(t *testing.T) {
	peers := startStatic(t, 2, asMesh)
	ins, flags := []string{largeModel(t, 1), largeModel(t, 3)}, []string{"--rounds=2", "--timeout=20s"}
	// Round 2 has the same updates as round 1, and is the job's last.
	for round := 1; round <= 2; round++ {
		want := outcomeJSON{Round: round, Included: true}
		interrupt := interruptedAverage(t, peers[0], ins[0], flags...)
		wantOutcome(t, startAverage(t, peers[1], "j", ins[1], 1, flags...), want, 2)
		interrupt()
		wantOutcome(t, startAverage(t, peers[0], "j", ins[0], 1, flags...), want, 2)
	}
	wantExit(t, startAverage(t, peers[0], "j", ins[0], 1, flags...).Process, 1, "finished")
}

func TestAnInterruptedAsynchronousAverageUndoesNothing(t *testing.T) {
	peers := startStatic(t, 2, asMesh)
	flags := []string{"--buffer=1", "--peers=1", "--timeout=20s", "--init", largeModel(t, 0)}
	add := func(p int, value float32) averaging {
		return startAverage(t, peers[p], "j", largeModel(t, value), 1, flags...)
	}
	wantOutcome(t, add(0, 1), outcomeJSON{Round: 1, Included: true}, 1)
	// A newcomer's first call only gets it the model.
	wantOutcome(t, add(1, 0), outcomeJSON{Round: 1, Stale: true}, 1)
	interruptedAverage(t, peers[1], largeModel(t, 1+10), flags...)()
	wantOutcome(t, add(1, 1+10), outcomeJSON{Round: 2, Included: true}, 11)

	// Taken as trained from the result that never arrived, 12 would undo the 10.
	interruptedAverage(t, peers[1], largeModel(t, 11+10), flags...)()
	wantOutcome(t, add(1, 11+1), outcomeJSON{Round: 3, Stale: true}, 21)
	wantOutcome(t, add(1, 21+1), outcomeJSON{Round: 4, Included: true}, 22)
}
