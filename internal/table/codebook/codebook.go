// Package codebook holds what a study says of its columns. The study file's syntax
// is left to package study, and reading a site's table by it to package table.
package codebook

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// Limits on a study's columns, and on a table's.
const (
	MaxColumns   = 4096
	MaxTextBytes = 200   // in the name of a column or a level
	MaxMagnitude = 1e100 // keeps a sum of squares finite
)

// A Codebook lists a study's columns, in the order of the study file. Its JSON is
// stored in models.
type Codebook []Column

// A Column holds one of its Levels or, if it has none, a number.
type Column struct {
	Name    string   `json:"name"`
	From    []string `json:"from,omitempty"` // its names in a file, if those are others
	Levels  []Level  `json:"levels,omitempty"`
	Missing []string `json:"missing,omitempty"` // codes for no value, as a file has them

	// A number is the file's times Scale, if that is set, plus Offset. Range
	// applies to the result.
	Scale      float64     `json:"scale,omitempty"`
	Offset     float64     `json:"offset,omitempty"`
	Range      *[2]float64 `json:"range,omitempty"`
	Outside    Treatment   `json:"outside,omitempty"`
	BelowLimit Treatment   `json:"below_limit,omitempty"`
	AboveLimit Treatment   `json:"above_limit,omitempty"`

	// At has the whole column as it is at the sites where it differs.
	At map[string]Column `json:"at,omitempty"`
}

// A Level is one value of a column of categories.
type Level struct {
	Name  string   `json:"name"`
	Codes []string `json:"codes,omitempty"`
}

// A Treatment says what becomes of a value that is out of range or past a
// detection limit. With none, such a value is a fault.
type Treatment string

// The treatments.
const (
	Missing Treatment = "missing"
	Clamp   Treatment = "clamp" // the nearer end of the range
	Limit   Treatment = "limit"
	Half    Treatment = "half" // of the limit
	Zero    Treatment = "zero"
)

// Find returns the column of that name, whatever its letter case and spacing, or nil.
func (b Codebook) Find(name string) *Column {
	key := spell.Key(name)
	for i := range b {
		if spell.Key(b[i].Name) == key {
			return &b[i]
		}
	}
	return nil
}

// Sites lists the sites at which some column differs.
func (b Codebook) Sites() []string {
	var sites []string
	for _, c := range b {
		sites = slices.AppendSeq(sites, maps.Keys(c.At))
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// At returns the codebook as it applies at a site. A site with no name could be
// one that has other units, so it is refused if there are any.
func (b Codebook) At(site string) (Codebook, error) {
	if sites := b.Sites(); site == "" && len(sites) > 0 {
		return nil, fmt.Errorf("the study reads some columns otherwise at %s; say with `name` whose table this is", spell.List(sites, 10))
	}
	own := slices.Clone(b)
	for i, c := range own {
		for name, there := range c.At {
			if spell.Key(name) == spell.Key(site) {
				own[i] = there
			}
		}
		own[i].At = nil
	}
	return own, nil
}

// Header returns the names that a file's columns have if it has no header.
func (b Codebook) Header() []string {
	var names []string
	seen := map[string]bool{}
	for _, c := range b {
		if name := c.Sources()[0]; !seen[spell.Key(name)] {
			names, seen[spell.Key(name)] = append(names, name), true
		}
	}
	return names
}

// Sources lists the names under which a file may have the column. One that has
// the study's own name is likely to have its units too, and must not be converted.
func (c Column) Sources() []string {
	if len(c.From) > 0 && (c.Scale != 0 || c.Offset != 0) {
		return c.From
	}
	return append(slices.Clone(c.From), c.Name)
}

// LevelNames returns nil for a column of numbers.
func (c Column) LevelNames() (names []string) {
	for _, l := range c.Levels {
		names = append(names, l.Name)
	}
	return names
}

// NoLevel is the meaning of a code for a missing value.
const NoLevel = -1

// Codes gives the index of each code's level, by CodeKey. It fails on a code that has
// two meanings.
func (c Column) Codes() (map[string]int, error) {
	codes := map[string]int{}
	for _, code := range c.Missing {
		codes[CodeKey(code)] = NoLevel
	}
	for i, l := range c.Levels {
		own := l.Codes
		if len(own) == 0 {
			own = []string{l.Name}
		}
		for _, code := range own {
			if other, taken := codes[CodeKey(code)]; taken && other != i {
				meaning := "missing"
				if other != NoLevel {
					meaning = spell.Quote(c.Levels[other].Name)
				}
				return nil, errors.New("the code " + spell.Quote(code) + " stands for both " + meaning + " and " + spell.Quote(l.Name) + "; keep one")
			}
			codes[CodeKey(code)] = i
		}
	}
	// A word stands for the level of that name. A number may be a site's code for another.
	for i, l := range c.Levels {
		if _, taken := codes[CodeKey(l.Name)]; !taken && !isNumber(l.Name) {
			codes[CodeKey(l.Name)] = i
		}
	}
	return codes, nil
}

// CodeKey returns the form in which a study's codes are compared: 1.0 is 1, and F is f.
func CodeKey(code string) string {
	if isNumber(code) {
		v, _ := strconv.ParseFloat(code, 64)
		return spell.Number(v + 0)
	}
	return spell.Key(code)
}

func isNumber(code string) bool {
	v, err := strconv.ParseFloat(code, 64)
	return err == nil && v > -MaxMagnitude && v < MaxMagnitude
}
