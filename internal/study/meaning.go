package study

import (
	"crypto/sha256"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/lazy"
)

// Hash is the SHA-256, in hex, of what the file means. So it is the same at every site.
func (s *Study) Hash() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", s.Name, s.Sites, s.Meaning))) // maps print in the order of their keys
}

// compare adds a section to Meaning as it is written, without knowing what it says.
func (s *Study) compare(section string, n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return errorAt(n, `%s is %s; give each of them a line "name: {...}"`, section, show(n))
	}
	for key, value := range entries(n) {
		s.flatten(place(section, key.Value), "", value)
	}
	return nil
}

// formulaKeys are the keys whose values are formulas.
var formulaKeys = []string{"glm", "cox", "boost"}

var aroundOperator = regexp.MustCompile(`\s*([~+:*()-])\s*`)

// flatten adds the value of a key to Meaning.
func (s *Study) flatten(at, key string, n *yaml.Node) {
	switch {
	case n.Kind == yaml.MappingNode && len(n.Content) > 0:
		var order []string
		for key, value := range entries(n) {
			order = append(order, oneLine(key))
			s.flatten(place(at, key.Value), key.Value, value)
		}
		if key == "levels" { // the first is the reference
			s.Meaning[at] = "[" + strings.Join(order, ", ") + "]"
		}
	case slices.Contains(formulaKeys, key) && n.Kind == yaml.ScalarNode:
		s.Meaning[at] = aroundOperator.ReplaceAllString(strings.Join(strings.Fields(n.Value), " "), "$1")
	default:
		s.Meaning[at] = oneLine(n)
	}
}

var (
	bareWord = lazy.Regexp(`^[\pL\pN_-]+$`)
	decimal  = lazy.Regexp(`^[-+]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][-+]?\d{1,2})?$`)
)

// place names a key below another place.
func place(above, key string) string { return above + "." + quote(key) }

func quote(text string) string {
	if bareWord().MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// oneLine writes a value on one line. Equal numbers give equal texts, and quotes do not count.
func oneLine(n *yaml.Node) string {
	var items []string
	switch {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			items = append(items, oneLine(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case n.Kind == yaml.MappingNode || isNull(n):
		for key, value := range entries(n) {
			items = append(items, fmt.Sprintf("%s: %s", quote(key.Value), oneLine(value)))
		}
		slices.Sort(items)
		return "{" + strings.Join(items, ", ") + "}"
	case decimal().MatchString(n.Value):
		number, _ := new(big.Rat).SetString(n.Value)
		digits, _ := number.FloatPrec()
		return number.FloatString(digits)
	}
	return quote(n.Value)
}
