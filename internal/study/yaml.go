package study

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Bounds on a file with its aliases written out, where each value is charged the keys
// that lead to it.
const (
	maxExpanded = 8 << 20
	maxDepth    = 16
	valueCost   = 32
)

// load returns a file's text, and its one mapping with the aliases written out.
func load(data []byte) (string, *yaml.Node, error) {
	if len(data) > MaxSize {
		return "", nil, fmt.Errorf("the study file is over %d KiB, which is the limit", MaxSize>>10)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil || bytes.ContainsRune(data, 0) {
		return "", nil, errors.New("the study file is not UTF-8 text; save it as that")
	}
	var top *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", nil, syntaxError(data, err)
		}
		switch content := document.Content[0]; {
		case isNull(content):
		case top != nil:
			return "", nil, errorAt(content, "a second document starts; remove the --- before it")
		case content.Kind != yaml.MappingNode:
			return "", nil, errorAt(content, `a study file is YAML, with lines such as "name: heart" that have a space after the colon`)
		default:
			top = content
		}
	}
	if top == nil {
		return "", nil, errors.New(`the study file is empty; it has lines such as "name: heart"`)
	}
	budget := maxExpanded
	top, err = expand(top, 0, 0, &budget)
	return string(data), top, err
}

func syntaxError(data []byte, err error) error {
	remedy := `write "key: value", indent with spaces, close each bracket, and put a value with * or ": " in 'single quotes'`
	if bytes.ContainsRune(data, '\u00a0') {
		remedy = "the file has no-break spaces, as pasted text does; make them plain ones"
	}
	return fmt.Errorf("%.300s; %s", strings.TrimPrefix(err.Error(), "yaml: "), remedy)
}

// expand copies n with its aliases and merges written out. place is the length of the
// keys that lead to it.
func expand(n *yaml.Node, depth, place int, budget *int) (*yaml.Node, error) {
	line := n
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if *budget -= valueCost + place + len(n.Value); *budget < 0 {
		return nil, errorAt(line, "with its aliases written out, the study file is over %d MiB; use fewer of them", maxExpanded>>20)
	} else if depth > maxDepth {
		return nil, errorAt(line, "values are nested more than %d deep, or an alias is inside its own anchor", maxDepth)
	}
	out := *n
	out.Content = nil
	for i, child := range n.Content {
		below := place
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			below += len(out.Content[i-1].Value)
		}
		child, err := expand(child, depth+1, below, budget)
		if err != nil {
			return nil, err
		}
		out.Content = append(out.Content, child)
	}
	if n.Kind == yaml.MappingNode {
		return &out, merge(&out)
	}
	return &out, nil
}

// merge checks a mapping's keys, and replaces each << with the entries that it brings.
func merge(n *yaml.Node) error {
	var content, sources []*yaml.Node
	lines := map[string]int{}
	for key, value := range entries(n) {
		switch earlier, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return errorAt(key, "a key is a list or a section; put one with brackets in 'single quotes'")
		case repeated:
			return errorAt(key, "%.80q is already set in line %d; keep one", key.Value, earlier)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			sources = value.Content
		case key.Tag == "!!merge":
			sources = []*yaml.Node{value}
		default:
			content = append(content, key, value)
		}
		lines[key.Value] = key.Line
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return errorAt(source, "<< takes the alias of a section, and not %s", show(source))
		}
		for key, value := range entries(source) {
			if _, own := lines[key.Value]; !own {
				content, lines[key.Value] = append(content, key, value), key.Line
			}
		}
	}
	n.Content = content
	return nil
}

// entries gives a mapping's keys and values, in the file's order.
func entries(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(n.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// checkKeys refuses all but a mapping whose keys are known. what names it for people.
func checkKeys(n *yaml.Node, what string, known ...string) error {
	if n.Kind != yaml.MappingNode {
		return errorAt(n, "%s is %s, and must be a section with some of %s", what, show(n), strings.Join(known, ", "))
	}
	for key := range entries(n) {
		if !slices.Contains(known, key.Value) {
			return errorAt(key, "%.80q is no key of %s; %s", key.Value, what, suggest(key.Value, known))
		}
	}
	return nil
}

// suggest says what may have been meant by a word that is not among known.
func suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 80)])
	distance := func(k string) int { return levenshtein.ComputeDistance(word, k) }
	if near := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) }); distance(near) <= 2 {
		return "did you mean " + near + "?"
	}
	return "it has " + strings.Join(known, ", ")
}

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func wholeNumber(n *yaml.Node) (int, bool) {
	number, err := strconv.Atoi(n.Value)
	return number, err == nil
}

// show cites a value in an error.
func show(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a section"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.Value == "":
		return "empty"
	}
	return fmt.Sprintf("%.80q", n.Value)
}
