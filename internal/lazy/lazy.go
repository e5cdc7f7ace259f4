// Package lazy puts off work that would otherwise be part of every start of the program,
// which a script may start for each round.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles expr at the first call. That pays where it has Unicode classes, or is long.
func Regexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
