//go:build !windows

package errno

import "syscall"

// The errors of sockets.
const (
	ConnRefused  = syscall.ECONNREFUSED
	AddrInUse    = syscall.EADDRINUSE
	AddrNotAvail = syscall.EADDRNOTAVAIL
)

var diskFull, heldOpen []error = []error{syscall.ENOSPC, syscall.EDQUOT}, nil
