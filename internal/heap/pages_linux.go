package heap

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// huge asks for large pages, which many systems give only on request. A round passes
// over a model several times, and with small pages it spends much of that time
// looking them up.
func huge(data []byte) { _ = unix.Madvise(data, unix.MADV_HUGEPAGE) }

func reserve(f *os.File, size int) error {
	// An attempt that fails would fill the disk first.
	var free unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &free) == nil && free.Blocks > 0 && uint64(size) > free.Bavail*uint64(free.Bsize) {
		return unix.ENOSPC
	}
	err := unix.Fallocate(int(f.Fd()), 0, 0, int64(size))
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINTR) {
		return fill(f, size)
	}
	return err
}
