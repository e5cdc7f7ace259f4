package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	// MetadataKey is where a model's metadata holds its schema.
	MetadataKey = "p2pnode.schema"
	maxInputs   = 1 << 16
	// maxSchemaBytes bounds the header of the model, which every round stores.
	maxSchemaBytes = 1 << 20
)

// ErrNoSchema means that a model did not come from the built-in learner.
var ErrNoSchema = errors.New("the model does not say which columns it takes, as those that p2pnode has trained on `data` do")

// A Schema says how a row becomes a model's inputs, and what its outputs mean.
type Schema struct {
	Version  int      `json:"version"`
	Sites    int      `json:"sites"` // that agreed on it
	Rows     int64    `json:"rows"`  // at those sites together, or 0 if the job was private
	Label    Column   `json:"label"`
	Features []Column `json:"features"` // in the order of the inputs

	// Codebook, if set, says how the columns are found and read in a file.
	Codebook codebook.Codebook `json:"codebook,omitempty"`
}

// A Column takes one input for each of its categories or, if it has none, one
// for its number: (value - Mean) / Scale, and 0 if Scale is.
type Column struct {
	Name       string   `json:"name"`
	Mean       float64  `json:"mean,omitempty"`
	Scale      float64  `json:"scale,omitempty"`
	Categories []string `json:"categories,omitempty"`
}

func (c Column) width() int { return max(1, len(c.Categories)) }

// Classifies reports whether the label is a class rather than a quantity.
func (s *Schema) Classifies() bool { return len(s.Label.Categories) > 0 }

// Outputs returns the number of a model's outputs.
func (s *Schema) Outputs() int { return s.Label.width() }

// Inputs returns the number of a model's inputs.
func (s *Schema) Inputs() (n int) {
	for _, c := range s.Features {
		n += c.width()
	}
	return n
}

// At returns the schema with which a site reads its table.
func (s *Schema) At(site string) (_ *Schema, err error) {
	own := *s
	own.Codebook, err = s.Codebook.At(site)
	return &own, err
}

// Has reports whether the model takes the named column as an input.
func (s *Schema) Has(name string) bool {
	key := spell.Key(name)
	return slices.ContainsFunc(s.Features, func(c Column) bool { return c.Name == key })
}

// String returns the schema as a model's metadata holds it.
func (s *Schema) String() string {
	stored := *s
	if stored.Version = plainVersion; s.Codebook != nil {
		stored.Version = studyVersion
	}
	data, err := json.Marshal(stored)
	if err != nil {
		panic(err) // the limits on profiles keep every number finite
	}
	return string(data)
}

// FromMetadata reads and checks the schema in a model's metadata.
func FromMetadata(metadata map[string]string) (*Schema, error) {
	text, ok := metadata[MetadataKey]
	if !ok {
		return nil, ErrNoSchema
	}
	if err := checkVersion("model's schema", []byte(text)); err != nil {
		return nil, err
	}
	var s Schema
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return nil, fmt.Errorf("the model's schema is malformed: %w", err)
	}
	if s.Sites < 1 || s.Rows < 0 || s.Rows == 0 && s.Codebook == nil || len(s.Features) == 0 || len(s.Features) > table.MaxColumns ||
		s.Inputs() > maxInputs || s.Outputs() > maxInputs || len(s.Label.Categories) == 1 {
		return nil, fmt.Errorf("the model's schema is malformed: it has %d sites, %d rows, %d inputs and %d classes", s.Sites, s.Rows, s.Inputs(), len(s.Label.Categories))
	}
	return &s, nil
}

// Merge makes the schema of the sites with these profiles, from the columns
// that they all have. It comes out the same, to the bit, in whatever order the
// profiles are given.
func Merge(profiles ...*Profile) (*Schema, error) {
	encoded := map[*Profile][]byte{}
	for _, p := range profiles {
		encoded[p] = p.Bytes()
	}
	profiles = slices.SortedFunc(slices.Values(profiles), func(a, b *Profile) int { return bytes.Compare(encoded[a], encoded[b]) })

	s := &Schema{Sites: len(profiles), Codebook: profiles[0].Codebook}
	var labels []Summary
	columns := map[string][]Summary{}
	for _, p := range profiles {
		s.Rows += p.Rows
		labels = append(labels, p.Label)
		for _, c := range p.Columns {
			columns[c.Name] = append(columns[c.Name], c)
		}
	}
	var err error
	if s.Label, err = mergeLabel(labels); err != nil {
		return nil, err
	}
	for _, name := range slices.SortedFunc(maps.Keys(columns), compareNames) {
		all := columns[name]
		if len(all) < len(profiles) {
			continue
		}
		numbers := slices.ContainsFunc(all, func(c Summary) bool { return c.numeric() })
		words := categoriesOf(all)
		switch {
		case numbers && len(words) > 0:
			return nil, fmt.Errorf("column %q holds numbers at one site and categories at another, such as %s; "+
				"name it in `categories` or `ignore` at every site, or %s", name, spell.List(words, 3), advice(name, openLevels(words)))
		case numbers, s.Codebook != nil && len(words) == 0:
			s.Features = append(s.Features, scaleOf(all))
		case len(words) > 0:
			s.Features = append(s.Features, Column{Name: name, Categories: words})
		}
	}
	if len(s.Features) == 0 {
		return nil, errors.New("the sites have no usable column in common but the label; compare what `dry-run` prints at each")
	}
	if size := len(s.String()); s.Inputs() > maxInputs || s.Outputs() > maxInputs || size > maxSchemaBytes {
		return nil, fmt.Errorf("the sites' columns make %d inputs and take %d bytes to describe, and the most is %d and %d; leave some out with `ignore`",
			s.Inputs(), size, maxInputs, maxSchemaBytes)
	}
	return s, nil
}

func mergeLabel(all []Summary) (Column, error) {
	name := all[0].Name
	classes, numbers := true, true
	for _, l := range all {
		if l.Name != name {
			return Column{}, fmt.Errorf("one site predicts %q and another %q; give all the same `label`", name, l.Name)
		}
		classes, numbers = classes && l.Categories != nil, numbers && l.numeric()
	}
	switch found := categoriesOf(all); {
	case classes && len(found) >= 2:
		return Column{Name: name, Categories: found}, nil
	case classes:
		return Column{}, fmt.Errorf("the label %q needs two classes, and all sites together share only [%s]; "+
			"a class with fewer than `min-count` rows at a site stays there. Pass `task` regression if it is a quantity, or %s",
			name, spell.List(found, 1), advice(name, "{levels: ["+cmp.Or(spell.YAML(found...), "ONE")+", OTHER]}"))
	case numbers:
		return scaleOf(all), nil
	}
	return Column{}, fmt.Errorf("the label %q is a quantity at one site and a class at another; correct it, or give all the same `task`", name)
}

func scaleOf(all []Summary) Column {
	var m Moments
	for _, c := range all {
		if c.Numbers != nil {
			m = m.merge(*c.Numbers)
		}
	}
	if m.Count == 0 {
		return Column{Name: all[0].Name}
	}
	return Column{Name: all[0].Name, Mean: m.Mean, Scale: m.deviation()}
}

// categoriesOf returns the union of the categories, each in one spelling. If all
// say yes or no, each answer is one category, however the sites write it.
func categoriesOf(all []Summary) []string {
	if !slices.ContainsFunc(all, func(c Summary) bool { return !slices.Equal(c.Categories, all[0].Categories) }) {
		return all[0].Categories // a codebook's levels keep their order
	}
	spellings := map[string]string{}
	for _, c := range all {
		for _, word := range c.Categories {
			key := spell.Key(word)
			spellings[key] = min(word, cmp.Or(spellings[key], word))
		}
	}
	words := slices.SortedFunc(maps.Values(spellings), compareKeys)
	answers := map[bool]string{}
	for _, word := range words {
		yes, ok := table.Truth(word)
		if !ok {
			return words
		}
		answers[yes] = cmp.Or(answers[yes], word)
	}
	return slices.SortedFunc(maps.Values(answers), compareKeys)
}

// compareNames is the order of the alphabet, except that pixel9 comes before
// pixel10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(
		strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)),
		cmp.Compare(len(a), len(b)),
		strings.Compare(a, b),
	)
}

func compareKeys(a, b string) int { return compareNames(spell.Key(a), spell.Key(b)) }
