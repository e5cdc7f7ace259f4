package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The example is built as a module of its own, where nothing under internal/ can
// be imported.
func TestFromAnotherModule(t *testing.T) {
	const module = "github.com/p2pnode/p2pnode"
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for _, path := range []string{"main.go", "../../go.mod", "../../go.sum"} {
		data, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	goTool := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr, cmd.Env = dir, t.Output(), append(os.Environ(), "GOWORK=off")
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("go %v: %v", args, err)
		}
		return string(out)
	}
	goTool("mod", "edit", "-module=example.com/greeter", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)

	// The last peer has the broadcast and the call.
	want := `peer 3 says hello to peer 0
peer 0: 0 runs of greet
peer 1: 1 runs of greet
peer 2: 1 runs of greet
peer 3: 2 runs of greet
`
	if got := goTool("run", "."); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
