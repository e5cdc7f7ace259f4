package store

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/internal/codec"
)

func newLease(t *testing.T, folder Folder) *Lease {
	s := New(folder)
	t.Cleanup(func() { mustClose(t, s) })
	return s.Lease()
}

func TestAModelMayArriveInAnyOrder(t *testing.T) {
	const block = codec.Block
	source := rand.NewChaCha8([32]byte{1})
	rng := rand.New(source)
	for _, folder := range []Folder{Dir(t.TempDir()), &Memory{}} {
		lease := newLease(t, folder)
		for _, header := range []int{8, block, 2*block + 8} {
			for _, size := range []int{0, 1, 1016, 1017, 16376, 16377, 50_000, block - 8, block, 3*block - 8, 4*block + 1, 7*block + 70_001} {
				want := make([]byte, header+size)
				_, _ = source.Read(want)
				data := bytes.Repeat([]byte{0xff}, size)
				var parts [][2]int
				for at := 0; at < size; at += parts[len(parts)-1][1] {
					parts = append(parts, [2]int{at, min(size-at, 1+rng.IntN(block*3/2))})
				}
				rng.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })

				written := 0
				inPlace := data
				if rng.IntN(2) == 0 {
					inPlace = nil
				}
				a := lease.Assemble(want[:header], size, inPlace, func(n int) { written += n })
				var fillers sync.WaitGroup
				for some := range slices.Chunk(parts, 3) {
					fillers.Go(func() {
						for _, p := range some {
							copy(data[p[0]:][:p[1]], want[header+p[0]:])
							a.Filled(p[0], data[p[0]:][:p[1]])
						}
					})
				}
				fillers.Wait()
				b, err := a.Finish()
				if err != nil || b.Hash != codec.Sum(want) || written != len(want) {
					t.Fatalf("%d and %d bytes: wrote %d with the hash %s, want %s: %v", header, size, written, b.Hash, codec.Sum(want), err)
				}
				if got, err := lease.store.ReadBytes(b); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%d and %d bytes came back otherwise: %v", header, size, err)
				}
			}
		}
	}
}

func TestAModelIsWrittenBeforeItsLastPartArrives(t *testing.T) {
	data, written := make([]byte, 3*codec.Block-8), make(chan int, 3)
	a := newLease(t, Dir(t.TempDir())).Assemble(make([]byte, 8), len(data), data, func(n int) { written <- n })
	a.Filled(1, data[1:])
	if n := <-written + <-written; n != 2*codec.Block {
		t.Errorf("wrote %d bytes", n)
	}
	a.Filled(0, data[:1])
	if _, err := a.Finish(); err != nil {
		t.Error(err)
	}
}

func TestAnUnfinishedModelLeavesNoFile(t *testing.T) {
	data := make([]byte, 3*codec.Block)
	run := func(operations int32, filled int, end func(*Assembly) error) error {
		folder := failing{Dir(t.TempDir()), &atomic.Int32{}}
		folder.left.Store(operations)
		a := newLease(t, folder).Assemble(make([]byte, 8), len(data), nil, func(int) {})
		a.Filled(0, data[:filled])
		err := end(a)
		if names, _ := folder.List(); len(names) > 0 {
			t.Errorf("after %d operations and %v, the folder holds %v", operations, err, names)
		}
		return err
	}
	finish := func(a *Assembly) error { _, err := a.Finish(); return err }
	// It takes one operation to create the file, four to write it and one to name it.
	for operations := range int32(6) {
		err := run(operations, len(data), finish)
		if _, ok := errors.AsType[WriteError](err); !ok || !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("a disk that fills after %d operations gives %v", operations, err)
		}
	}
	if run(100, len(data)-1, finish) == nil {
		t.Error("a model that lacks a byte was stored")
	}
	_ = run(100, len(data), func(a *Assembly) error { a.Drop(); return nil })
}
