//go:build !linux

package disk

import "os"

// Rename is os.Rename.
func Rename(from, to string) error { return os.Rename(from, to) }

func swap(string, string) bool { return false }
