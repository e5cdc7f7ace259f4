// Package heap keeps last round's models from piling up as garbage.
package heap

import (
	"runtime"
	"runtime/metrics"
)

// large is the size from which a model matters beside the rest of a peer.
const large = 16 << 20

// MakeRoom collects garbage before a model of size bytes is allocated, so that it
// takes the place of an old one. Left to its own pace, the collector lets the
// heap reach twice what is live.
//
// A collection costs in proportion to the memory that holds pointers, and tensors
// hold none. In a program that has more of that than size, this does nothing.
func MakeRoom(size int64) {
	if size < large {
		return
	}
	scanned := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
	if metrics.Read(scanned); scanned[0].Value.Uint64() < uint64(size) {
		runtime.GC()
	}
}
