package boost

import (
	"cmp"
	"slices"
)

// XGBoost's defaults for lambda and min_child_weight.
const ridge, minCover = 1, 1

// sums are those of some rows: of the loss's first and second derivatives, in fixed
// point, and of ones.
type sums struct{ first, second, rows int64 }

func (s sums) plus(o sums) sums { return sums{s.first + o.first, s.second + o.second, s.rows + o.rows} }
func (s sums) minus(o sums) sums {
	return sums{s.first - o.first, s.second - o.second, s.rows - o.rows}
}

// derivatives are one row's, in fixed point.
type derivatives struct{ first, second int64 }

// A grower grows one tree, a level a trip.
type grower struct {
	*fitting
	derivatives []derivatives // by row
	order       []int32       // the rows that it learns from, with each branch's together
	spare       []int32
	tree        tree
	asked       []*question
	leaves      []*branch
}

// A branch is a node with its rows.
type branch struct {
	node, depth int32
	rows        []int32 // at this site
	total       sums    // over all sites, as is the histogram
	histogram   []sums
}

// A question asks the sites for the histogram of a branch. That of its sibling, which has
// more rows, is what remains of their parent's. Bins that the parent left empty do not travel.
type question struct {
	*branch
	sibling *branch
	parent  []sums // nil for the root
}

// begin starts a tree on these rows.
func (g *grower) begin(rows []int32) {
	g.order = append(g.order[:0], rows...)
	g.tree, g.leaves = tree{{}}, nil
	g.asked = []*question{{branch: &branch{rows: g.order}}}
}

// count fills the histograms that are asked for with this site's rows.
func (g *grower) count() {
	width := len(g.Features)
	starts := g.bins.starts[:width]
	for _, q := range g.asked {
		histogram := make([]sums, g.bins.starts[width])
		for _, row := range q.rows {
			d := g.derivatives[row]
			for i, bin := range g.bins.rows[int(row)*width:][:width] {
				s := &histogram[starts[i]+int32(bin)]
				s.first += d.first
				s.second += d.second
				s.rows++
			}
		}
		q.histogram = histogram
	}
}

// traveling yields the bins that are summed over the sites.
func (g *grower) traveling(yield func(*sums) bool) {
	for _, q := range g.asked {
		for i := range q.histogram {
			if (q.parent == nil || q.parent[i].rows > 0) && !yield(&q.histogram[i]) {
				return
			}
		}
	}
}

// pack appends this site's part of a trip. A quantity's second derivative is 1.
func (g *grower) pack(ints []int64) []int64 {
	for s := range g.traveling {
		if ints = append(ints, s.first, s.rows); g.Classes > 0 {
			ints = append(ints, s.second)
		}
	}
	return ints
}

// unpack takes this tree's totals, and returns the rest.
func (g *grower) unpack(ints []int64) []int64 {
	for s := range g.traveling {
		*s, ints = sums{ints[0], ints[1], ints[1]}, ints[2:]
		if g.Classes > 0 {
			s.second, ints = ints[0], ints[1:]
		}
	}
	return ints
}

// deepen splits the branches whose histograms have come, and asks for the next.
func (g *grower) deepen() {
	answered := g.asked
	g.asked = nil
	for _, q := range answered {
		if q.parent == nil {
			for _, s := range q.histogram[:g.bins.starts[1]] {
				q.total = q.total.plus(s)
			}
			g.tree[0] = g.leaf(q.total)
			g.divide(q.branch)
			continue
		}
		for i, s := range q.histogram {
			q.parent[i] = q.parent[i].minus(s)
		}
		q.sibling.histogram = q.parent
		g.divide(q.branch)
		g.divide(q.sibling)
	}
}

func (g *grower) divide(b *branch) {
	best, histogram := g.bestSplit(b), b.histogram
	b.histogram = nil
	if best.left.rows == 0 {
		g.leaves = append(g.leaves, b)
		return
	}
	at := int32(len(g.tree))
	left := &branch{node: at, depth: b.depth + 1, total: best.left}
	right := &branch{node: at + 1, depth: b.depth + 1, total: b.total.minus(best.left)}
	g.tree = append(g.tree, g.leaf(left.total), g.leaf(right.total))
	n := &g.tree[b.node]
	n.left, n.feature, n.missingLeft, n.gain = at, int32(best.feature), best.missingLeft, float32(best.gain)
	if n.right = slices.Sorted(slices.Values(best.right)); best.right == nil {
		n.cut = best.cut
	}

	column, kept := g.Columns[best.feature], b.rows[:0]
	g.spare = g.spare[:0]
	for _, row := range b.rows {
		if n.goesLeft(column[row]) {
			kept = append(kept, row)
		} else {
			g.spare = append(g.spare, row)
		}
	}
	left.rows, right.rows = kept, b.rows[len(kept):]
	copy(right.rows, g.spare)

	small, large := left, right
	if small.total.rows > large.total.rows {
		small, large = right, left
	}
	if int(large.depth) < g.Depth && large.total.rows >= 2*g.MinLeaf {
		g.asked = append(g.asked, &question{small, large, histogram})
	} else {
		g.leaves = append(g.leaves, left, right)
	}
}

func (g *grower) cover(s sums) float64 { return float64(float64(s.second) * g.secondUnit) }

// step is Newton's, for rows that share one value.
func (g *grower) step(s sums) float64 {
	return -float64(s.first) * g.firstUnit / (g.cover(s) + ridge)
}

// worth is twice what that step takes off the loss.
func (g *grower) worth(s sums) float64 { return float64(-g.step(s) * float64(s.first) * g.firstUnit) }

func (g *grower) leaf(s sums) node {
	return node{value: float32(g.Rate * g.step(s)), cover: float32(g.cover(s))}
}

// A split sends the rows whose sums are left to the left. It has none if there is no split.
type split struct {
	gain        float64
	left        sums
	feature     int
	cut         float32
	right       []int32
	missingLeft bool
}

func (g *grower) bestSplit(b *branch) split {
	best, whole := split{gain: g.minGain}, g.worth(b.total)
	var missing sums
	// try completes a split whose left has only the rows with a value.
	try := func(s split) {
		left, right := s.left, b.total.minus(missing).minus(s.left)
		for _, s.missingLeft = range [...]bool{false, true} {
			// A few rows must not decide where missing values go, or the tree would show their outcome.
			if missing.rows < g.MinCount && s.missingLeft != (left.rows >= right.rows) {
				continue
			}
			if s.left = left; s.missingLeft {
				s.left = left.plus(missing)
			}
			rest := b.total.minus(s.left)
			if min(s.left.rows, rest.rows) < g.MinLeaf || min(g.cover(s.left), g.cover(rest)) < minCover {
				continue
			}
			if s.gain = g.worth(s.left) + g.worth(rest) - whole; s.gain > best.gain {
				best = s
			}
		}
	}
	for i, f := range g.Features {
		bins := b.histogram[g.bins.starts[i]:g.bins.starts[i+1]]
		bins, missing = bins[:len(bins)-1], bins[len(bins)-1]
		if f.Levels != nil {
			g.tryLevels(split{feature: i, left: b.total.minus(missing)}, bins, try)
		} else {
			g.tryCuts(split{feature: i}, bins, try)
		}
	}
	return best
}

// tryCuts tries each cut that has rows below it, in the middle of the bins that are empty.
func (g *grower) tryCuts(s split, bins []sums, try func(split)) {
	last := -1
	for i, bin := range bins {
		if bin.rows == 0 {
			continue
		}
		if last >= 0 {
			s.cut = g.bins.cuts[s.feature][(last+i-1)/2]
			try(s)
		}
		s.left, last = s.left.plus(bin), i
	}
	s.cut = aboveAll // only missing values go right
	try(s)
}

// tryLevels orders the levels by their own step, and tries those from either end on the
// right. A level with few rows stays left, as one with none does, so no tree names it.
func (g *grower) tryLevels(all split, bins []sums, try func(split)) {
	var levels []int32
	for level, bin := range bins {
		if bin.rows >= g.MinCount {
			levels = append(levels, int32(level))
		}
	}
	slices.SortStableFunc(levels, func(a, b int32) int { return cmp.Compare(g.step(bins[a]), g.step(bins[b])) })
	low, high := all, all
	for i, level := range levels {
		from := len(levels) - 1 - i
		low.left, low.right = low.left.minus(bins[level]), levels[:i+1]
		high.left, high.right = high.left.minus(bins[levels[from]]), levels[from:]
		try(low)
		try(high)
	}
}
