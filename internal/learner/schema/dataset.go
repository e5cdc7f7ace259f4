package schema

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// maxDeviations is how far from the mean an input can be. One mistyped cell
// then cannot wreck a round.
const maxDeviations = 10

// The codes of cells that are none of a column's categories.
const (
	missing = -1
	unknown = -2
)

// maxUnknownShown bounds the values that are listed for a column.
const maxUnknownShown = 10

// A Dataset is a table's rows as a schema encodes them. It reads through to the
// table, so that a column with few values takes no more memory.
type Dataset struct {
	schema *Schema
	rows   []int32                 // which of the table's
	cells  []func(row int) float32 // for each feature; a category is its index
	pixels []float32               // in place of cells for images, row by row, which trains faster
	label  func(row int) float64   // a class's code or the quantity itself; NaN for none
}

// Counts are the cells that Encode did not take as they were.
type Counts struct {
	Filled  int       // empty, and so taken as the mean or as no category
	Clipped int       // more than ten standard deviations from the mean
	Unknown []Unknown // the label's come last
}

// Unknown are the cells of one column with a category or class that the schema lacks.
// They count as empty.
type Unknown struct {
	Column string   `json:"column"`
	Label  bool     `json:"label,omitempty"`
	Cells  int      `json:"cells"`
	Values []string `json:"values"` // the first few
	Known  []string `json:"-"`
}

// A source is where a table has a column, and how its cells are read: as a number or
// the code of a category, and as NaN if they are empty.
type source struct {
	column *table.Column
	value  func(cell string) float64
}

// Encode reads the schema's columns from a table. The label may be absent. If the
// codebook differs by site, the schema must come from [Schema.At].
func (s *Schema) Encode(t *table.Table) (*Dataset, Counts, error) {
	var counts Counts
	find := s.find
	if s.Codebook != nil {
		find = s.findCoded
	}
	sources, err := find(t)
	if err != nil {
		return nil, counts, err
	}
	d := &Dataset{schema: s, rows: make([]int32, t.Rows), label: func(int) float64 { return math.NaN() }}
	for row := range d.rows {
		d.rows[row] = int32(row)
	}
	for i, f := range s.Features {
		d.cells = append(d.cells, mapCells(f, sources[i], &counts, func(v float64, rows int) float32 { return f.encode(v, rows, &counts) }))
	}
	if n := len(counts.Unknown); len(sources) > len(s.Features) {
		d.label = mapCells(s.Label, sources[len(s.Features)], &counts, func(v float64, _ int) float64 { return v })
		if len(counts.Unknown) > n {
			counts.Unknown[n].Label = true
		}
	}
	if t.Images() {
		d.pixels = make([]float32, 0, t.Rows*len(d.cells))
		for row := range t.Rows {
			for _, cell := range d.cells {
				d.pixels = append(d.pixels, cell(row))
			}
		}
	}
	return d, counts, nil
}

func mapCells[T any](c Column, from source, counts *Counts, encode func(v float64, rows int) T) func(row int) T {
	u := Unknown{Column: from.column.Name, Known: c.Categories}
	cells := table.Map(from.column, func(g table.Group) T {
		v := from.value(g.Cell)
		if v == unknown && len(c.Categories) > 0 {
			if u.Cells += g.Count; len(u.Values) < maxUnknownShown && !slices.Contains(u.Values, g.Cell) {
				u.Values = append(u.Values, g.Cell)
			}
		}
		return encode(v, g.Count)
	})
	if u.Cells > 0 {
		counts.Unknown = append(counts.Unknown, u)
	}
	return cells
}

// find returns a source for each feature, and then one for the label if it is there.
func (s *Schema) find(t *table.Table) ([]source, error) {
	byKey := map[string]*table.Column{}
	for _, c := range t.Columns {
		byKey[spell.Key(c.Name)] = c
	}
	columns, others := s.Features, len(byKey)
	if byKey[s.Label.Name] != nil {
		columns, others = s.columns(), others-1
	}
	if t.Images() && others != len(s.Features) {
		return nil, fmt.Errorf("the images in %s have %d pixels, and the model takes %d columns", t.Name, others, len(s.Features))
	}
	var lacking []string
	for _, f := range s.Features {
		if byKey[f.Name] == nil {
			lacking = append(lacking, f.Name)
		}
	}
	if len(lacking) > 0 {
		return nil, fmt.Errorf("%s lacks %s, which the model takes; add each as a column, empty if need be. It has %s", t.Name, spell.List(lacking, 20), t.Names())
	}
	var sources []source
	for _, c := range columns {
		value, err := c.reader(byKey[c.Name])
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{byKey[c.Name], value})
	}
	return sources, nil
}

// columns lists the features, and then the label.
func (s *Schema) columns() []Column { return append(slices.Clip(s.Features), s.Label) }

func (c Column) reader(from *table.Column) (func(cell string) float64, error) {
	if len(c.Categories) == 0 {
		return from.Numbers()
	}
	word, err := from.Words()
	code := c.coder()
	return func(cell string) float64 { return code(word(cell)) }, err
}

// coder returns a function that gives the code of a word. A column that only says
// yes or no takes any spelling of those.
func (c Column) coder() func(word string) float64 {
	codes := map[string]float64{"": math.NaN()}
	answers := map[bool]float64{}
	for i, category := range c.Categories {
		codes[spell.Key(category)] = float64(i)
		if yes, ok := table.Truth(category); ok {
			answers[yes] = float64(i)
		}
	}
	return func(word string) float64 {
		if code, ok := codes[spell.Key(word)]; ok {
			return code
		}
		if yes, ok := table.Truth(word); ok && len(answers) == len(c.Categories) {
			if code, ok := answers[yes]; ok {
				return code
			}
		}
		return unknown
	}
}

func (c Column) encode(v float64, rows int, counts *Counts) float32 {
	switch {
	case math.IsNaN(v):
		if counts.Filled += rows; len(c.Categories) > 0 {
			return missing
		}
		return 0
	case len(c.Categories) > 0:
		return float32(v)
	}
	z := c.standardize(v)
	if math.Abs(z) > maxDeviations {
		counts.Clipped += rows
		z = math.Copysign(maxDeviations, z)
	}
	return float32(z)
}

func (c Column) standardize(v float64) float64 {
	if c.Scale == 0 {
		return 0
	}
	return (v - c.Mean) / c.Scale
}

// Len returns the number of rows.
func (d *Dataset) Len() int { return len(d.rows) }

// Inputs writes a row's inputs into x.
func (d *Dataset) Inputs(row int, x []float32) {
	row = int(d.rows[row])
	clear(x)
	at := 0
	for i, cell := range d.cells {
		var v float32
		if d.pixels != nil {
			v = d.pixels[row*len(d.cells)+i]
		} else {
			v = cell(row)
		}
		n := len(d.schema.Features[i].Categories)
		if n == 0 {
			x[at], n = v, 1
		} else if v >= 0 {
			x[at+int(v)] = 1
		}
		at += n
	}
}

// Label returns the index of a row's class, or its quantity. It reports false for a
// row with no label, or with a class that the schema lacks.
func (d *Dataset) Label(row int) (float64, bool) {
	v := d.label(int(d.rows[row]))
	return v, !math.IsNaN(v) && (v != unknown || !d.schema.Classifies())
}

// Target returns the index of a row's class, or its quantity standardized.
func (d *Dataset) Target(row int) float32 {
	v, _ := d.Label(row)
	if !d.schema.Classifies() {
		v = d.schema.Label.standardize(v)
	}
	return float32(v)
}

// KeepLabeled drops the rows that a model cannot learn from.
func (d *Dataset) KeepLabeled() {
	kept := d.rows[:0]
	for i, row := range d.rows {
		if _, ok := d.Label(i); ok {
			kept = append(kept, row)
		}
	}
	d.rows = kept
}

// Split shuffles the rows, and returns the first n and the rest.
func (d *Dataset) Split(rng *rand.Rand, n int) (first, rest *Dataset) {
	rng.Shuffle(len(d.rows), func(i, j int) { d.rows[i], d.rows[j] = d.rows[j], d.rows[i] })
	first, rest = new(*d), new(*d)
	first.rows, rest.rows = d.rows[:n], d.rows[n:]
	return first, rest
}

// Decode returns a model's prediction as the label's column would hold it.
func (s *Schema) Decode(prediction float32) string {
	if s.Classifies() {
		return s.Label.Categories[int(prediction)]
	}
	// The digits that count are the first few of the spread, however far the
	// mean lies from zero.
	v := s.quantity(prediction)
	if s.Label.Scale == 0 {
		return spell.Number(v)
	}
	return strconv.FormatFloat(v, 'f', max(0, 5-int(math.Floor(math.Log10(s.Label.Scale)))), 64)
}

func (s *Schema) quantity(prediction float32) float64 {
	return s.Label.Mean + float64(float64(prediction)*s.Label.Scale)
}
