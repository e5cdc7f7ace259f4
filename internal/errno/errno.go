// Package errno names the system's errors that have a remedy. On Windows the names in
// package syscall are made up, and no call ever returns them.
package errno

import (
	"errors"
	"slices"
)

// DiskFull reports whether err says that a disk, or the user's share of it, is full.
func DiskFull(err error) bool { return isAny(err, diskFull) }

// HeldOpen reports whether err may mean no more than that the file is open elsewhere,
// which on Windows alone keeps it from being renamed over or removed.
func HeldOpen(err error) bool { return isAny(err, heldOpen) }

func isAny(err error, kinds []error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}
