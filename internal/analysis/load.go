package analysis

import (
	"cmp"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
)

func newSite(st *study.Study) *Site {
	s := &Site{study: st, policy: policy{cmp.Or(st.MinCount, defaultMinCount), st.SiteLevel}, progress: func(string) {}}
	s.book = slices.SortedFunc(slices.Values(st.Columns), func(a, b codebook.Column) int { return strings.Compare(a.Name, b.Name) })
	return s
}

// readColumns returns each column's numbers or the indexes of its levels, with NaN for
// missing, by its name. The codebook must come from [codebook.Codebook.At].
func readColumns(t *table.Table, book codebook.Codebook) (map[string][]float64, error) {
	variables, err := t.Read(book)
	if err != nil {
		return nil, err
	}
	columns := map[string][]float64{}
	for _, v := range variables {
		value, values := table.Map(v.Source, func(g table.Group) float64 { return v.Value(g.Cell) }), make([]float64, t.Rows)
		for row := range values {
			values[row] = value(row)
		}
		columns[v.Name] = values
	}
	return columns, nil
}
