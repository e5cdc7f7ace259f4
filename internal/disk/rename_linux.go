package disk

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxFreeing bounds the replaced files that wait to be freed.
const maxFreeing = 16

var freeing atomic.Int32

// Rename is os.Rename, but frees the file that it replaces in the background. That
// can take as long as the disk needs for all else that it has been asked to write.
func Rename(from, to string) error {
	if freeing.Load() < maxFreeing {
		if old, err := unix.Open(to, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			freeing.Add(1)
			defer func() {
				go func() {
					_ = unix.Close(old)
					freeing.Add(-1)
				}()
			}()
		}
	}
	return os.Rename(from, to)
}

// swap gives each of two files the other's name, if it can. Unlike a rename over a
// file, it does not make ext4 write the new one out at once.
func swap(a, b string) bool {
	info, err := os.Lstat(b)
	return err == nil && info.Mode().IsRegular() && unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE) == nil
}
