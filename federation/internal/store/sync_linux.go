package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, whose sync would wait for the journal.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }
