package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

const shardIndex = "model.safetensors.index.json"

func shardName(i int) string { return fmt.Sprintf("model-%05d.safetensors", i+1) }

func writeIn(t *testing.T, dir, name string, data []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func savedShards(t *testing.T, shards ...namedTensors) string {
	t.Helper()
	dir, places := t.TempDir(), map[string]string{}
	for i, tensors := range shards {
		for name := range tensors {
			places[name] = shardName(i)
		}
		if err := (&weights.Model{Tensors: tensors, Metadata: map[string]string{"format": "pt"}}).WriteFile(filepath.Join(dir, shardName(i))); err != nil {
			t.Fatal(err)
		}
	}
	index, _ := json.Marshal(map[string]any{"metadata": map[string]int{"total_size": 1}, "weight_map": places})
	writeIn(t, dir, shardIndex, index)
	writeIn(t, dir, "config.json", []byte("{}"))
	return dir
}

func threeTensors(v float32) (a, b, c namedTensors) {
	return namedTensors{"a": weights.Of([]float32{v, -v})}, namedTensors{"b": weights.Of([]float64{10 * float64(v)})}, namedTensors{"c": weights.Of([]uint8{uint8(v), 7, 7})}
}

func merged(parts ...namedTensors) namedTensors {
	all := namedTensors{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}

func TestShardsAreAveragedAndComeBackAsTheyWereParted(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 4, asMesh)
	a, b, c := threeTensors(1)
	inPlace, toNew := savedShards(t, merged(c, a), b), filepath.Join(t.TempDir(), "new", "folder")
	a, b, c = threeTensors(3)
	other, toFile, byBody := savedShards(t, a, b, c), filepath.Join(t.TempDir(), "one.safetensors"), t.TempDir()
	// A folder that has only the API's address stands for a peer at the end of a tunnel.
	far := t.TempDir()
	writeIn(t, far, "api.json", bytesOf(t, filepath.Join(peers[3].Dir, "api.json")))
	var runs []*proctest.Process
	for _, args := range [][]string{
		{"--dir", peers[0].Dir, "--samples=3", inPlace, "-o", inPlace},
		{"--dir", peers[1].Dir, "--samples=1", filepath.Join(other, shardIndex), "-o", toNew},
		{"--dir", peers[2].Dir, "--samples=1", other, "-o", toFile, "--init", other},
		{"--dir", far, "--samples=1", other, "-o", byBody},
	} {
		runs = append(runs, proctest.Spawn(t, append([]string{"average", "--job=j", "--peers=4"}, args...)...))
	}
	for _, run := range runs {
		run.Output()
	}
	a, b, _ = threeTensors(2)
	wantTensors(t, tensorsOf(t, toFile), merged(a, b, c))
	for dir, parts := range map[string][]namedTensors{inPlace: {merged(c, a), b}, toNew: {a, b, c}, byBody: {a, b, c}} {
		want := savedShards(t, parts...)
		for i := range parts {
			if !bytes.Equal(bytesOf(t, filepath.Join(dir, shardName(i))), bytesOf(t, filepath.Join(want, shardName(i)))) {
				t.Errorf("shard %d in %s is %v", i, dir, tensorsOf(t, filepath.Join(dir, shardName(i))))
			}
		}
		if !bytes.Equal(bytesOf(t, filepath.Join(dir, shardIndex)), bytesOf(t, filepath.Join(want, shardIndex))) {
			t.Errorf("the index in %s differs", dir)
		}
		if left, _ := filepath.Glob(filepath.Join(dir, ".*")); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
	bytesOf(t, filepath.Join(inPlace, "config.json"))
}

func TestDamagedShardsAreRefusedBeforeTheRound(t *testing.T) {
	t.Parallel()
	a, b, _ := threeTensors(1)
	for words, spoil := range map[string]func(dir string){
		"copy the whole folder": func(dir string) { _ = os.Remove(filepath.Join(dir, shardName(1))) },
		"save or copy it again": func(dir string) { _ = os.Truncate(filepath.Join(dir, shardName(1)), 100) },
		"does not place there":  func(dir string) { writeIn(t, dir, shardName(1), bytesOf(t, savedModel(t, merged(a, b)))) },
		"which lacks it":        func(dir string) { writeIn(t, dir, shardName(1), bytesOf(t, savedModel(t, nil))) },
		"not beside it":         func(dir string) { writeIn(t, dir, shardIndex, []byte(`{"weight_map": {"a": "../x"}}`)) },
		"not an index":          func(dir string) { writeIn(t, dir, shardIndex, []byte(`{}`)) },
		"no one index":          func(dir string) { _ = os.Remove(filepath.Join(dir, shardIndex)) },
		"holds another model":   func(dir string) { writeIn(t, dir, "model.safetensors", nil) },
	} {
		dir := savedShards(t, a, b)
		spoil(dir)
		wantExit(t, proctest.Spawn(t, "average", "--dir", t.TempDir(), "--job=j", "--samples=1", dir, "-o", dir), 1, words)
	}
}
