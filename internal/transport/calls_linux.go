// The race detector learns from Go's own system calls that a read follows a write.

//go:build !race

package transport

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// systemCalls reads and writes a socket without telling Go's scheduler. Such a call
// never blocks, but one with a frame of weights lasts long enough for the scheduler
// to hand its work to another thread, again and again. With package net's own calls,
// a round of 40 MB in bench/round takes 6 to 15% more CPU time.
func systemCalls(c net.Conn) io.ReadWriter {
	if s, ok := c.(syscall.Conn); ok {
		if raw, err := s.SyscallConn(); err == nil {
			return rawSocket{raw}
		}
	}
	return c
}

type rawSocket struct{ conn syscall.RawConn }

func (s rawSocket) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	var errno syscall.Errno
	err = s.conn.Read(func(fd uintptr) bool {
		n, errno = call(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	if err = failure("read", err, errno); err == nil && n == 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s rawSocket) Write(p []byte) (written int, err error) {
	var errno syscall.Errno
	err = s.conn.Write(func(fd uintptr) bool {
		for errno = 0; errno == 0 && written < len(p); {
			var n int
			n, errno = call(syscall.SYS_WRITE, fd, p[written:])
			written += n
		}
		return errno != syscall.EAGAIN
	})
	return written, failure("write", err, errno)
}

func call(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

// failure gives an error the types that package net would.
func failure(op string, waiting error, errno syscall.Errno) error {
	if waiting != nil || errno == 0 {
		return waiting
	}
	return &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, errno)}
}
