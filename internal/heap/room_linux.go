package heap

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// growth covers the steps of 64 MiB in which Go's heap grows, and leaves as much
// again for whatever else the process needs next.
const growth = 128 << 20

// processLimits returns those that ulimit sets. They count what is mapped, of which
// the heap's idle bytes can be used again.
func processLimits(idle uint64) (all []limit) {
	for _, r := range []struct {
		resource, column int // of /proc/self/statm
		name             string
	}{
		{unix.RLIMIT_AS, 0, "this process's limit on address space (ulimit -v)"},
		{unix.RLIMIT_DATA, 5, "this process's limit on data (ulimit -d)"},
	} {
		var set unix.Rlimit
		if unix.Getrlimit(r.resource, &set) != nil || set.Cur == unix.RLIM_INFINITY {
			continue
		}
		// Without /proc, only the limit itself is known.
		var pages [6]uint64
		text, _ := os.ReadFile("/proc/self/statm")
		_, _ = fmt.Sscan(string(text), &pages[0], &pages[1], &pages[2], &pages[3], &pages[4], &pages[5])
		mapped := pages[r.column] * uint64(os.Getpagesize())
		all = append(all, limit{r.name, "raise it", set.Cur, mapped - min(mapped, idle) + growth, r.resource == unix.RLIMIT_AS})
	}
	return all
}
