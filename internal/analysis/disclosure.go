package analysis

import (
	"fmt"
	"math"
	"slices"
)

const (
	// defaultMinCount applies to a study that gives none.
	defaultMinCount = 3
	// minHidden is the fewest sites among which a total hides each one's part.
	minHidden = 3
	// rowsPerTerm is the fewest rows that a model needs for each of its terms.
	rowsPerTerm = 3
)

// A policy says what may be published.
type policy struct {
	minCount  int
	siteLevel bool
}

// small reports whether a number of rows is too few to publish, or to publish anything of.
// That there are none may be said.
func (p policy) small(rows int64) bool { return rows > 0 && rows < int64(p.minCount) }

// count returns a count that stands alone, as it may be published.
func (p policy) count(rows int64) Count {
	if p.small(rows) {
		return Suppressed
	}
	return Count(rows)
}

// checkTerms refuses a model whose estimates could give back its rows.
func (p policy) checkTerms(terms int, rows int64) error {
	if int64(terms)*rowsPerTerm > rows {
		return fmt.Errorf("the model has %d terms, which is more than a third of its %d rows, and could give those away; leave out some terms", terms, rows)
	}
	return nil
}

// checkSites refuses to sum what so few sites have that the total would not hide their parts.
func (p policy) checkSites(sites int64, what string) error {
	if sites < minHidden && !p.siteLevel {
		return fmt.Errorf("fewer than %d sites have %s, so the sums would reveal one site's; accept that with site-level: true", minHidden, what)
	}
	return nil
}

// A shownTable is a table of counts and its margins, as they may be published beside its total.
type shownTable struct {
	cells                   [][]Count
	rowTotals, columnTotals []Count
}

// line returns counts as they may be published beside their total.
func (p policy) line(counts []int64) []Count { return p.table([][]int64{counts}).columnTotals }

// table suppresses the small counts of a table, and as many others as it takes for each
// of those to be min-count for all that a reader can tell. Zeros are shown.
func (p policy) table(counts [][]int64) shownTable { return p.tableUnder(counts, nil) }

// tableUnder is table for columns whose totals, if given, are published elsewhere as they are.
func (p policy) tableUnder(counts [][]int64, columnTotals []Count) shownTable {
	g := grid{rows: len(counts), columns: len(counts[0])}
	for _, line := range append(slices.Clone(counts), make([]int64, g.columns)) {
		g.counts, g.hidden = append(g.counts, append(slices.Clone(line), total(line))), append(g.hidden, make([]bool, g.columns+1))
	}
	for c, column := range transposed(g.counts) {
		g.counts[g.rows][c] = total(column)
	}
	g.fixed = func(r, c int) bool { return r == g.rows && (c == g.columns || columnTotals != nil) }
	var small [][2]int
	for r, line := range g.counts {
		for c, count := range line {
			if !g.fixed(r, c) && p.small(count) {
				g.hidden[r][c], small = true, append(small, [2]int{r, c})
			} else if g.fixed(r, c) && c < g.columns {
				if g.hidden[r][c] = !columnTotals[c].Shown(); g.hidden[r][c] && p.small(count) {
					small = append(small, [2]int{r, c})
				}
			}
		}
	}
	// If one cannot be covered, not even the zeros are shown.
	bare := slices.ContainsFunc(small, func(at [2]int) bool { return !g.cover(at[0], at[1], int64(p.minCount)-g.counts[at[0]][at[1]]) })
	var t shownTable
	for r, line := range g.counts {
		shown := make([]Count, len(line))
		for c, count := range line {
			if shown[c] = Count(count); g.hidden[r][c] || bare && !g.fixed(r, c) {
				shown[c] = Suppressed
			}
		}
		if t.columnTotals = shown[:g.columns]; r < g.rows {
			t.cells, t.rowTotals = append(t.cells, shown[:g.columns]), append(t.rowTotals, shown[g.columns])
		}
	}
	return t
}

// A grid is a table whose last row and column are its margins.
//
// Take its rows and columns as the nodes of a graph, and its cells as edges between them.
// Going round a cycle, one can add to every other cell and take from the rest, and all sums
// stay true. So a reader cannot tell a cell's count if it lies on a cycle of hidden cells.
type grid struct {
	rows, columns int // less the margins
	counts        [][]int64
	hidden        [][]bool
	fixed         func(r, c int) bool // cannot be hidden, unless it is already
}

// cover hides the cheapest cycle along which a cell could be larger by some amount, and
// reports whether there is one.
func (g *grid) cover(row, column int, amount int64) bool {
	// A cell grows on the way from its row to its column. A margin is on the other side of its equation.
	grows := func(r, c int, fromRow bool) bool { return fromRow == ((r == g.rows) == (c == g.columns)) }
	first := g.rows + 1 // of the columns' nodes
	from, to := row, first+column
	if grows(row, column, true) {
		from, to = to, from
	}
	nodes := first + g.columns + 1
	costs, before, done := slices.Repeat([]float64{math.Inf(1)}, nodes), make([]int, nodes), make([]bool, nodes)
	cell := func(a, b int) (r, c int) { return min(a, b), max(a, b) - first }
	costs[from] = 0
	for at := from; at != to; {
		done[at] = true
		nearest := -1
		for node := range nodes {
			if r, c := cell(at, node); !done[node] && (at < first) != (node < first) && (r != row || c != column) {
				// Few cells come before small ones, and those before margins.
				count, cost := g.counts[r][c], 0.0
				if !g.hidden[r][c] {
					if cost = 1 + float64(count)/float64(g.counts[g.rows][g.columns]); r == g.rows || c == g.columns {
						cost += 2
					}
				}
				if (count > amount || count > 0 && grows(r, c, at < first)) && (g.hidden[r][c] || !g.fixed(r, c)) && costs[at]+cost < costs[node] {
					costs[node], before[node] = costs[at]+cost, at
				}
			}
			if !done[node] && (nearest < 0 || costs[node] < costs[nearest]) {
				nearest = node
			}
		}
		if at = nearest; math.IsInf(costs[at], 1) {
			return false
		}
	}
	for at := to; at != from; at = before[at] {
		r, c := cell(at, before[at])
		g.hidden[r][c] = true
	}
	return true
}
