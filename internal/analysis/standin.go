package analysis

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// A holding says what a site has of a variable, in zeros and ones. Summed, it counts sites.
type holding struct {
	any, varies *int64
	levels      []int64
}

// holdings lays out one holding for each need in one list.
func holdings(needs []need) (all []holding, counts []int64) {
	size := 0
	for _, n := range needs {
		size += 2 + len(n.Levels)
	}
	counts = make([]int64, size)
	rest := counts
	for _, n := range needs {
		all, rest = append(all, holding{&rest[0], &rest[1], rest[2:][:len(n.Levels)]}), rest[2+len(n.Levels):]
	}
	return all, counts
}

// checkStandIns refuses a column that is the site in all but name, such as the hospital or
// its number of beds. Sums by its levels, or of products with it, are single sites' sums.
// Only zeros and ones are summed to find that out, unless a column varies at fewer than three sites.
func (s *Site) checkStandIns(ctx context.Context, needs []need, f *frame) error {
	if s.policy.siteLevel {
		return nil
	}
	own, counts := holdings(needs)
	last := make([]float64, len(needs))
	for i, h := range own {
		for _, row := range f.rows {
			if v := f.columns[i][row]; !math.IsNaN(v) {
				if len(h.levels) > 0 {
					h.levels[int(v)] = 1
				} else if *h.any > 0 && v != last[i] {
					*h.varies = 1
					break
				}
				*h.any, last[i] = 1, v
			}
		}
	}
	all, totals := holdings(needs)
	copy(totals, counts)
	if err := s.sum(ctx, totals, nil); err != nil {
		return err
	}

	// Each need gets the number of sites that it sets apart, or else the sum of a mark of each
	// site's one value, and that of its square. Marks are all equal just if they have no variance.
	apart, marks, squares, suspect := 0, len(needs), 2*len(needs), false
	answers := make([]int64, 3*len(needs))
	for i, h := range all {
		switch {
		case *h.any < minHidden: // a method that takes such a column must leave it out
		case slices.ContainsFunc(h.levels, func(sites int64) bool { return sites > 0 && sites < minHidden }):
			suspect, answers[apart+i] = true, *own[i].any
			for level, sites := range h.levels {
				if own[i].levels[level] > 0 && sites >= minHidden {
					answers[apart+i] = 0
				}
			}
		case len(h.levels) == 0 && *h.varies < minHidden && *h.any-*h.varies > 1:
			mark := (*own[i].any - *own[i].varies) * int64(xxhash.Sum64String(fmt.Sprint(last[i]+0))>>44)
			suspect, answers[marks+i], answers[squares+i] = true, mark, mark*mark
		}
	}
	if !suspect {
		return nil
	} else if err := s.sum(ctx, answers, nil); err != nil {
		return err
	}
	for i, n := range needs {
		if answers[apart+i] > 0 || (*all[i].any-*all[i].varies)*answers[squares+i] != answers[marks+i]*answers[marks+i] {
			return fmt.Errorf("%s tells the sites apart, so its sums would reveal one site's; leave it out, or accept that with site-level: true", spell.Quote(n.Column))
		}
	}
	return nil
}

// absences warns of each column that an analysis needs, and of which this site has no value.
func absences(analysis string, needs []need, f *frame) (warnings []string) {
	for i, n := range needs {
		if !slices.ContainsFunc(f.columns[i], func(v float64) bool { return !math.IsNaN(v) }) {
			warnings = append(warnings, fmt.Sprintf("this site has no value of %s, so the totals of %q, set against others, may show this site's own sums", spell.Quote(n.Column), analysis))
		}
	}
	return warnings
}
