package main

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// wakeLess lets the system end this process's sleeps up to half a millisecond late. Go's monitor
// thread otherwise wakes every 70 µs of a round, and each time takes a core from the
// round or from the trainer. A build with cgo cannot reach that thread, and stays as it is.
func wakeLess() {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond/2), 0)
}
