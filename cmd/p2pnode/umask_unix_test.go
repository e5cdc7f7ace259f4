//go:build unix

package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

func TestOutputFollowsTheUmask(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	requireMode := func(path string, want fs.FileMode) {
		t.Helper()
		if info, err := os.Stat(path); err != nil || info.Mode() != want {
			t.Errorf("%s: want mode %v, got %v", path, want, fs.FormatFileInfo(info))
		}
	}
	under := func(umask string, args ...string) {
		t.Helper()
		cmd := exec.Command("sh", append([]string{"-c", "umask " + umask + ` && exec "$@"`, "sh", proctest.Binary(t)}, args...)...)
		cmd.Env = proctest.Command(t).Env
		proctest.Launch(t, cmd).Output()
	}
	input := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{1})}}
	if err := input.WriteFile(at("in")); err != nil {
		t.Fatal(err)
	}
	const data = "../../examples/tables/north.csv"
	peer := proctest.Start(t)
	for _, args := range [][]string{
		{"--data", data, "--label", "state", "--peers", "1", "--rounds", "1", "-o", at("trained")},
		{"predict", at("trained"), data, "-o", at("predicted")},
		{"average", "--dir", peer.Dir, "--job", "j", "--peers", "1", "--samples", "1", at("in"), "-o", at("averaged")},
		{"model", "--dir", peer.Dir, "--job", "j", "-o", at("fetched")},
	} {
		under("077", args...)
		requireMode(args[len(args)-1], 0o600)
	}

	fetch := []string{"model", "--dir", peer.Dir, "--job", "j", "-o", at("shared")}
	under("007", fetch...)
	requireMode(at("shared"), 0o660)
	under("077", fetch...)
	requireMode(at("shared"), 0o660)
}
