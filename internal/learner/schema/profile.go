// Package schema lets sites agree on how rows become a model's inputs without
// showing one another a row. Each site describes its table in a [Profile],
// [Merge] makes one [Schema] of them all, and the schema encodes any table with
// those columns. How profiles travel is left to package learner.
package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"unicode/utf8"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// The versions of a profile or a schema. Each has the lowest that can say it, so
// that the first release reads all that it would not misread.
const (
	plainVersion = 1
	studyVersion = 2 // with a codebook, or with sums that are masked
)

// Limits on what a site says of its table.
const (
	MaxProfileBytes = 900 << 10
	maxCategories   = 100  // in one column
	maxClasses      = 1000 // in the label
	maxTextBytes    = 200  // in a name, a category or a class
	maxRows         = 1 << 31
)

// A Profile is all that a site tells the others about its table.
type Profile struct {
	Version int       `json:"version"`
	Rows    int64     `json:"rows"` // 0 in a private job
	Label   Summary   `json:"label"`
	Columns []Summary `json:"columns"` // by name

	Codebook codebook.Codebook `json:"codebook,omitempty"` // as the study file has it
}

// A Summary describes one column. A column with too few values to describe has
// neither Numbers nor Categories, and a label that could be either has both.
type Summary struct {
	Name       string   `json:"name"`
	Numbers    *Moments `json:"numbers,omitzero"`
	Categories []string `json:"categories,omitzero"` // empty, not nil, if all are rare
	Masked     bool     `json:"masked,omitempty"`    // it holds numbers, whose sums are not shown
}

func (s Summary) numeric() bool { return s.Numbers != nil || s.Masked }

// Moments are the sums from which a mean and a variance follow.
type Moments struct {
	Count   int64   `json:"count"`
	Mean    float64 `json:"mean"`
	Squares float64 `json:"squares"` // of the distances from the mean
}

// momentsOf sums the values. The explicit conversions here and in merge keep
// arm64 from fusing a product with the addition after it, which would round
// otherwise than amd64 does.
func momentsOf(values iter.Seq[float64]) Moments {
	var m Moments
	var origin, sum float64 // summing from the first value keeps a constant exact
	for v := range values {
		if m.Count == 0 {
			origin = v
		}
		m.Count++
		sum += v - origin
	}
	if m.Count == 0 {
		return m
	}
	m.Mean = origin + sum/float64(m.Count)
	for v := range values {
		m.Squares += float64((v - m.Mean) * (v - m.Mean))
	}
	return m
}

func (m Moments) deviation() float64 { return math.Sqrt(m.Squares / float64(m.Count)) }

// majority returns the value that over half of the values have, and how many those
// are, or none. It is Boyer and Moore's vote.
func majority(values iter.Seq[float64]) (usual float64, count int) {
	lead, all := 0, 0
	for v := range values {
		if all++; lead == 0 {
			usual = v
		}
		if lead--; v == usual {
			lead += 2
		}
	}
	for v := range values {
		if v == usual {
			count++
		}
	}
	if 2*count <= all {
		return 0, 0
	}
	return usual, count
}

// merge returns the moments of both sets of values together.
func (m Moments) merge(o Moments) Moments {
	if m.Count == 0 {
		return o
	}
	count := m.Count + o.Count
	share := float64(o.Count) / float64(count)
	d := o.Mean - m.Mean
	return Moments{
		Count:   count,
		Mean:    m.Mean + float64(d*share),
		Squares: m.Squares + o.Squares + float64(d*d*float64(m.Count)*share),
	}
}

// Bytes returns the profile as it travels.
func (p *Profile) Bytes() []byte {
	data, err := json.Marshal(p)
	if err != nil {
		panic(err) // only a number that is not finite fails, and none gets in
	}
	return data
}

// ParseProfile reads and checks another site's profile.
func ParseProfile(data []byte) (*Profile, error) {
	if len(data) > MaxProfileBytes {
		return nil, fmt.Errorf("the profile takes %d bytes; the most is %d", len(data), MaxProfileBytes)
	}
	if err := checkVersion("profile", data); err != nil {
		return nil, err
	}
	var p Profile
	if err := json.Unmarshal(data, &p); err != nil {
		return nil, fmt.Errorf("the profile is malformed: %w", err)
	}
	if p.Rows < 0 || p.Rows == 0 && p.Codebook == nil || p.Rows > maxRows || len(p.Columns) > table.MaxColumns {
		return nil, fmt.Errorf("the profile claims %d rows and %d columns", p.Rows, len(p.Columns))
	}
	if !p.Label.numeric() && p.Label.Categories == nil {
		return nil, errors.New("the profile says nothing of the label")
	}
	if err := p.Label.check(p.Rows, maxClasses); err != nil {
		return nil, err
	}
	for i, c := range p.Columns {
		if err := c.check(p.Rows, maxCategories); err != nil {
			return nil, err
		}
		if i > 0 && compareNames(p.Columns[i-1].Name, c.Name) >= 0 {
			return nil, fmt.Errorf("the profile has column %q twice or out of order", c.Name)
		}
	}
	return &p, nil
}

func (s Summary) check(rows int64, categories int) error {
	sound := shareable(s.Name) && s.Name == spell.Key(s.Name) && len(s.Categories) <= categories
	for _, c := range s.Categories {
		sound = sound && shareable(c)
	}
	if m := s.Numbers; m != nil {
		sound = sound && m.Count > 0 && m.Count <= rows && math.Abs(m.Mean) < 1e101 && m.Squares >= 0 && m.Squares < 1e220
	}
	if !sound {
		return fmt.Errorf("the profile's column %.60q is beyond the limits", s.Name)
	}
	return nil
}

func shareable(text string) bool {
	return len(text) <= maxTextBytes && utf8.ValidString(text) && spell.Key(text) != ""
}

// checkVersion looks at the version alone, since a newer format may differ in
// everything else.
func checkVersion(what string, data []byte) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("the %s is malformed: %w", what, err)
	}
	if head.Version < plainVersion || head.Version > studyVersion {
		return fmt.Errorf("the %s has version %d, and this p2pnode reads up to version %d; use the release that made it", what, head.Version, studyVersion)
	}
	return nil
}
