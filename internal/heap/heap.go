// Package heap finds memory for models, and keeps last round's from piling up as
// garbage.
package heap

import (
	"runtime"
	"runtime/metrics"
	"strings"
	"unsafe"
)

// large is the size from which a model matters beside the rest of a peer.
const large = 16 << 20

// Dirty returns size bytes that may hold anything, for a caller that overwrites them
// all. To zero them first would cost as much as a copy.
func Dirty(size int) []byte {
	if size < large {
		return make([]byte, size)
	}
	makeRoom(size)
	// A Builder is the one way to memory that Go has not zeroed.
	var b strings.Builder
	b.Grow(size)
	b.WriteByte(0)
	data := unsafe.Slice(unsafe.StringData(b.String()), size)
	huge(data)
	return data
}

// makeRoom collects garbage, so that a new model takes the place of an old one. Left
// to its own pace, the collector lets the heap reach twice what is live.
//
// A collection costs in proportion to the memory that holds pointers, and tensors
// hold none. In a program that has more of that than size, this does nothing. Nor does
// it in a heap too small for an old model beside the one in use.
func makeRoom(size int) {
	now := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(now)
	if scanned, held := now[0].Value.Uint64(), now[1].Value.Uint64(); scanned < uint64(size) && held >= 2*uint64(size) {
		runtime.GC()
	}
}
