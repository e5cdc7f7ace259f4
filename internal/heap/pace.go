package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// frugalPercent is the GOGC at which one old model is enough to start a
	// collection. These cost little, since tensors hold no pointers.
	frugalPercent = 15
	// maxSlack is what the buffers of a round's streams can take. Collections that come sooner
	// empty their pools again and again.
	maxSlack = 24 << 20
	// leastHeap is where Go's first collection comes, at a GOGC of 100.
	leastHeap = 4 << 20
	// firstPercent lets a verb end before any collection, which would be a fifth of its start.
	firstPercent = 200
)

// pacer sets GOGC after each collection. Its methods but collected need the lock.
type pacer struct {
	sync.Mutex
	on, watching bool
	// largest is the most that has been expected, and percent what has last been set.
	largest int64
	percent int
}

var pace pacer

// BeFrugal lets models set the collector's pace, unless the user has set GOGC. Left to
// itself, the collector lets old models pile up until they equal the live
// ones. The setting holds for the whole process, so only a main package may ask.
func BeFrugal() {
	pace.Lock()
	defer pace.Unlock()
	if pace.on, pace.largest = os.Getenv("GOGC") == "", 0; pace.on {
		pace.set(firstPercent)
	}
}

// Expect tells of data that the caller is about to hold or move, such as a table.
func Expect(size int64) {
	pace.Lock()
	defer pace.Unlock()
	if pace.on && size >= slight && size > pace.largest {
		pace.largest = size
		pace.adjust()
	}
}

func (p *pacer) collected() {
	p.Lock()
	defer p.Unlock()
	if p.watching = false; p.on {
		p.adjust()
	}
}

func (p *pacer) adjust() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	p.set(percentFor(p.largest, int64(live[0].Value.Uint64())))
}

func (p *pacer) set(percent int) {
	// A change stops the world, so a small one is not worth it.
	if percent < p.percent*4/5 || percent > p.percent*5/4 {
		p.percent = percent
		debug.SetGCPercent(percent)
	}
	if !p.watching {
		p.watching = true
		runtime.AddCleanup(new(*byte), (*pacer).collected, p)
	}
}

// percentFor leaves room for the garbage of a round's streams, and for no old model that is large.
func percentFor(largest, live int64) int {
	least := 100
	if largest >= large {
		least = frugalPercent
	}
	return max(least, int(100*min(4*largest, maxSlack)/max(live, leastHeap)))
}
