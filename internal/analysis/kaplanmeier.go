package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/analysis/newton"
	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const maxEventTimes = 50_000

// followUp returns the needs of an analysis's time and event.
func (s *Site) followUp(a study.Analysis) ([]need, error) {
	if a.Time == "" {
		return nil, errors.New("it lacks time; name the column of follow-up times, as in time: days")
	} else if a.Event == "" {
		return nil, errors.New("it lacks event; name the column that says whether follow-up ended in one, as in event: died")
	}
	time, err := s.find(a.Time)
	if err != nil {
		return nil, err
	} else if time.Levels != nil {
		return nil, fmt.Errorf("the time %s has levels; give a column of numbers", spell.Quote(time.Column))
	}
	event, err := s.find(a.Event)
	if err != nil {
		return nil, err
	}
	ended, err := eventNeed(event)
	return []need{{Variable: time, fits: func(t float64) bool { return t >= 0 }, must: "be 0 or more; correct it, or list it under missing"}, ended}, err
}

func kaplanMeier(s *Site, a study.Analysis) (*task, error) {
	needs, err := s.followUp(a)
	if err != nil {
		return nil, err
	}
	by, err := s.grouping(a)
	t := &task{needs: append(needs, by...), reveals: []string{
		"The sites learn each exact time at which an event occurred, how many did in each group, and how many rows were censored in between. That may be one row, of an unknown site; step makes the times coarser.",
		fmt.Sprintf("The published curves fall by at least %d events at a time.", s.policy.minCount),
	}}
	if a.Step > 0 {
		t.reveals[0] = fmt.Sprintf("The sites learn how many events and censorings each group had in each step of %v. That may be one row, of an unknown site.", a.Step)
	}
	t.run = func(ctx context.Context, f *frame, r *Result) error {
		r.Time, r.Event = needs[0].Column, eventName(needs[1].Variable)
		return s.survival(ctx, a, f, by, r)
	}
	return t, err
}

// roundUp returns the first multiple of step that is not before t, as it would be typed.
func roundUp(t, step float64) float64 {
	if step == 0 {
		return t
	}
	t, _ = strconv.ParseFloat(strconv.FormatFloat(math.Ceil(t/step-1e-9)*step, 'g', 14, 64), 64)
	return t
}

// A lifeTable is one group's rows at risk and events, at each of the pooled times.
type lifeTable struct{ atRisk, events []int64 }

func (s *Site) survival(ctx context.Context, a study.Analysis, f *frame, by []need, r *Result) error {
	own, eventTimes := make([]float64, len(f.rows)), []float64{}
	for i, row := range f.rows {
		if own[i] = roundUp(f.columns[0][row], a.Step); f.columns[1][row] == 1 {
			eventTimes = append(eventTimes, own[i])
		}
	}
	holders := []int64{int64(min(len(eventTimes), 1))}
	if err := s.sum(ctx, holders, nil); err != nil {
		return err
	} else if holders[0] == 0 {
		return s.policy.checkEvents(0, "the event "+spell.Quote(r.Event))
	} else if err := s.policy.checkSites(holders[0], "events"); err != nil {
		return err
	}
	times, err := pool.Distinct(ctx, s.sum, eventTimes, maxEventTimes)
	if errors.Is(err, pool.ErrTooMany) {
		return fmt.Errorf("events occur at more than %d distinct times; group them with step", maxEventTimes)
	} else if err != nil {
		return err
	}
	stated := a.At
	if stated == nil {
		stated = roundTimes(times[len(times)-1], a.Step)
	}
	times = slices.Compact(slices.Sorted(slices.Values(slices.Concat(times, stated, []float64{0}))))

	groups, groupOf := groupsOf(by, f.columns[2:], r)
	counts, n := make([]int64, 2*len(times)*len(groups)), len(times)
	for i, row := range f.rows {
		last, exact := slices.BinarySearch(times, own[i])
		if !exact {
			last--
		}
		counts[2*n*groupOf(row)+last]++
		counts[2*n*groupOf(row)+n+last] += int64(f.columns[1][row])
	}
	if err := s.sum(ctx, counts, nil); err != nil {
		return err
	}
	all, tables, ends := lifeTable{make([]int64, n), make([]int64, n)}, []lifeTable{}, [][]int64{nil, nil}
	for group := range slices.Chunk(counts, 2*n) {
		t := lifeTable{group[:n], group[n:]}
		for i := n - 1; i >= 0; i-- {
			if i+1 < n {
				t.atRisk[i] += t.atRisk[i+1]
			}
			all.atRisk[i], all.events[i] = all.atRisk[i]+t.atRisk[i], all.events[i]+t.events[i]
		}
		tables, ends[0], ends[1] = append(tables, t), append(ends[0], total(t.events)), append(ends[1], t.atRisk[0]-total(t.events))
	}
	if err := s.policy.checkEvents(total(all.events), "the event "+spell.Quote(r.Event)); err != nil {
		return err
	}

	shown, whole := s.policy.table(ends), all.curve(times, stated, s.policy)
	whole.Rows, whole.Events = *r.Rows, shown.rowTotals[0]
	r.Events, r.Survival = new(whole.Events), &Survival{Curves: []Curve{whole}}
	if by == nil {
		return nil
	}
	r.Curves[0].Steps = []Point{} // set against the groups' steps, they would show single events
	for g, t := range tables {
		c := t.curve(times, stated, s.policy)
		c.Group, c.Rows, c.Events = groups[g], shown.columnTotals[g], shown.cells[0][g]
		if s.policy.small(t.atRisk[0]) || s.policy.small(ends[0][g]) {
			c = hiddenCurve(c)
			r.Curves[0].At = hiddenCurve(r.Curves[0]).At // less the other groups', they would be this one's
			r.Notes = append(r.Notes, fmt.Sprintf("The group %s has no curve, since it has fewer than %d rows or events.", spell.Quote(c.Group), s.policy.minCount))
		} else if !c.Rows.Shown() { // its numbers at risk start at its size
			for i := range c.At {
				c.At[i].AtRisk = Suppressed
			}
		}
		r.Curves = append(r.Curves, c)
	}
	for i := range stated {
		hideOverall(r.Curves, i, tables, times, s.policy)
	}
	if !slices.ContainsFunc(tables, func(t lifeTable) bool { return s.policy.small(t.atRisk[0]) }) {
		r.LogRank = logRank(all, tables)
	}
	return nil
}

// roundTimes returns about six round times from 0 on, which are multiples of step.
func roundTimes(last, step float64) []float64 {
	times := []float64{0}
	for exponent := -12; exponent < 100 && last > 0; exponent++ {
		for _, digit := range []float64{1, 2, 5} {
			if gap := roundUp(digit*math.Pow10(exponent), step); gap > 0 && last < 8*gap {
				for k := 1.0; k*gap <= last; k++ {
					times = append(times, roundUp(k*gap, gap))
				}
				return times
			}
		}
	}
	return times
}

// estimate returns the survival after each time, with Greenwood's variance and an
// interval on the scale of log(-log).
func (t lifeTable) estimate(times []float64) []Point {
	points, survival, variance := make([]Point, len(times)), 1.0, 0.0
	for i, time := range times {
		if n, d := float64(t.atRisk[i]), float64(t.events[i]); d > 0 {
			survival, variance = survival*(n-d)/n, variance+d/(n*(n-d))
		}
		points[i] = Point{Number(time), Number(survival), Number(survival), Number(survival)}
		if survival > 0 && survival < 1 {
			power := math.Exp(z95 * math.Sqrt(variance) / -math.Log(survival))
			points[i].ConfLow, points[i].ConfHigh = Number(math.Pow(survival, power)), Number(math.Pow(survival, 1/power))
		}
	}
	return points
}

// curve returns what may be published of one group, but for its name and size.
func (t lifeTable) curve(times, stated []float64, p policy) Curve {
	points, events := t.estimate(times), total(t.events)
	median := func(of func(Point) Number) Number {
		if i := slices.IndexFunc(points, func(p Point) bool { return of(p) <= 0.5+1e-12 }); i >= 0 {
			return points[i].Time
		}
		return None()
	}
	c := Curve{Steps: []Point{}, Median: median(func(p Point) Number { return p.Survival })}
	c.MedianLow, c.MedianHigh = median(func(p Point) Number { return p.ConfLow }), median(func(p Point) Number { return p.ConfHigh })
	var merged, passed int64
	for i, d := range t.events {
		// The last few events join the step before them.
		if merged, passed = merged+d, passed+d; merged > 0 && !p.small(merged) && !p.small(events-passed) {
			c.Steps, merged = append(c.Steps, points[i]), 0
		}
	}
	// Nothing is shown that differs by a few rows from what was shown before.
	atRisk, before := t.atRisk[0], int64(0)
	for _, time := range stated {
		i, _ := slices.BinarySearch(times, time)
		at, since := Stated{points[i], Suppressed}, total(t.events[:i+1])-before
		if !p.small(t.atRisk[i]) && !p.small(atRisk-t.atRisk[i]) {
			at.AtRisk, atRisk = Count(t.atRisk[i]), t.atRisk[i]
		}
		if p.small(since) || p.small(t.atRisk[i]) || t.atRisk[i] == 0 && at.Survival > 0 {
			at.Point = noPoint(at.Time)
		} else {
			before += since
		}
		c.At = append(c.At, at)
	}
	return c
}

func noPoint(time Number) Point { return Point{time, None(), None(), None()} }

func hiddenCurve(c Curve) Curve {
	c.Median, c.MedianLow, c.MedianHigh, c.Steps = None(), None(), None(), []Point{}
	for i, at := range c.At {
		c.At[i] = Stated{noPoint(at.Time), Suppressed}
	}
	return c
}

// hideOverall keeps a group's survival and number at risk at one stated time from being had
// from those of all rows and of the other groups.
func hideOverall(curves []Curve, stated int, tables []lifeTable, times []float64, p policy) {
	overall := &curves[0].At[stated]
	i, _ := slices.BinarySearch(times, float64(overall.Time))
	var groups, atRisk int64
	for g, t := range tables {
		at := curves[1+g].At[stated]
		if !at.AtRisk.Shown() {
			groups, atRisk = groups+1, atRisk+t.atRisk[i]
		}
		if !at.Survival.Shown() && t.atRisk[0] > 0 {
			overall.Point = noPoint(overall.Time)
		}
	}
	if groups == 1 || p.small(atRisk) {
		overall.AtRisk = Suppressed
	}
}

func logRank(all lifeTable, tables []lifeTable) *Test {
	// A group that is at risk at no event says nothing.
	first := slices.IndexFunc(all.events, func(d int64) bool { return d > 0 })
	tables = slices.DeleteFunc(slices.Clone(tables), func(t lifeTable) bool { return t.atRisk[first] == 0 })
	k := len(tables) - 1
	excess, variance := make([]float64, k), newton.NewMatrix(k)
	for i, events := range all.events {
		if n, d := float64(all.atRisk[i]), float64(events); d > 0 && n > 1 {
			for g := range k {
				share := float64(tables[g].atRisk[i]) / n
				weight := share * d * (n - d) / (n - 1)
				excess[g] += float64(tables[g].events[i]) - d*share
				variance[g][g] += weight
				for h := range k {
					variance[g][h] -= weight * float64(tables[h].atRisk[i]) / n
				}
			}
		}
	}
	l, _ := newton.Cholesky(variance, variance, newton.Singular)
	if k == 0 || len(l) < k {
		return nil
	}
	return chiSquared("log-rank test", newton.Dot(excess, l.Solve(excess)), k)
}
