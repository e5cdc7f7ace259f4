package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, whose sync would wait for the journal.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// startSync has the disk begin on a part of the file, and does not wait. Any error shows
// in the sync itself.
func (f *diskDraft) startSync(at, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), at, size, unix.SYNC_FILE_RANGE_WRITE)
}
