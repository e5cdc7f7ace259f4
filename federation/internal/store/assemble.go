package store

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"lukechampine.com/blake3/guts"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/heap"
)

// backlog bounds the blocks that wait for the disk where memory is short.
const backlog = 32

// flushEvery is after how many blocks the disk is set to work on an urgent file.
const flushEvery = 32

var blockPool = sync.Pool{New: func() any { return new([codec.Block]byte) }}

// Assembly stores a model while its parts arrive, in any order, so that little is
// left to write or hash after the last. Those who fill it wait for the disk only if
// the model is neither in memory nor would fit there.
type Assembly struct {
	lease        *Lease
	header, data []byte
	size         int // of the file
	progress     func(int)
	// urgent says that a vote will wait until the file is on stable storage.
	urgent  bool
	missing []atomic.Int32 // bytes, of each block of the file
	// copies has the blocks that are begun and not yet written, if there is no data.
	copies  []atomic.Pointer[[codec.Block]byte]
	whole   chan int // blocks that are yet to be written
	dropped atomic.Bool

	// The writer has these until it closes done.
	done   chan struct{}
	draft  Draft
	hashes []guts.Node
	stored int // blocks
	err    error
}

// Assemble starts a model's file, of header and then size bytes. If those come to lie in
// data, it reads each part there once told that it is Filled. With nil it takes copies.
// progress is told of each piece written. The caller must call Finish or Drop, once, after
// the last Filled.
func (l *Lease) Assemble(header []byte, size int, data []byte, progress func(int)) *Assembly {
	size += len(header)
	heap.Expect(int64(size))
	blocks := (size + codec.Block - 1) / codec.Block
	a := &Assembly{
		lease: l, header: header, data: data, size: size, progress: progress, missing: make([]atomic.Int32, blocks),
		done: make(chan struct{}), hashes: make([]guts.Node, blocks), urgent: l.store.History().Head().Secure(),
	}
	waiting := blocks
	if data == nil {
		if a.copies = make([]atomic.Pointer[[codec.Block]byte], blocks); !heap.Affords(size) {
			waiting = backlog
		}
	}
	a.whole = make(chan int, waiting)
	for i := range a.missing {
		a.missing[i].Store(int32(min(codec.Block, size-i*codec.Block)))
	}
	if blocks > 1 {
		go a.write()
	}
	a.Filled(-len(header), header)
	return a
}

// Filled takes a part of the data that is final. It is safe for concurrent use.
func (a *Assembly) Filled(at int, part []byte) {
	for at += len(a.header); len(part) > 0; {
		block, n := at/codec.Block, min(len(part), codec.Block-at%codec.Block)
		if a.copies != nil {
			if a.copies[block].Load() == nil {
				a.copies[block].CompareAndSwap(nil, blockPool.Get().(*[codec.Block]byte))
			}
			copy(a.copies[block].Load()[at%codec.Block:], part[:n])
		}
		if a.missing[block].Add(int32(-n)) == 0 {
			a.whole <- block
		}
		at, part = at+n, part[n:]
	}
}

func (a *Assembly) write() {
	defer close(a.done)
	if s := a.lease.store; a.size >= minSpareSize && len(s.spares) == 0 {
		_ = s.Tidy() // the last round has only just made a model obsolete
	}
	if a.draft, a.err = a.lease.store.create(Model); a.err != nil {
		a.draft = nil
	}
	for i := range a.whole {
		if a.err == nil && !a.dropped.Load() {
			a.err = a.store(i)
		}
		if a.copies != nil {
			blockPool.Put(a.copies[i].Swap(nil))
		}
	}
}

func (a *Assembly) store(i int) error {
	block := a.block(i)
	a.hashes[i] = codec.SumBlock(i, block)
	if _, err := a.draft.WriteAt(block, int64(i)*codec.Block); err != nil {
		return err
	}
	if a.stored++; a.urgent && a.stored%flushEvery == 0 {
		if f, ok := a.draft.(interface{ Fd() uintptr }); ok {
			startFlush(f.Fd())
		}
	}
	a.progress(len(block))
	return nil
}

func (a *Assembly) block(i int) []byte {
	start := len(a.header)
	from, to := i*codec.Block, min((i+1)*codec.Block, a.size)
	switch {
	case a.copies != nil:
		return a.copies[i].Load()[: to-from : to-from]
	case from < start:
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
