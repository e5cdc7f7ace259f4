package analysis

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/p2pnode/p2pnode/internal/table"
)

func TestTheAUCIsThatOfAllPairsAndNoCurveShowsASmallCount(t *testing.T) {
	risk := rapid.OneOf(rapid.SampledFrom([]float64{0, 0.3, 0.30001, 0.5, 1}), rapid.Map(rapid.IntRange(1, 9999), func(i int) float64 { return float64(i) / 1e4 }))
	rapid.Check(t, func(t *rapid.T) {
		predicted := rapid.SliceOfN(risk, 8, 60).Draw(t, "predicted")
		outcome := append([]float64{0, 0, 0, 1, 1, 1}, rapid.SliceOfN(rapid.SampledFrom([]float64{0, 1}), len(predicted)-6, len(predicted)-6).Draw(t, "outcome")...)
		var wins, pairs float64
		for i, p := range predicted {
			for j, q := range predicted {
				if outcome[i] > outcome[j] {
					if pairs++; p > q {
						wins++
					} else if p == q {
						wins += 0.5
					}
				}
			}
		}
		score := must(scorer{alone, policy{minCount: 3}}.event(t.Context(), outcome, predicted))
		if math.Abs(float64(score.AUC)-wins/pairs) > 1e-12 {
			t.Fatalf("the AUC is %v, want %v", score.AUC, wins/pairs)
		}
		var counts []Number
		for i, p := range score.ROC[1:] {
			counts = append(counts, (p.TruePositive-score.ROC[i].TruePositive)*Number(score.Events), (p.FalsePositive-score.ROC[i].FalsePositive)*Number(score.Rows-score.Events))
		}
		var rows Count
		for _, g := range score.Calibration {
			counts, rows = append(counts, g.Observed*Number(g.Rows), (1-g.Observed)*Number(g.Rows)), rows+g.Rows
		}
		for _, count := range counts {
			if count > 0.5 && count < 2.5 || rows != score.Rows {
				t.Fatalf("the curves give the counts %v, of %d rows", counts, rows)
			}
		}
	})
}

const wardStudy = `
site-level: %v
columns: {x: {}, lab: {}, y: {levels: [no, yes]}}
analyses: {trees: {boost: y ~ ., trees: 5, depth: 2, rate: 0.5%s}}`

// ward returns a file whose first rows are events, and have a higher x.
func ward(rows, events int) string {
	random, file := rand.New(rand.NewPCG(uint64(rows), 0)), "x,lab,y\n"
	for row := range rows {
		x, y := random.NormFloat64(), "no"
		if row < events {
			x, y = x+1.5, "yes"
		}
		file += fmt.Sprintf("%.2f,%d,%s\n", x, random.IntN(9), y)
	}
	return file
}

func TestValidationScoresRowsThatTheModelHasNotSeen(t *testing.T) {
	// The last site has the opposite relation, which only a model that saw it could know.
	contrary := strings.NewReplacer("yes", "no", "no", "yes").Replace(ward(900, 450))
	r := analyzed(t, fmt.Sprintf(wardStudy, true, ", validate: sites"), ward(80, 40), ward(90, 30), contrary)
	if v := r.Validation; v == nil || v.Rows != 1070 || v.Sites[2].AUC > 0.3 || v.Sites[2].Events != 450 || v.Sites[0].Observed != 0.5 {
		t.Fatalf("got %s", must(json.Marshal(r)))
	}
	noise := strings.Replace(fmt.Sprintf(wardStudy, false, ", validate: 4"), "y ~ ., trees: 5, depth: 2", "y ~ x, trees: 20, depth: 8", 1)
	shuffled := func(rows int) string {
		return ward(rows, 0) + strings.ReplaceAll(ward(rows+7, 0), "no", "yes")[len("x,lab,y\n"):]
	}
	if v := analyzed(t, noise, shuffled(40), shuffled(50), shuffled(60)).Validation; v.Folds != 4 || v.Sites != nil || v.AUCLow > 0.5 || v.AUCHigh < 0.5 {
		t.Errorf("deep trees on noise get %s", must(json.Marshal(v)))
	}
}

func TestASiteWithFewEventsIsNotGivenAwayByTheOthers(t *testing.T) {
	sites := analyzed(t, fmt.Sprintf(wardStudy, true, ", validate: sites"), ward(80, 40), ward(50, 1), ward(60, 20), ward(70, 0)).Validation.Sites
	if few := sites[1]; few.Rows != 50 || few.Events.Shown() || few.AUC.Shown() || few.Observed.Shown() || few.Brier.Shown() {
		t.Errorf("the site with one event shows %s", must(json.Marshal(few)))
	}
	if next := sites[2]; next.Events.Shown() || next.Observed.Shown() || next.AUC.Shown() || sites[0].Events != 40 || sites[3].Events != 0 {
		t.Errorf("the sites show %s", must(json.Marshal(sites)))
	}
}

func TestTreesAreRefusedWithTheReason(t *testing.T) {
	plain, full := fmt.Sprintf(wardStudy, false, ""), ward(40, 20)
	noLab := "x,lab,y\n1,,no\n2,,yes\n3,,no\n"
	for _, c := range []struct{ study, last, want string }{
		{fmt.Sprintf(wardStudy, false, ", validate: sites"), full, "site-level: true"},
		{strings.Replace(fmt.Sprintf(wardStudy, true, ", validate: sites"), "~ .", "~ . + site", 1), full, "cannot predict a site"},
		{strings.Replace(plain, "~ .", "~ x * lab", 1), full, "interactions"},
		{strings.Replace(plain, "no, yes", "no, yes, maybe", 1), full, `"y=maybe"`},
		{plain, noLab, `"lab" is empty at 1 of the sites`},
		{fmt.Sprintf(wardStudy, false, ", min-leaf: 100"), full, "too few rows"},
		{fmt.Sprintf(wardStudy, true, ""), noLab, ""},
	} {
		if r := analyzed(t, c.study, full, full, c.last); !strings.Contains(r.Error, c.want) || (c.want == "") != (r.Error == "") {
			t.Errorf("%s\ngives %q, want %q", c.study, r.Error, c.want)
		}
	}
}

func TestPredictReadsATableAsTheStudyDid(t *testing.T) {
	study := strings.NewReplacer("x: {}", "x: {at: {site2: {from: x10, scale: 0.1}}}", "{levels: [no, yes]}", "{}").Replace(fmt.Sprintf(wardStudy, false, ""))
	binary := strings.NewReplacer("yes", "1", "no", "0").Replace(ward(100, 50))
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	m := must(OpenTrees(analyzed(t, study, binary, "x10,lab,y\n30,1,1\n", binary).Files[".json"]))
	predict := func(file, site string) (*Predictions, error) {
		return m.Predict(context.Background(), must(table.Open(write("new.csv", []byte(file)), table.Options{})), site)
	}
	first, second := must(predict("lab,x,y\n1,2.5,1\n,-1,0\n2,,\n", "site1")), must(predict("x10,lab\n25,1\n", "site2"))
	if first.Cell(0) != "1" || first.Cell(1) != "0" || first.Cell(2) == "" || first.Score.Rows != 2 || *first.Score.AUC != 1 || second.Probability(0, 1) != first.Probability(0, 1) {
		t.Errorf("got %+v and %+v", first, second)
	}
	if _, err := predict("x,y\n1,1\n", "site1"); err == nil || !strings.Contains(err.Error(), `lacks "lab"`) {
		t.Errorf("a table without a column gives %v", err)
	}
	if _, err := OpenTrees([]byte(`{"analyses": {}}`)); err == nil || !strings.Contains(err.Error(), "no trees") {
		t.Errorf("another JSON file gives %v", err)
	}
}

func TestAMeanOfAQuantityRestsOnEnoughUnusualValues(t *testing.T) {
	outcome, predicted := make([]float64, 100), make([]float64, 100)
	for row := range predicted {
		predicted[row] = float64(row)
	}
	score := func() Score {
		return must(scorer{alone, policy{minCount: 3}}.quantity(t.Context(), outcome, predicted))
	}
	if outcome[5] = 925; score().Observed.Shown() || score().RMSE.Shown() {
		t.Errorf("one patient's bill shows in %+v", score())
	}
	if outcome[50], outcome[95] = 30, 40; !score().Observed.Shown() || score().Calibration != nil {
		t.Errorf("three bills in three groups give %+v", score())
	}
}

func TestAModelStandsIfOneSiteHasAllTheEvents(t *testing.T) {
	trees := fmt.Sprintf(wardStudy, true, ", validate: sites")
	for _, study := range []string{trees, strings.Replace(trees, "boost: y ~ ., trees: 5, depth: 2, rate: 0.5", "glm: y ~ x", 1)} {
		r := analyzed(t, study, ward(80, 40), ward(50, 0), ward(60, 0))
		if r.Error != "" || r.Files == nil || r.Validation != nil || !strings.Contains(fmt.Sprint(r.Notes), `Without site1, no row has the outcome "yes"`) {
			t.Errorf("got %s", must(json.Marshal(r)))
		}
	}
}
