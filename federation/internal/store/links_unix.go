//go:build unix

package store

import (
	"io/fs"
	"syscall"
)

// onlyLink reports whether a plain file is known to have no other name.
func onlyLink(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 1 && info.Mode().IsRegular()
}
