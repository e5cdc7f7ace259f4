// Package heap finds memory for models within the process's limits, and past a budget
// in files. It leaves the collection of old ones to Go, at a pace that a program may quicken.
package heap

import (
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

const (
	// large is the size from which a model matters beside the rest of a peer.
	large = 16 << 20
	// frugalPercent is the GOGC at which one old model is enough to start a
	// collection. These cost little, since tensors hold no pointers.
	frugalPercent = 15
)

var frugal atomic.Bool

// BeFrugal has the first large model lower GOGC, unless the user has set it. Left to
// its own pace, the collector lets old models pile up until they equal the live
// ones. The setting holds for the whole process, so only a main package may ask.
func BeFrugal() { frugal.Store(os.Getenv("GOGC") == "") }

// Expect tells of data that the caller is about to hold, such as a table. If it is
// large, it lowers GOGC as a large model does.
func Expect(size int64) {
	if size >= large && frugal.Swap(false) {
		debug.SetGCPercent(frugalPercent)
	}
}

// taking keeps two callers from counting on the same room.
var taking sync.Mutex

// Take returns size zeros for a model, or an error if a limit leaves no room for them.
func Take(size int) ([]byte, error) {
	if size < large {
		return make([]byte, size), nil
	}
	taking.Lock()
	defer taking.Unlock()
	if err := makeRoom(size); err != nil {
		return nil, err
	}
	Expect(int64(size))
	data := make([]byte, size)
	huge(data)
	return data, nil
}
