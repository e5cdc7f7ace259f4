package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// processesIn counts the live processes whose arguments mention dir.
func processesIn(dir string) (n int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if args, _ := os.ReadFile(file); strings.Contains(string(args), dir) {
			n++
		}
	}
	return n
}

func TestKeptPeersAnswerUntilCtrlC(t *testing.T) {
	run, dir := startTestnet(t, "--keep", "--json", "--peers", "3", "--topology", "star", "--rounds", "1")
	run.Await(`"dirs"`)
	hub := decoded[struct{ Dirs []string }](t, run.Stdout()).Dirs[0]
	if status := decoded[struct{ Neighbors []string }](t, proctest.Run(t, "status", "--dir", hub, "--json")); len(status.Neighbors) != 2 || processesIn(dir) != 3 {
		t.Errorf("%d processes run, and the hub has the neighbors %v", processesIn(dir), status.Neighbors)
	}
	if err := run.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	run.Output()
	if left, _ := os.ReadDir(dir); len(left) > 0 || processesIn(dir) > 0 {
		t.Errorf("%d processes and %v are left", processesIn(dir), left)
	}
}

func TestNoPeerOutlivesTheTestnetEvenIfFrozen(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGKILL} {
		run, dir := startTestnet(t, "--chaos", "--peers", "3", "--model-mb", "0.1", "--fault-every", "500ms")
		run.Await("freeze peer")
		if processesIn(dir) == 0 {
			t.Fatal("no peer runs")
		}
		if err := run.Signal(signal); err != nil {
			t.Fatal(err)
		}
		run.Wait()
		proctest.Eventually(t, "no peer is left", func() bool { return processesIn(dir) == 0 })
	}
}

func TestAShortChaosRunKeepsThePromises(t *testing.T) {
	run, _ := startTestnet(t, "--chaos", "--json", "--peers", "5", "--model-mb", "0.4", "--fault-every", "1s", "--duration", "10s")
	r := decoded[struct {
		Faults, Rounds int
		Hashes         []string
	}](t, run.Output())
	if wantOneHash(t, r.Hashes, 5); r.Faults < 5 || r.Rounds < 1 {
		t.Errorf("got %+v", r)
	}
	wantWords(t, run.Stderr(), "kill peer", "freeze peer", "restart peer")
}
