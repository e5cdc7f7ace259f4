//go:build !linux

package disk

import "os"

func hold(string) (release func()) { return func() {} }

func swap(string, string) bool { return false }

// Reserve sets space aside for a file that is about to be written, on Linux alone.
func Reserve(*os.File, int64) {}
