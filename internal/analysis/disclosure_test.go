package analysis

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// couldBe reports whether some table of counts fits all that is shown, and has at least
// some rows in one cell. It tries every one, and knows nothing of how cells were chosen.
func couldBe(shown shownTable, all int64, row, column int, least int64) bool {
	rows, columns := len(shown.cells), len(shown.columnTotals)
	byRow, byColumn := make([]int64, rows), make([]int64, columns)
	fits := func(c Count, sum int64, whole bool) bool {
		return !c.Shown() || sum == int64(c) || !whole && sum < int64(c)
	}
	var fill func(at int, left int64) bool
	fill = func(at int, left int64) bool {
		if at == rows*columns {
			return left == 0
		}
		r, c := at/columns, at%columns
		low, high := int64(0), left
		if cell := shown.cells[r][c]; cell.Shown() {
			low, high = int64(cell), min(int64(cell), left)
		} else if r == row && c == column {
			low = least
		}
		for v := low; v <= high; v++ {
			byRow[r], byColumn[c] = byRow[r]+v, byColumn[c]+v
			ok := fits(shown.rowTotals[r], byRow[r], c == columns-1) && fits(shown.columnTotals[c], byColumn[c], r == rows-1) && fill(at+1, left-v)
			if byRow[r], byColumn[c] = byRow[r]-v, byColumn[c]-v; ok {
				return true
			}
		}
		return false
	}
	return fill(0, all)
}

func TestASmallCellCannotBeHadBySubtraction(t *testing.T) {
	random, tried, shownCells := rand.New(rand.NewPCG(3, 4)), 0, 0
	for range 600 {
		p, counts := policy{minCount: 2 + random.IntN(3)}, make([][]int64, 1+random.IntN(3))
		sizes := make([]int64, 1+random.IntN(3))
		for r := range counts {
			for c := range sizes {
				counts[r] = append(counts[r], []int64{0, 1, 2, 3, 5, 6, 8, 9}[random.IntN(8)])
				sizes[c] += counts[r][c]
			}
		}
		if total(sizes) < 2*int64(p.minCount) {
			continue
		}
		for _, shown := range []shownTable{p.table(counts), p.tableUnder(counts, p.line(sizes))} {
			if slices.ContainsFunc(slices.Concat(shown.rowTotals, shown.columnTotals), func(c Count) bool { return p.small(int64(c)) }) {
				t.Fatalf("%v with min-count %d shows a small total: %v", counts, p.minCount, shown)
			}
			for r, line := range counts {
				for c, count := range line {
					switch cell := shown.cells[r][c]; {
					case cell.Shown() && (int64(cell) != count || p.small(count)), !cell.Shown() && !slices.ContainsFunc(slices.Concat(counts...), p.small):
						t.Fatalf("%v with min-count %d is shown as %v", counts, p.minCount, shown)
					case cell.Shown():
						shownCells++
					case p.small(count):
						if tried++; !couldBe(shown, total(sizes), r, c, int64(p.minCount)) {
							t.Fatalf("%v with min-count %d gives cell %d, %d away: %v", counts, p.minCount, r, c, shown)
						}
					}
				}
			}
		}
	}
	if tried < 500 || shownCells < 1000 {
		t.Errorf("only %d small cells were tried, and %d cells shown", tried, shownCells)
	}
}

// wards returns a file for each site, from lines of "group,x,days,died" and how often each occurs.
func wards(sites ...map[string]int) (files []string) {
	for _, lines := range sites {
		file := "group,x,days,died\n"
		for line, times := range lines {
			for i := range times {
				file += strings.ReplaceAll(line, "#", fmt.Sprint(1+i)) + "\n"
			}
		}
		files = append(files, file)
	}
	return files
}

const wardColumns = "columns: {group: {levels: [a, b, c]}, x: {}, days: {}, died: {}}\n"

func TestAColumnThatStandsForTheSiteNeedsSiteLevel(t *testing.T) {
	type lines = map[string]int
	mixed := lines{"a,#,#,1": 9, "b,#,#,1": 9, "c,#,#,1": 9}
	for name, c := range map[string]struct {
		files   []string
		refused string
	}{
		"a level for each site":        {wards(lines{"a,#,#,1": 9}, lines{"b,#,#,1": 9}, lines{"c,#,#,1": 9}), "group"},
		"two levels at one site alone": {wards(lines{"a,#,#,1": 9, "b,#,#,1": 9}, lines{"c,#,#,1": 9}, lines{"c,#,#,1": 9}, lines{"c,#,#,1": 9}), "group"},
		"a level of two sites":         {wards(lines{"a,#,#,1": 9}, mixed, lines{"b,#,#,1": 9, "c,#,#,1": 9}), "group"},
		"a number for each site":       {wards(lines{"a,1,#,1": 9, "b,1,#,1": 9, "c,1,#,1": 9}, lines{"a,0,#,1": 9}, lines{"a,0,#,1": 9}), "x"},
		"that, but for one row":        {wards(lines{"a,1,#,1": 9, "b,1,#,1": 9, "c,1,#,1": 9, "c,2,#,1": 1}, lines{"a,0,#,1": 9}, lines{"a,5,#,1": 9}), "x"},
		"a rare level at one site":     {wards(mixed, lines{"a,#,#,1": 9}, lines{"a,#,#,1": 9}), ""},
		"one site of a single value":   {wards(mixed, mixed, lines{"a,1,#,1": 9}), ""},
	} {
		for _, analysis := range []string{"describe: [x], by: group", "describe: [group, x]", "glm: days ~ x + group", "cox: x + group, time: days, event: died"} {
			study := wardColumns + "analyses: {a: {" + analysis + "}}"
			r := analyzed(t, study, c.files...)
			if want := fmt.Sprintf("%q tells the sites apart", c.refused); strings.Contains(r.Error, "sites apart") != (c.refused != "") || c.refused != "" && (!strings.Contains(r.Error, want) || r.Trips != 3) {
				t.Errorf("%s, %s: got %q after %d trips", name, analysis, r.Error, r.Trips)
			}
			if r := analyzed(t, "site-level: true\n"+study, c.files...); strings.Contains(r.Error, "site-level") {
				t.Errorf("%s, %s: %s", name, analysis, r.Error)
			}
		}
	}
}

func TestWhatFewerThanThreeSitesHaveNeedsSiteLevel(t *testing.T) {
	full := map[string]int{"a,#,#,1": 9, "b,#,#,0": 9, "c,#,1#,1": 9}
	files := wards(full, full, map[string]int{"a,,#,0": 9, "b,,#,0": 9, "c,,#,0": 9})
	for analysis, want := range map[string]string{
		"glm: days ~ x":                       "fewer than 3 sites have rows",
		"cox: group, time: days, event: died": "fewer than 3 sites have events",
		"kaplan-meier: days, event: died":     "fewer than 3 sites have events",
	} {
		study := wardColumns + "analyses: {a: {" + analysis + "}}"
		if r := analyzed(t, study, files...); !strings.Contains(r.Error, want) {
			t.Errorf("%s: got %q, want %q", analysis, r.Error, want)
		}
		if r := analyzed(t, "site-level: true\n"+study, files...); strings.Contains(r.Error, "site-level") {
			t.Errorf("%s: %s", analysis, r.Error)
		}
	}
	r := analyzed(t, wardColumns+"analyses: {a: {describe: [x, days]}}", files...)
	if r.Columns["x"] != nil || r.Columns["days"] == nil || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], `"x"`) {
		t.Errorf("got %+v with the notes %q", r.Description, r.Notes)
	}
}

// fewOfC has two rows of the group c, among many of the others.
func fewOfC() []string {
	many := map[string]int{"a,#,#,1": 12, "a,#,#,0": 5, "b,#,#,1": 9, "b,#,#,0": 4}
	files := wards(many, many, many)
	files[0] += "c,70,3,1\nc,90,9,1\n"
	return files
}

func TestASmallGroupCannotBeHadFromTable1(t *testing.T) {
	r := analyzed(t, wardColumns+"analyses: {a: {describe: [x], by: group}}", fewOfC()...)
	a, b, c := r.Groups[0], r.Groups[1], r.Groups[2]
	if x := a.Columns["x"]; a.Rows != 51 || !x.Mean.Shown() || !r.Columns["x"].Mean.Shown() {
		t.Errorf("the largest group has %d rows and %+v", a.Rows, x.Distribution)
	}
	for _, g := range []Group{b, c} {
		if x := g.Columns["x"]; g.Rows.Shown() || x.N.Shown() || x.Mean.Shown() || x.SD.Shown() {
			t.Errorf("%s shows %d rows, %+v and %+v", g.Name, g.Rows, x, x.Distribution)
		}
	}
	if x := c.Columns["x"]; x.Q1.Shown() || x.Median.Shown() || x.Q3.Shown() || r.Columns["x"].Comparison != nil {
		t.Errorf("two rows show %+v, and the test %+v", x.Distribution, r.Columns["x"].Comparison)
	}
}

func TestASmallGroupCannotBeHadFromTheOtherCurves(t *testing.T) {
	r := analyzed(t, wardColumns+"analyses: {a: {kaplan-meier: days, event: died, by: group, at: [0, 4, 8]}}", fewOfC()...)
	all, a, b, c := r.Curves[0], r.Curves[1], r.Curves[2], r.Curves[3]
	if a.Rows != 51 || a.At[0].AtRisk != 51 || !b.At[1].Survival.Shown() || len(b.Steps) == 0 {
		t.Errorf("the large groups have %+v and %+v", a, b)
	}
	if b.Rows.Shown() || b.At[0].AtRisk.Shown() || b.Events.Shown() {
		t.Errorf("all rows less those of a and b are those of c: %+v", b)
	}
	if c.Rows.Shown() || c.Events.Shown() || c.Median.Shown() || len(c.Steps) > 0 || r.LogRank != nil {
		t.Errorf("two rows show %+v, and the test %+v", c, r.LogRank)
	}
	if at := slices.Concat(all.At, c.At); len(all.Steps) > 0 || slices.ContainsFunc(at, func(s Stated) bool { return s.Survival.Shown() || s.AtRisk.Shown() }) {
		t.Errorf("all rows have %+v, and c %+v", all, c.At)
	}
}

func TestACurveShowsNoSingleEvent(t *testing.T) {
	// Nobody is censored before the end, so each event takes a fiftieth.
	files := wards(map[string]int{"a,1,#,1": 10, "a,1,99,0": 8}, map[string]int{"a,1,#.5,1": 10}, map[string]int{"b,1,#0.25,1": 3, "b,1,99,0": 19})
	for i := range files[:2] {
		files[i] += "b,1,,0\n"
	}
	r := analyzed(t, "site-level: true\n"+wardColumns+"analyses: {a: {kaplan-meier: days, event: died, at: [1, 2, 2.5, 4]}}", files...)
	before := Number(1)
	for _, step := range r.Curves[0].Steps {
		if fall := 50 * (before - step.Survival); fall < 2.999 {
			t.Errorf("the step at %v is of %v events", step.Time, fall)
		}
		before = step.Survival
	}
	var shown []bool
	for _, at := range r.Curves[0].At {
		shown = append(shown, at.Survival.Shown())
	}
	if !near(before, 27.0/50, 1e-12) || !slices.Equal(shown, []bool{false, true, false, true}) || r.Dropped.Shown() {
		t.Errorf("the curve ends at %v, with %+v stated and %d dropped", before, r.Curves[0].At, *r.Dropped)
	}

	// The group b has one event by then, which the survival of all rows would show.
	r = analyzed(t, "site-level: true\n"+wardColumns+"analyses: {a: {kaplan-meier: days, event: died, by: group, at: [9, 10.5]}}", files...)
	if all, a, b := r.Curves[0].At, r.Curves[1].At, r.Curves[2].At; !all[0].Survival.Shown() || !a[1].Survival.Shown() || b[1].Survival.Shown() || all[1].Survival.Shown() {
		t.Errorf("all rows have %+v, a %+v and b %+v", all, a, b)
	}
}

func TestARareLevelIsNotWhatRemainsOfAModel(t *testing.T) {
	common := map[string]int{"a,1#,#,1": 9, "b,5#,#,1": 8}
	files := wards(common, common, map[string]int{"a,1#,#,1": 9, "b,5#,#,1": 8, "c,900,1,1": 1})
	r := analyzed(t, wardColumns+"analyses: {a: {boost: x ~ group, trees: 20, depth: 1}}", files...)
	// Every tree must part the same rows, or two of them would differ by the one.
	covers := map[string]bool{}
	for _, tree := range regexp.MustCompile(`"sum_hessian":\[[^,]+,([^,]+),([^,]+)\]`).FindAllStringSubmatch(string(r.Files[".json"]), -1) {
		covers[tree[1]], covers[tree[2]] = true, true
	}
	if len(covers) != 2 {
		t.Errorf("the leaves have %v rows: %s", covers, r.Error)
	}
	if r := analyzed(t, wardColumns+"analyses: {a: {glm: x ~ group, validate: 3}}", files...); r.Error != "" || r.Validation != nil {
		t.Errorf("a model with a suppressed term has the validation %+v: %s", r.Validation, r.Error)
	}
}
