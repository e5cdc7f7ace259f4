//go:build slow && linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestAPeerWithoutCgoHasSlackInEveryThread(t *testing.T) {
	program := filepath.Join(t.TempDir(), "p2pnode")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	p := proctest.StartProgram(t, program)
	proctest.Run(t, "average", "--dir", p.Dir, "--job=j", "--peers=1", "--samples=1", savedModel(t, f32s(1)), "-o", filepath.Join(t.TempDir(), "out.safetensors"))

	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.Pid))
	if len(threads) < 2 {
		t.Fatalf("the peer has the threads %v (%v)", threads, err)
	}
	for _, thread := range threads {
		slack, err := os.ReadFile(filepath.Join("/proc", thread.Name(), "timerslack_ns"))
		if errors.Is(err, fs.ErrPermission) {
			t.Skip("reading another process's slack needs CAP_SYS_NICE")
		}
		if string(slack) != "500000\n" {
			t.Errorf("thread %s has a slack of %q (%v)", thread.Name(), slack, err)
		}
	}
}
