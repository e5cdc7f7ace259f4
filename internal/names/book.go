package names

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/unicode/norm"
)

// A book keeps the names of so many peers that are gone, and so many lists.
const maxGone, maxLists = 1024, 64

// Book holds what peers call themselves, and what the lists of this peer's own user
// call them. Only the lists are believed. The zero Book is empty, and safe for concurrent use.
type Book struct {
	mu       sync.Mutex
	claims   map[peer.ID]*claim
	hearings uint64
	lists    []list // the oldest first
	shown    Shown  // nil if it is out of date
}

type claim struct {
	name  string
	heard uint64 // the last of the hearings that had it
}

type list struct {
	key   string
	names map[peer.ID]string
}

// Hear takes what every member calls itself, which is nothing if that is no name.
func (b *Book) Hear(members iter.Seq2[peer.ID, []byte]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hearings++; b.claims == nil {
		b.claims = map[peer.ID]*claim{}
	}
	here := 0
	for id, name := range members {
		if c := b.claims[id]; c != nil && c.name == string(name) {
			c.heard, here = b.hearings, here+1
		} else if len(name) > 0 && len(name) <= MaxSize && Check(string(name)) == nil {
			b.claims[id], b.shown, here = &claim{string(name), b.hearings}, nil, here+1
		} else if c != nil {
			delete(b.claims, id)
			b.shown = nil
		}
	}
	if over := len(b.claims) - here - maxGone; over > 0 {
		byAge := slices.SortedFunc(maps.Keys(b.claims), func(p, q peer.ID) int { return cmp.Compare(b.claims[p].heard, b.claims[q].heard) })
		for _, id := range byAge[:over] {
			delete(b.claims, id)
		}
		b.shown = nil
	}
}

// List replaces the list of this key. Each of its names has passed Check.
func (b *Book) List(key string, names map[peer.ID]string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lists, b.shown = slices.DeleteFunc(b.lists, func(l list) bool { return l.key == key }), nil
	if len(names) > 0 {
		b.lists = append(b.lists[max(0, len(b.lists)+1-maxLists):], list{key, names})
	}
}

// Shown says how to show each peer that has a name. No two are shown alike.
//
// Once there is a list, a name that stands alone is a listed one. Any other is marked,
// by brackets that no name can hold, so a look-alike letter deceives nobody. A claim to
// a listed name itself is not shown at all.
func (b *Book) Shown() Shown {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shown != nil {
		return b.shown
	}
	listed, reserved := map[peer.ID]string{}, map[string]bool{}
	for _, l := range b.lists {
		maps.Copy(listed, l.names)
		for _, name := range l.names {
			reserved[fold(name)] = true
		}
	}
	all := maps.Clone(listed)
	for id, c := range b.claims {
		if listed[id] == "" && !reserved[fold(c.name)] {
			all[id] = c.name
		}
	}
	bearers := map[string]int{}
	for _, name := range all {
		bearers[fold(name)]++
	}
	b.shown = Shown{}
	for id, name := range all {
		var marks []string
		if len(listed) > 0 && listed[id] == "" {
			marks = append(marks, "unlisted")
		}
		if text := id.String(); bearers[fold(name)] > 1 {
			marks = append(marks, text[max(0, len(text)-6):])
		}
		if marks != nil {
			name += " (" + strings.Join(marks, ", ") + ")"
		}
		b.shown[id] = name
	}
	return b.shown
}

func fold(name string) string { return strings.ToLower(norm.NFKC.String(name)) }
