package testnet

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// chaosTensor names the one tensor of a chaos run's model.
const chaosTensor = "values"

// A receipt is a trainer's word on a model that it was handed.
type receipt struct {
	Peer     peer.ID             `json:"peer"`
	Manifest federation.Manifest `json:"manifest"`
	Digest   string              `json:"digest"` // of the bytes in its hands
	// Found is in the first receipt of a process: the hash of the model that it found
	// in its folder, or "" for none.
	Found *string `json:"found,omitempty"`
}

// A recipe makes one trainer's update for one round. It depends on nothing
// else but the base model, so the checker can make the same update. A mean
// with a trainer missing, doubled, or from another round is far off.
type recipe uint64

func recipeOf(id peer.ID, round int) recipe {
	h := fnv.New64a()
	fmt.Fprint(h, id, round)
	return recipe(h.Sum64())
}

func (r recipe) samples() int64 { return 1 + int64(r>>8%100) }

func (r recipe) value(i int, base float32) float32 {
	x := (uint64(r) + uint64(i)) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	return float32(base/2) + float32(float32(int32(x>>32))/(1<<31))
}

// ChaosPeer is the work of each process in a chaos run: rounds without end on a
// model of that many values. For each model that it is handed it leaves a copy
// in dir and writes a receipt, before it offers an update to that model.
func ChaosPeer(ctx context.Context, n *node.Node, cfg federation.Config, values int, dir string, receipts io.Writer) error {
	cfg.Rounds = 0
	// Joining would fetch the model from others, and so hide that it was lost here.
	found := new("")
	for _, status := range federation.Jobs(n) {
		if status.Job == cfg.Name {
			*found = status.Hash
		}
	}
	job, err := federation.Join(ctx, n, cfg, &weights.Model{Tensors: map[string]weights.Tensor{chaosTensor: weights.Of(make([]float32, values))}})
	if err != nil {
		return err
	}
	model, manifest := job.Model(), job.Manifest()
	for {
		r := receipt{Peer: n.ID(), Manifest: manifest, Digest: model.Hash(), Found: found}
		found = nil
		if err := leaveCopy(model, filepath.Join(dir, r.Digest), n.ID()); err != nil {
			return err
		}
		if err := json.NewEncoder(receipts).Encode(r); err != nil {
			return err
		}
		update, err := weights.Values[float32](model.Tensors[chaosTensor])
		if err != nil {
			return err
		}
		recipe := recipeOf(n.ID(), manifest.Round+1)
		for i, base := range update {
			update[i] = recipe.value(i, base)
		}
		result, err := job.Average(ctx, model, recipe.samples())
		if err != nil {
			return err
		}
		model, manifest = result.Model, result.Manifest
	}
}

// leaveCopy does not sync, as the file need outlast only a process.
func leaveCopy(m *weights.Model, path string, self peer.ID) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	f, err := os.Create(filepath.Join(filepath.Dir(path), self.String()))
	if err != nil {
		return err
	}
	if _, err := m.WriteTo(f); err != nil {
		f.Close()
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
