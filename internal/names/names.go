// Package names says what a peer may be called, and how people are shown one. IDs
// stay what peers and programs go by.
package names

import (
	"errors"
	"fmt"

	"github.com/p2pnode/p2pnode/internal/lazy"
)

// MaxSize bounds a name, in bytes.
const MaxSize = 64

var (
	// A name can start no formula, flag or path, and holds nothing that a page, a
	// terminal or a list of names would take for its own.
	wellFormed = lazy.Regexp(`^[\pL\pN]( ?[\pL\pM\pN._-])*$`)
	likeAnID   = lazy.Regexp(`(?i)12D3Koo|16Uiu2H|[a-z0-9]{40}`)
)

// Check refuses what cannot be a peer's name.
func Check(name string) error {
	switch {
	case name == "":
		return errors.New("the name is empty; give one such as zurich")
	case len(name) > MaxSize:
		return fmt.Errorf("the name %.80q has %d bytes; give one of at most %d", name, len(name), MaxSize)
	case !wellFormed().MatchString(name):
		return fmt.Errorf("the name %+q must start with a letter or digit, and have only those, dots, hyphens, underscores and single spaces", name)
	case likeAnID().MatchString(name):
		return fmt.Errorf("the name %q looks like a peer's ID; give one such as zurich", name)
	}
	return nil
}
