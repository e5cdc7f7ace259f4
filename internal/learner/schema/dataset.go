package schema

import (
	"fmt"
	"math"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/table"
)

// maxDeviations is how far from the mean an input can be. One mistyped cell
// then cannot wreck a round.
const maxDeviations = 10

// The codes of cells that are none of a column's categories.
const (
	missing = -1
	unknown = -2
)

// A Dataset is a table's rows as a schema encodes them.
type Dataset struct {
	schema *Schema
	rows   []int // which of the table's
	// A row takes one cell for each feature. A category is kept as its index, so
	// that memory does not grow with the number of categories.
	cells   []float32
	targets []float64 // a class's code or the quantity itself; NaN for none
}

// Counts are the cells that Encode did not take as they were.
type Counts struct {
	Filled  int // empty, and so taken as the mean or as no category
	Unknown int // with a category that the schema lacks, and so taken as none
	Clipped int // more than ten standard deviations from the mean
}

// Encode reads the schema's columns from a table. The label may be absent.
func (s *Schema) Encode(t *table.Table) (*Dataset, Counts, error) {
	var counts Counts
	columns, err := s.find(t)
	if err != nil {
		return nil, counts, err
	}
	width := len(s.Features)
	d := &Dataset{
		schema:  s,
		rows:    rowsWhere(t.Rows, func(int) bool { return true }),
		cells:   make([]float32, t.Rows*width),
		targets: make([]float64, t.Rows),
	}
	for i, f := range s.Features {
		values, err := f.read(columns[i])
		if err != nil {
			return nil, counts, err
		}
		for row, v := range values {
			d.cells[row*width+i] = f.encode(v, &counts)
		}
	}
	if label := t.Find(s.Label.Name); label != nil {
		d.targets, err = s.Label.read(label)
		return d, counts, err
	}
	for row := range d.targets {
		d.targets[row] = math.NaN()
	}
	return d, counts, nil
}

// find returns the table's column for each feature.
func (s *Schema) find(t *table.Table) ([]*table.Column, error) {
	byKey := map[string]*table.Column{}
	for _, c := range t.Columns {
		byKey[table.Key(c.Name)] = c
	}
	delete(byKey, s.Label.Name)
	if t.Images() && len(byKey) != len(s.Features) {
		return nil, fmt.Errorf("the images in %s have %d pixels, and the model takes %d columns", t.Name, len(byKey), len(s.Features))
	}
	var columns []*table.Column
	var lacking []string
	for _, f := range s.Features {
		if columns = append(columns, byKey[f.Name]); byKey[f.Name] == nil {
			lacking = append(lacking, f.Name)
		}
	}
	if len(lacking) > 0 {
		return nil, fmt.Errorf("%s lacks %s, which the model takes; add each as a column, empty if need be. It has %s", t.Name, table.List(lacking, 20), t.Names())
	}
	return columns, nil
}

// read returns a column's numbers or the codes of its categories, with NaN for
// an empty cell.
func (c Column) read(from *table.Column) ([]float64, error) {
	if len(c.Categories) == 0 {
		return from.Numbers()
	}
	words, codes, err := from.Words()
	if err != nil {
		return nil, err
	}
	index := map[string]int{}
	for i, category := range c.Categories {
		index[table.Key(category)] = i
	}
	recode := make([]float64, len(words))
	for code, word := range words {
		recode[code] = unknown
		if i, ok := index[table.Key(word)]; ok {
			recode[code] = float64(i)
		}
	}
	values := make([]float64, len(codes))
	for row, code := range codes {
		if values[row] = math.NaN(); code != table.Missing {
			values[row] = recode[code]
		}
	}
	return values, nil
}

func (c Column) encode(v float64, counts *Counts) float32 {
	switch {
	case math.IsNaN(v):
		if counts.Filled++; len(c.Categories) > 0 {
			return missing
		}
		return 0
	case len(c.Categories) > 0:
		if v == unknown {
			counts.Unknown++
		}
		return float32(v)
	}
	z := c.standardize(v)
	if math.Abs(z) > maxDeviations {
		counts.Clipped++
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
	features := d.schema.Features
	cells := d.cells[d.rows[row]*len(features):][:len(features)]
	clear(x)
	at := 0
	for i, v := range cells {
		n := len(features[i].Categories)
		if n == 0 {
			x[at], n = v, 1
		} else if v >= 0 {
			x[at+int(v)] = 1
		}
		at += n
	}
}

// Target returns the index of a row's class, or its quantity standardized.
func (d *Dataset) Target(row int) float32 {
	v := d.targets[d.rows[row]]
	if !d.schema.Classifies() {
		v = d.schema.Label.standardize(v)
	}
	return float32(v)
}

// Pick returns the dataset of some rows. It shares their memory.
func (d *Dataset) Pick(rows []int) *Dataset {
	picked := *d
	picked.rows = make([]int, len(rows))
	for i, row := range rows {
		picked.rows[i] = d.rows[row]
	}
	return &picked
}

// Labeled returns the rows that a model can learn from: those with a label
// that, if it is a class, is one of the schema's.
func (d *Dataset) Labeled() *Dataset {
	return d.Pick(rowsWhere(d.Len(), func(row int) bool {
		v := d.targets[d.rows[row]]
		return !math.IsNaN(v) && (v != unknown || !d.schema.Classifies())
	}))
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
		return table.FormatNumber(v)
	}
	return strconv.FormatFloat(v, 'f', max(0, 5-int(math.Floor(math.Log10(s.Label.Scale)))), 64)
}

func (s *Schema) quantity(prediction float32) float64 {
	return s.Label.Mean + float64(float64(prediction)*s.Label.Scale)
}

// A Score says how well a model predicted the rows that have a label.
type Score struct {
	Rows     int      `json:"rows"`
	Accuracy *float64 `json:"accuracy,omitempty"` // for classes, from 0 to 1
	RMSE     *float64 `json:"rmse,omitempty"`     // for a quantity, in its units
	R2       *float64 `json:"r2,omitempty"`       // for a quantity that varies
}

// Score compares a prediction for each row with its label. A class that the
// schema lacks counts as wrong.
func (d *Dataset) Score(predictions []float32) Score {
	var score Score
	var right, squares float64
	for i, row := range d.rows {
		want := d.targets[row]
		if math.IsNaN(want) {
			continue
		}
		score.Rows++
		if !d.schema.Classifies() {
			miss := d.schema.quantity(predictions[i]) - want
			squares += float64(miss * miss)
		} else if float64(predictions[i]) == want {
			right++
		}
	}
	switch n := float64(score.Rows); {
	case n == 0:
	case d.schema.Classifies():
		score.Accuracy = new(right / n)
	default:
		score.RMSE = new(math.Sqrt(squares / n))
		if spread := momentsOf(d.targets, d.rows).Squares; spread > 0 {
			score.R2 = new(1 - squares/spread)
		}
	}
	return score
}

// String returns the score as a phrase.
func (s Score) String() string {
	var phrase string
	switch {
	case s.Accuracy != nil:
		phrase = fmt.Sprintf("accuracy %.1f%%", 100**s.Accuracy)
	case s.R2 != nil:
		phrase = fmt.Sprintf("RMSE %.4g, R² %.3f", *s.RMSE, *s.R2)
	case s.RMSE != nil:
		phrase = fmt.Sprintf("RMSE %.4g", *s.RMSE)
	default:
		return "no labeled row"
	}
	return phrase + " on " + count(s.Rows, "row", "rows")
}
