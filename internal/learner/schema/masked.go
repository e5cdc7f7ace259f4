package schema

import (
	"math"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// Terms returns a site's part of the secure sum that scales the schema's numbers: for
// each column in turn their count, their sum and the sum of their squares. It has
// zeros for a column of categories.
func (s *Schema) Terms(findings []Finding) []float64 {
	own := map[string]Moments{}
	for _, f := range findings {
		if f.Role != LeftOut {
			own[spell.Key(f.Column)] = f.moments
		}
	}
	var terms []float64
	for _, c := range s.columns() {
		var m Moments
		if len(c.Categories) == 0 {
			m = own[c.Name]
		}
		sum := float64(float64(m.Count) * m.Mean)
		terms = append(terms, float64(m.Count), sum, m.Squares+float64(sum*m.Mean))
	}
	return terms
}

// Scale sets the means and scales from the total of all sites' Terms. A column that
// rests on fewer than minCount rows gets neither.
func (s *Schema) Scale(total []float64, minCount int) {
	for i := range s.Features {
		s.Features[i].scale(total[3*i:], minCount)
	}
	s.Label.scale(total[3*len(s.Features):], minCount)
}

func (c *Column) scale(sums []float64, minCount int) {
	// The squares are right to about 1e-15, so a smaller variance than this is rounding.
	const least = 1e-13
	c.Mean, c.Scale = 0, 0
	if n := sums[0]; n >= float64(minCount) {
		c.Mean = sums[1] / n
		if variance := sums[2]/n - float64(c.Mean*c.Mean); variance > least*c.Mean*c.Mean {
			c.Scale = math.Sqrt(variance)
		}
	}
}
