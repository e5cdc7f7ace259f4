package shards_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/shards"
	"github.com/p2pnode/p2pnode/weights"
)

const index = "model.safetensors.index.json"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func save(t *testing.T, path string, value float32, names ...string) {
	t.Helper()
	m := &weights.Model{Tensors: map[string]weights.Tensor{}}
	for _, name := range names {
		m.Tensors[name] = weights.Of([]float32{value})
	}
	must(t, m.WriteFile(path))
}

func TestShardsOfTwoRoundsDoNotLoad(t *testing.T) {
	dir, result := t.TempDir(), filepath.Join(t.TempDir(), "result.safetensors")
	save(t, filepath.Join(dir, "a.safetensors"), 1, "a")
	save(t, filepath.Join(dir, "b.safetensors"), 1, "b")
	must(t, os.WriteFile(filepath.Join(dir, index), []byte(`{"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}`), 0o600))
	save(t, result, 2, "a", "b")
	model, err := os.Open(result)
	must(t, err)
	defer model.Close()
	c, err := shards.Open(dir)
	must(t, err)
	defer c.Close()

	// Without its draft, the second shard stays as a kill would leave it.
	err = c.Write(dir, model, func() error {
		drafts, _ := fs.Glob(os.DirFS(dir), ".b.*")
		for _, name := range drafts {
			must(t, os.Remove(filepath.Join(dir, name)))
		}
		return nil
	})
	if err == nil {
		t.Fatal("the write was not cut short")
	}
	if _, err := os.Stat(filepath.Join(dir, index)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("other programs would find the index: %v", err)
	}
	if _, err := shards.Open(dir); err == nil || !strings.Contains(err.Error(), "two rounds") {
		t.Errorf("opening the folder gave %v", err)
	}

	must(t, c.Write(dir, model, func() error { return nil }))
	again, err := shards.Open(dir)
	must(t, err)
	again.Close()
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("the folder holds %v", left)
	}
}
