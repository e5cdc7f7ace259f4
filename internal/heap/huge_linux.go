package heap

import "golang.org/x/sys/unix"

// huge asks for large pages, which many systems give only on request. A round passes
// over a model several times, and with small pages it spends much of that time
// looking them up.
func huge(data []byte) { _ = unix.Madvise(data, unix.MADV_HUGEPAGE) }
