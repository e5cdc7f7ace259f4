package errno

import "golang.org/x/sys/windows"

// The errors of sockets.
const (
	ConnRefused  = windows.WSAECONNREFUSED
	AddrInUse    = windows.WSAEADDRINUSE
	AddrNotAvail = windows.WSAEADDRNOTAVAIL
)

var (
	diskFull = []error{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}
	heldOpen = []error{windows.ERROR_SHARING_VIOLATION, windows.ERROR_ACCESS_DENIED}
)
