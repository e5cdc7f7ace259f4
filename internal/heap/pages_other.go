//go:build !linux

package heap

import "os"

func huge([]byte) {}

func reserve(f *os.File, size int) error { return fill(f, size) }
