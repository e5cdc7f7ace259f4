package heap

import (
	"fmt"
	"runtime"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/pbnjay/memory"
)

// A limit is a bound on this process's memory, in bytes. Go cannot recover from an
// allocation that passes one.
type limit struct {
	name, remedy string
	size, used   uint64
	// countsFiles says that a mapped file takes of it too.
	countsFiles bool
}

// containerLimit is a variable so that tests need no cgroup.
var containerLimit = memlimit.FromCgroup

// usage gives the bytes that Go holds for a purpose, and those that it could use again.
func usage() (used, idle uint64) {
	now := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(now)
	idle = now[1].Value.Uint64() + now[2].Value.Uint64()
	return now[0].Value.Uint64() - idle, idle
}

func limits() []limit {
	used, idle := usage()
	all := processLimits(idle)
	if size, err := containerLimit(); err == nil {
		all = append(all, limit{"this container's limit", "raise it", size, used, false})
	}
	if size := memory.TotalMemory(); size > 0 {
		all = append(all, limit{"this machine's memory", "use a larger machine", size, used, false})
	}
	return all
}

// Fits returns an error if a model of size bytes cannot fit in this process, even
// once all that it holds now is freed.
func Fits(size int) error {
	if size < large {
		return nil
	}
	for _, l := range limits() {
		if uint64(size) > l.size {
			return fmt.Errorf("the model needs %d MB, and %s is %d MB; %s", size/1e6, l.name, l.size/1e6, l.remedy)
		}
	}
	return nil
}

// makeRoom returns an error if size bytes do not fit beside what the process holds.
// Go's collector does not know the limits, so one is asked for before giving up.
func makeRoom(size int) error {
	if room(size, limits()) == nil {
		return nil
	}
	runtime.GC()
	return room(size, limits())
}

func room(size int, within []limit) error {
	for _, l := range within {
		if free := l.size - min(l.size, l.used); uint64(size) > free {
			return fmt.Errorf("the model needs %d MB, and only %d MB are free of %s, which is %d MB; %s, or move fewer models at once", size/1e6, free/1e6, l.name, l.size/1e6, l.remedy)
		}
	}
	return nil
}
