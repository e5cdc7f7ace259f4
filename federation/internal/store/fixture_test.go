package store

import (
	"bytes"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// The fixture's job has every part of a mode, and a momentum of 1 and 2 for its
// two weights.
func TestFormat1WithModesStillOpens(t *testing.T) {
	mode := spec.Mode{Strategy: "fedavgm:lr=1,momentum=0.5", Slots: 1, Gather: true, Pack: pack.Int8, Buffer: 4, MaxStaleness: new(0), Select: 2, Buffers: []string{"b"}}
	bases := []round.Base{{Peer: trainer, Round: 3, Samples: 5, Updates: 2}}
	optimizer, _ := strategy.Parse(mode.Strategy)
	zero := &weights.Model{Tensors: map[string]weights.Tensor{"b": weights.Of([]float32{0}), "w": weights.Of([]float32{0, 0})}}
	step := func(sp *spec.Spec, values []float32, state io.Reader, next io.Writer) error {
		model := bytes.NewReader(slices.Concat(sp.Header, make([]byte, sp.Size())))
		return sp.Step(optimizer.(strategy.Optimizer), 5, mean.Bytes(values), model, state, next)
	}
	if *writeFixture != "" {
		s := New(Dir(*writeFixture), nil)
		lease := s.Lease()
		sp, _ := spec.New(zero, nil, nil, mode)
		specBlob, _ := lease.PutBytes(Spec, sp.Encoded())
		model, _ := lease.PutBytes(Model, slices.Concat(sp.Header, make([]byte, sp.Size())))
		state, _ := lease.Put(Model, nil, func(w io.Writer) error { return step(sp, []float32{9, 1, 2}, nil, w) })
		m := round.Manifest{Version: 1, Job: "j", Round: 4, Spec: specBlob.Hash, Roster: []round.Seat{{Peer: trainer, Life: 1}}, Bases: bases, State: state.Hash}.Seal(model.Hash)
		_, _ = lease.PutBytes(Manifest, m.Encoded())
		_ = s.Save(State{Job: "j", Saved: round.Saved{Head: m.ID(), Life: 1}}, m, nil)
		s.Close()
	}

	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format1-modes")); err != nil {
		t.Fatal(err)
	}
	s, found := reopen(t, Dir(dir))
	sp, err := s.Spec(found.Head.Spec)
	if err != nil || !reflect.DeepEqual(sp.Mode, mode) || !slices.Equal(found.Head.Bases, bases) {
		t.Fatalf("the spec is %+v, %v, and the head %+v", sp, err, found.Head)
	}
	values := []float32{7, 0, 0}
	err = s.Read(Blob{Model, found.Head.State}, func(state io.Reader) error { return step(sp, values, state, io.Discard) })
	if err != nil || !slices.Equal(values, []float32{7, 0.5, 1}) {
		t.Fatalf("a step from the stored state gave %v, %v", values, err)
	}
}
