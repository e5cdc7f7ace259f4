//go:build !linux || race

package transport

import (
	"io"
	"net"
)

func systemCalls(c net.Conn) io.ReadWriter { return c }
