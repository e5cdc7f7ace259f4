package analysis

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/combin"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// meanOverPairs returns the mean of a difference over all pairs of n groups.
func meanOverPairs(n int, difference func(a, b int) float64) Number {
	var sum float64
	for a := range n {
		for b := range a {
			sum += difference(a, b)
		}
	}
	return Number(sum / float64(n*(n-1)/2))
}

// compareMeans does not take the groups' variances to be equal. It returns nil if there are
// no two groups to compare.
func compareMeans(groups []*sample) *Comparison {
	groups = slices.DeleteFunc(slices.Clone(groups), func(x *sample) bool { return x.n == 0 })
	if len(groups) < 2 {
		return nil
	}
	c := &Comparison{SMD: meanOverPairs(len(groups), func(a, b int) float64 {
		return math.Abs(groups[a].mean-groups[b].mean) / math.Sqrt((groups[a].variance+groups[b].variance)/2)
	})}
	if len(groups) == 2 {
		a, b := groups[0], groups[1]
		va, vb := a.variance/float64(a.n), b.variance/float64(b.n)
		t, df := (b.mean-a.mean)/math.Sqrt(va+vb), (va+vb)*(va+vb)/(va*va/float64(a.n-1)+vb*vb/float64(b.n-1))
		c.Test = Test{Name: "Welch's t test", Statistic: Number(t), DF: Number(df), P: fTest("", t*t, 1, df).P}
		return c
	}
	k := float64(len(groups))
	var weights, center, between, spread float64
	for _, x := range groups {
		weights += float64(x.n) / x.variance
		center += float64(x.n) / x.variance * (x.mean - groups[0].mean)
	}
	for _, x := range groups {
		weight, away := float64(x.n)/x.variance, x.mean-groups[0].mean-center/weights
		between += weight * away * away / (k - 1)
		spread += (1 - weight/weights) * (1 - weight/weights) / float64(x.n-1) / (k*k - 1)
	}
	c.Test = *fTest("Welch's analysis of variance", between/(1+2*(k-2)*spread), k-1, 1/(3*spread))
	return c
}

// compareCounts takes a line for each level, with a count for each group.
func compareCounts(counts [][]int64, column string, r *Result) *Comparison {
	empty := func(line []int64) bool { return total(line) == 0 }
	groups := slices.DeleteFunc(transposed(slices.DeleteFunc(slices.Clone(counts), empty)), empty)
	if len(groups) < 2 || len(groups[0]) < 2 {
		return nil
	}
	levels, n := transposed(groups), float64(total(slices.Concat(groups...)))
	// This is the distance of Yang and Dalton, which for two levels is the usual one.
	c := &Comparison{SMD: meanOverPairs(len(groups), func(a, b int) float64 {
		var squared float64
		for _, level := range levels {
			if p, q := float64(level[a])/float64(total(groups[a])), float64(level[b])/float64(total(groups[b])); p+q > 0 {
				squared += 2 * (p - q) * (p - q) / (p + q)
			}
		}
		return math.Sqrt(squared / (1 - squared/4))
	})}
	statistic, least := 0.0, math.Inf(1)
	for _, level := range levels {
		for g, count := range level {
			expected := float64(total(level)) * float64(total(groups[g])) / n
			statistic, least = statistic+(float64(count)-expected)*(float64(count)-expected)/expected, min(least, expected)
		}
	}
	c.Test = *chiSquared("Pearson's chi-squared test", statistic, (len(levels)-1)*(len(groups)-1))
	if least < 5 && c.DF == 1 {
		c.Test = Test{Name: "Fisher's exact test", Statistic: None(), DF: None(), P: Number(fisher(groups))}
	} else if least < 5 {
		r.Notes = append(r.Notes, fmt.Sprintf("The p-value of %s is rough, since some cells have an expected count below 5.", spell.Quote(column)))
	}
	return c
}

// fisher returns the chance of a table of two by two that is no likelier than t, given its margins.
func fisher(t [][]int64) (p float64) {
	first, second, column := total(t[0]), total(t[1]), t[0][0]+t[1][0]
	choose := func(n, k int64) float64 { return combin.LogGeneralizedBinomial(float64(n), float64(k)) }
	chance := func(cell int64) float64 {
		return math.Exp(choose(first, cell) + choose(second, column-cell) - choose(first+second, column))
	}
	bound := chance(t[0][0]) * (1 + 1e-7)
	for cell := max(0, column-second); cell <= min(first, column); cell++ {
		if c := chance(cell); c <= bound {
			p += c
		}
	}
	return min(p, 1)
}

func total(counts []int64) (sum int64) {
	for _, c := range counts {
		sum += c
	}
	return sum
}

func transposed(lines [][]int64) (columns [][]int64) {
	for _, line := range lines {
		if columns == nil {
			columns = make([][]int64, len(line))
		}
		for i, count := range line {
			columns[i] = append(columns[i], count)
		}
	}
	return columns
}
