//go:build !linux && !darwin

package transport

import "net"

func limitUnsent(net.Conn) {}
