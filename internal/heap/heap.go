// Package heap finds memory for models within the process's limits, and past a budget
// in files. It leaves the collection of old ones to Go, at a pace that a program may quicken.
package heap

import "sync"

// large is the size from which a model matters beside the rest of a peer.
const large = 16 << 20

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
