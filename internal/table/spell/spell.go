// Package spell says when two names or values from a table are the same, and how one
// is written for people. It stands apart from the readers, so that a program which only
// compares study files does without their libraries.
package spell

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/p2pnode/p2pnode/internal/lazy"
)

// Key returns the form in which names and categories are compared: without
// regard to letter case, spacing or the way an accent is stored.
func Key(s string) string {
	if s = Tidy(s); IsASCII(s) {
		return strings.ToLower(s)
	}
	return norm.NFC.String(cases.Fold().String(s))
}

// Tidy drops what cannot be seen and makes each run of spaces one.
func Tidy(s string) string {
	s = strings.Map(func(r rune) rune {
		if !unicode.IsSpace(r) && (unicode.IsControl(r) || r == '\ufeff' || r == '\u200b') {
			return -1
		}
		return r
	}, s)
	return norm.NFC.String(strings.Join(strings.Fields(s), " "))
}

// IsASCII reports whether s is all ASCII.
func IsASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// Number spells a number in one way, whichever way a file spelled it.
func Number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

// Quote makes text from a file short, and safe to show on a terminal.
func Quote(s string) string {
	if short := fmt.Sprintf("%.60s", s); len(short) < len(s) {
		s = short + "…"
	}
	return strconv.Quote(s)
}

var plainWords = lazy.Regexp(`^-?[\pL\pN_]([\pL\pN_./-]| [\pL\pN_])*$`)

// YAML writes names or codes as they stand in a list of a study file.
func YAML(items ...string) string {
	spelled := make([]string, len(items))
	for i, item := range items {
		if spelled[i] = item; !plainWords().MatchString(item) || strings.EqualFold(item, "null") {
			spelled[i] = strconv.Quote(item)
		}
	}
	return strings.Join(spelled, ", ")
}

// List quotes up to limit items for a message, and counts the rest.
func List(items []string, limit int) string {
	quoted := make([]string, min(len(items), limit))
	for i := range quoted {
		quoted[i] = Quote(items[i])
	}
	list := strings.Join(quoted, ", ")
	if len(items) > limit {
		list += fmt.Sprintf(" and %d more", len(items)-limit)
	}
	return list
}
