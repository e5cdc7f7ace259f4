package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, whose sync would wait for the journal.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// startFlush does not wait. A later sync reports whatever goes wrong.
func startFlush(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }
