//go:build !unix

package store

import "io/fs"

// onlyLink reports whether a plain file is known to have no other name.
func onlyLink(fs.FileInfo) bool { return false }
