package store

import (
	"errors"
	"slices"
	"sync/atomic"

	"lukechampine.com/blake3/guts"

	"github.com/p2pnode/p2pnode/internal/codec"
)

// Assembly stores a model while its parts arrive, in any order, so that little is
// left to write or hash after the last. Those who fill it never wait for the disk.
type Assembly struct {
	lease        *Lease
	header, data []byte
	progress     func(int)
	missing      []atomic.Int32 // bytes, of each block of the file
	whole        chan int       // blocks that are yet to be written
	dropped      atomic.Bool

	// The writer has these until it closes done.
	done   chan struct{}
	draft  Draft
	hashes []guts.Node
	stored int // blocks
	err    error
}

// Assemble starts a model's file, of header and then data. It reads a part of data
// once told that it is Filled. progress is told of each piece written. The caller
// must call Finish or Drop, once, after the last Filled.
func (l *Lease) Assemble(header, data []byte, progress func(int)) *Assembly {
	size := len(header) + len(data)
	blocks := (size + codec.Block - 1) / codec.Block
	a := &Assembly{
		lease: l, header: header, data: data, progress: progress, missing: make([]atomic.Int32, blocks),
		whole: make(chan int, blocks), done: make(chan struct{}), hashes: make([]guts.Node, blocks),
	}
	for i := range a.missing {
		a.missing[i].Store(int32(min(codec.Block, size-i*codec.Block)))
	}
	a.Filled(-len(header), len(header))
	if blocks > 1 {
		go a.write()
	}
	return a
}

// Filled says that a part of the data is final. It is safe for concurrent use.
func (a *Assembly) Filled(at, size int) {
	for at += len(a.header); size > 0; {
		block, n := at/codec.Block, min(size, codec.Block-at%codec.Block)
		if a.missing[block].Add(int32(-n)) == 0 {
			a.whole <- block
		}
		at, size = at+n, size-n
	}
}

func (a *Assembly) write() {
	defer close(a.done)
	if s := a.lease.store; len(a.data) >= minSpareSize && len(s.spares) == 0 {
		_ = s.Tidy() // the last round has only just made a model obsolete
	}
	if a.draft, a.err = a.lease.store.create(Model); a.err != nil {
		a.draft = nil
		return
	}
	for i := range a.whole {
		if a.dropped.Load() {
			return
		}
		block := a.block(i)
		a.hashes[i] = codec.SumBlock(i, block)
		if _, a.err = a.draft.WriteAt(block, int64(i)*codec.Block); a.err != nil {
			return
		}
		a.stored++
		a.progress(len(block))
	}
}

func (a *Assembly) block(i int) []byte {
	start := len(a.header)
	from, to := i*codec.Block, min((i+1)*codec.Block, start+len(a.data))
	if from < start {
		return slices.Concat(a.header[from:min(to, start)], a.data[:max(to-start, 0)])
	}
	return a.data[from-start : to-start : to-start]
}

// Finish stores the model, and holds it. If it fails, nothing is stored.
func (a *Assembly) Finish() (Blob, error) {
	if close(a.whole); len(a.hashes) == 1 {
		a.write()
	}
	if <-a.done; a.draft != nil {
		defer a.draft.Discard()
	}
	switch {
	case a.err != nil:
		return Blob{}, a.lease.store.writeError("", a.err)
	case a.dropped.Load() || a.stored < len(a.hashes):
		return Blob{}, errors.New("parts of the model never arrived")
	}
	return a.lease.commit(a.draft, Blob{Model, codec.SumBlocks(a.hashes)})
}

// Drop stores nothing. It waits for the write under way.
func (a *Assembly) Drop() {
	a.dropped.Store(true)
	_, _ = a.Finish()
}
