package analysis

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

const patientColumns = `
columns:
  age: {}
  year: {}
  twice: {}
  one: {}
  ward: {}
  flag: {}
  visits: {}
  days: {}
  sex: {levels: [f, m]}
  stage: {levels: [1, 2, 3]}
  blood: {levels: [a, b, o, ab]}
  rare: {levels: [no, yes]}
  marker: {levels: [no, yes]}
  never: {levels: [no, yes]}
  died: {levels: [no, yes]}
`

// patients returns three sites' files. Nobody has blood ab, two have rare and flag, and all
// who have marker died.
func patients() []string {
	random, yes := rand.New(rand.NewPCG(1, 2)), map[bool]string{false: "no", true: "yes"}
	var files []string
	for site, rows := range []int{150, 40, 90} {
		file := "age,year,twice,one,ward,flag,visits,days,sex,stage,blood,rare,marker,never,died\n"
		for row := range rows {
			age, sex := 40+random.IntN(40), random.IntN(2)
			died, rare := random.Float64() < 0.2+0.3*float64(sex), site == 0 && row < 2
			if rare {
				died = row == 0
			}
			file += fmt.Sprintf("%d,%d,%d,0.1,%d,%d,%d,%d,%c,%d,%c,%s,%s,no,%s\n", age, 2_000_000_000+age%7, 2*age+1, site, map[bool]int{true: 1}[rare],
				random.IntN(5), 1+random.IntN(60), "fm"[sex], 1+random.IntN(3), "abo"[random.IntN(3)], yes[rare], yes[died && row%5 == 0], yes[died])
		}
		files = append(files, file)
	}
	return files
}

func ofPatients(t *testing.T, analysis string) *Result {
	t.Helper()
	return analyzed(t, patientColumns+"analyses: {a: {"+analysis+"}}", patients()...)
}

func near(got Number, want, tolerance float64) bool { return math.Abs(float64(got)-want) <= tolerance }

func TestALogisticModelOfOneFactorIsItsTable(t *testing.T) {
	table := ofPatients(t, "describe: [died], by: sex")
	var cells []float64
	for _, g := range table.Groups {
		cells = append(cells, float64(g.Columns["died"].Counts["no"]), float64(g.Columns["died"].Counts["yes"]))
	}
	r := ofPatients(t, "glm: died ~ sex")
	term, se := r.Terms[1], math.Sqrt(1/cells[0]+1/cells[1]+1/cells[2]+1/cells[3])
	if term.Term != "sex=m" || !near(term.Ratio, cells[0]*cells[3]/cells[1]/cells[2], 1e-9) || !near(term.StdError, se, 1e-9) || !near(term.RobustStdError, se, 1e-9) {
		t.Errorf("got %+v and %+v from the cells %v", term, term.Ratios, cells)
	}
	if r.References["sex"] != "f" || r.Event != "died=yes" || float64(*r.Events) != cells[1]+cells[3] {
		t.Errorf("got %+v", r)
	}
}

func TestLargeValuesWithASmallSpreadCostNoDigits(t *testing.T) {
	files := patients()
	for i := range files {
		files[i] = strings.ReplaceAll(files[i], ",2000000000", ",0")
		files[i] = strings.ReplaceAll(files[i], ",200000000", ",")
	}
	for _, analysis := range []string{"glm: died ~ year + sex", "glm: visits ~ year + sex, family: poisson", "glm: age ~ year", "cox: year + sex, time: days, event: died"} {
		small, large := analyzed(t, patientColumns+"analyses: {a: {"+analysis+"}}", files...), ofPatients(t, analysis)
		for i, want := range small.Terms {
			se := float64(want.StdError)
			if got := large.Terms[i]; want.Term != "(Intercept)" && !(near(got.Estimate, float64(want.Estimate), 1e-8*se) && near(got.StdError, se, 1e-8*se)) {
				t.Errorf("%s: got %+v, want %+v", analysis, got, want)
			}
		}
	}
}

func TestAModelThatCannotBeFittedNamesTheTerm(t *testing.T) {
	const survival = ", time: days, event: died"
	for analysis, want := range map[string]string{
		"glm: died ~ age + marker + sex":                 `separation: "marker=yes" can`,
		"glm: marker ~ age + died":                       `separation: "died=yes" can`,
		"glm: flag ~ age":                                "fewer than 3 rows have the event",
		"glm: marker ~ died + age, family: poisson":      `separation: "died=yes" can`,
		"cox: age + died, time: days, event: marker":     `separation: "died=yes" can`,
		"cox: sex + days" + survival:                     `"days"`,
		"glm: died ~ sex + age + stage + twice":          `"twice" is collinear with "age", or`,
		"cox: age + twice" + survival:                    `"twice" is collinear with "age", or`,
		"glm: died ~ age + one":                          `"one" is the same in every row`,
		"glm: died ~ blood":                              `no row has "blood=ab"`,
		"glm: age ~ died * marker":                       `no row has "died=no:marker=yes"`,
		"glm: never ~ age":                               `no row has the event "never=yes"`,
		"cox: age, time: days, event: never":             `no row has the event "never=yes"`,
		"kaplan-meier: days, event: never":               `no row has the event "never=yes"`,
		"cox: age + ward" + survival:                     `"ward" tells the sites apart`,
		"glm: twice ~ age":                               `gives "twice" exactly`,
		"glm: one ~ age":                                 `gives "one" exactly`,
		"glm: died ~ log(visits)":                        `"visits" has a value that does not fit: it must be above 0`,
		"glm: visits ~ age, family: binomial":            "must be 0 or 1",
		"glm: one ~ age, family: poisson":                "must be a count",
		"glm: age ~ sex * stage * blood * rare * marker": "96 terms, which is more than a third of its 280 rows",
		"glm: died ~ site":                               "site-level: true",
		"describe: [age], by: site":                      "site-level: true",
	} {
		if strings.HasPrefix(analysis, "glm: flag") {
			analysis += ", family: binomial"
		}
		if r := ofPatients(t, analysis); !strings.Contains(r.Error, want) || r.Regression != nil {
			t.Errorf("%s: got %q, want %q", analysis, r.Error, want)
		}
	}
}

func TestCoxRefusesATermThatItsStrataTakeUp(t *testing.T) {
	r := analyzed(t, patientColumns+"site-level: true\nanalyses: {a: {cox: age + ward, time: days, event: died}}", patients()...)
	if !strings.Contains(r.Error, `"ward" does not vary`) {
		t.Errorf("got %q", r.Error)
	}
}

func TestAnEstimateOfAFewRowsIsSuppressed(t *testing.T) {
	for analysis, want := range map[string]string{
		"glm: age ~ sex + rare":                       "rare=yes",
		"glm: age ~ sex + flag":                       "flag",
		"cox: sex + rare, time: days, event: died":    "rare=yes",
		"glm: age ~ rare * days":                      "rare=yes rare=yes:days",
		"glm: age ~ sex + usual + stage + stage:days": "(Intercept) usual=no",
	} {
		r := analyzed(t, patientColumns+"  usual: {from: rare, levels: [yes, no]}\nanalyses: {a: {"+analysis+"}}", patients()...)
		if r.Error != "" {
			t.Errorf("%s: %s", analysis, r.Error)
			continue
		}
		var hidden []string
		for _, term := range r.Terms {
			if !term.Estimate.Shown() && !term.StdError.Shown() && !term.RobustStdError.Shown() && !term.P.Shown() {
				hidden = append(hidden, term.Term)
			}
		}
		if got := strings.Join(hidden, " "); got != want || r.Files != nil {
			t.Errorf("%s: %q is suppressed, want %q and no file", analysis, got, want)
		}
		if r.Overall != nil || r.AIC.Shown() || r.LogLikelihood.Shown() || r.Deviances != nil && (r.Deviance.Shown() || r.NullDeviance.Shown()) {
			t.Errorf("%s: the fit gives the estimate back: %+v", analysis, r.Regression)
		}
	}
}
