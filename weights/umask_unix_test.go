//go:build unix

package weights_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/weights"
)

// The umask belongs to the process, so this test must not be parallel.
func TestWriteFileFollowsTheUmaskAndKeepsAMode(t *testing.T) {
	m := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{1})}}
	dir := t.TempDir()
	defer syscall.Umask(syscall.Umask(0))
	for _, step := range []struct {
		file  string
		umask int
		want  fs.FileMode
	}{
		{"private", 0o077, 0o600},
		{"private", 0o022, 0o600},
		{"public", 0o022, 0o644},
		{"public", 0o077, 0o644},
	} {
		syscall.Umask(step.umask)
		path := filepath.Join(dir, step.file)
		if err := m.WriteFile(path); err != nil {
			t.Fatal(err)
		}
		if info, _ := os.Stat(path); info.Mode() != step.want {
			t.Errorf("the %s file has mode %v after a write under umask %03o, want %v", step.file, info.Mode(), step.umask, step.want)
		}
	}
}
