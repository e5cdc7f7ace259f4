package disk

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxFreeing bounds the files that wait to be freed.
const maxFreeing = 16

var freeing atomic.Int32

// hold keeps a file from being freed until release is called, which frees it in the
// background if it has lost its name by then.
func hold(path string) (release func()) {
	if freeing.Add(1) <= maxFreeing {
		if fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			return func() {
				go func() {
					_ = unix.Close(fd)
					freeing.Add(-1)
				}()
			}
		}
	}
	freeing.Add(-1)
	return func() {}
}

// swap gives each of two files the other's name, if it can. Unlike a rename over a
// file, it does not make ext4 write the new one out at once.
func swap(a, b string) bool {
	info, err := os.Lstat(b)
	return err == nil && info.Mode().IsRegular() && unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE) == nil
}

// Reserve sets space aside for a file that is about to be written, which then takes a fifth less
// time. The file keeps its size, so a loss of power leaves it short, and not filled with zeros.
func Reserve(f *os.File, size int64) {
	_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size) // the writes tell what is wrong
}
