package boost

import (
	"bytes"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
)

var usual = Options{Rounds: 8, Depth: 4, Rate: 0.3, MinLeaf: 5, MinCount: 5}

// patients have an outcome that depends on a number, on whether another is missing, and on
// a level. The last level is rare and extreme, and the last column is noise.
func patients(rows, classes int, seed uint64) *Data {
	random := rand.New(rand.NewPCG(seed, 0))
	d := &Data{Classes: classes, Columns: make([][]float64, 4), Features: []Feature{
		{Name: "age"}, {Name: "lab"}, {"ward", []string{"c", "a", "<b>", "rare"}}, {Name: "noise"},
	}}
	for row := range rows {
		age, lab, ward := float64(20+random.IntN(60)), random.ExpFloat64()*1e-5, float64(random.IntN(3))
		y := (age-50)/15 + math.Mod(ward, 2)*2 - 1 + random.NormFloat64()/2
		if random.IntN(4) == 0 {
			lab, y = math.NaN(), y+2
		}
		if row < 2 {
			ward, y = 3, 50
		}
		if classes > 0 {
			y = min(max(math.Floor(y+1), 0), float64(classes-1))
		}
		for i, v := range []float64{age, lab, ward, random.NormFloat64()} {
			d.Columns[i] = append(d.Columns[i], v)
		}
		d.Outcome = append(d.Outcome, y)
	}
	return d
}

func everyRow(int) bool { return true }

// fitAt fits at sites that end at these rows, and checks that they agree.
func fitAt(t *testing.T, d *Data, o Options, ends ...int) (*Model, error) {
	t.Helper()
	ends = append(ends, len(d.Outcome))
	models, start := make([]*Model, len(ends)), 0
	group, ctx := errgroup.WithContext(t.Context())
	for i, sum := range pool.Local(len(ends)) {
		own := &Data{Features: d.Features, Classes: d.Classes, Outcome: d.Outcome[start:ends[i]]}
		for _, column := range d.Columns {
			own.Columns = append(own.Columns, column[start:ends[i]])
		}
		start = ends[i]
		group.Go(func() error {
			fitted, err := Fit(ctx, sum, own, o, []func(int) bool{everyRow})
			if err == nil {
				models[i] = fitted[0]
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, m := range models {
		if !bytes.Equal(must(m.Marshal()), must(models[0].Marshal())) {
			t.Fatal("the sites have different models")
		}
	}
	return models[0], nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSitesGrowTheTreesOfThePooledRows(t *testing.T) {
	for _, classes := range []int{0, 2, 3} {
		d := patients(400, classes, 1)
		pooled, spread := must(fitAt(t, d, usual)), must(fitAt(t, d, usual, 0, 3, 250))
		if !bytes.Equal(must(pooled.Marshal()), must(spread.Marshal())) || spread.Rounds() != usual.Rounds {
			t.Errorf("with %d classes, sites of 0, 3, 247 and 150 rows grow other trees than one site does", classes)
		}
	}
}

func TestTreesLearnFromNumbersLevelsAndGaps(t *testing.T) {
	o := usual
	o.Rounds = 25
	m, fresh := must(fitAt(t, patients(1000, 3, 1), o, 300)), patients(1000, 3, 2)
	right := 0
	for row, class := range fresh.Outcome {
		if p := m.Predict(fresh.Columns, row); p[int(class)] == slices.Max(p) {
			right++
		}
	}
	if shares, _ := m.Importance(); right < 770 || slices.Min(shares[:3]) < 2*shares[3] {
		t.Errorf("%d of 1000 are right, and the columns' shares are %v", right, shares)
	}
}

func TestNothingInATreeRestsOnTooFewRows(t *testing.T) {
	for _, classes := range []int{0, 2} {
		d, o := patients(300, classes, 3), Options{Rounds: 10, Depth: 8, Rate: 0.3, MinLeaf: 5, MinCount: 5}
		var check func(tree tree, at int32, rows []int)
		check = func(tree tree, at int32, rows []int) {
			n := tree[at]
			if len(rows) < 5 {
				t.Fatalf("a node has %d rows", len(rows))
			} else if n.left == 0 {
				return
			}
			var left, right []int
			levels, missing := map[int32]int{}, 0
			for _, row := range rows {
				v := d.Columns[n.feature][row]
				if math.IsNaN(v) {
					missing++
				} else {
					levels[int32(v)]++
				}
				if n.goesLeft(v) {
					left = append(left, row)
				} else {
					right = append(right, row)
				}
			}
			if slices.ContainsFunc(n.right, func(level int32) bool { return levels[level] < 5 }) {
				t.Fatalf("a split names %v, of levels with the rows %v", n.right, levels)
			}
			if missing < 5 && (n.missingLeft && len(left)-missing < len(right) || !n.missingLeft && len(right)-missing < len(left)) {
				t.Fatalf("%d missing values chose the smaller side", missing)
			}
			check(tree, n.left, left)
			check(tree, n.left+1, right)
		}
		for _, tree := range must(fitAt(t, d, o, 100)).trees {
			check(tree, 0, rand.Perm(300))
		}
	}
}

func TestBinsHoldEnoughRowsAndSetCommonValuesApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	column := slices.Concat(make([]float64, 5000), slices.Repeat([]float64{7688, 7689}, 100), []float64{1e100, -1e100})
	for range 3000 {
		column = append(column, random.NormFloat64()*1e4)
	}
	d := &Data{Features: []Feature{{Name: "gain"}}, Columns: [][]float64{column}, Outcome: column}
	b := must(newBinned(t.Context(), pool.Local(1)[0], d, 5))
	rows := make([]int, len(b.cuts[0])+1)
	for _, bin := range b.rows {
		rows[bin]++
	}
	if len(rows) > maxBins || len(rows) < 200 || slices.Min(rows) < 5 || !slices.Contains(b.cuts[0], 7689) {
		t.Errorf("the cuts %v make bins of %v rows", b.cuts[0], rows)
	}
	for _, cut := range b.cuts[0] {
		if cut != 0 && cut != 7688 && cut != 7689 && slices.ContainsFunc(column, func(v float64) bool { return float32(v) == cut }) {
			t.Errorf("the cut %v is one row's value", cut)
		}
	}
}

func TestEarlyStoppingKeepsTheBestRoundOfAModelOfAllRows(t *testing.T) {
	d, o := patients(300, 2, 4), usual
	o.Rounds, o.Patience = 500, 5
	stopped := must(fitAt(t, d, o, 100))
	if o.Rounds, o.Patience = stopped.Rounds(), 0; o.Rounds < 3 || o.Rounds > 50 {
		t.Fatalf("it stopped at %d rounds", o.Rounds)
	}
	if !bytes.Equal(must(stopped.Marshal()), must(must(fitAt(t, d, o, 100)).Marshal())) {
		t.Error("the model is not that of all rows, with that many rounds")
	}
}

func TestAQuantityOfAnyUsualSizeIsLearnedAlike(t *testing.T) {
	d := patients(200, 0, 5)
	want := must(fitAt(t, d, usual)).Predict(d.Columns, 7)[0]
	for scale, fault := range map[float64]string{0x1p-30: "", 0x1p30: "", 1e30: "give its column a scale", 0: "does not vary"} {
		scaled := *d
		scaled.Outcome = nil
		for _, y := range d.Outcome {
			scaled.Outcome = append(scaled.Outcome, y*scale)
		}
		m, err := fitAt(t, &scaled, usual)
		if fault != "" && (err == nil || !strings.Contains(err.Error(), fault)) || fault == "" && (err != nil || m.Predict(d.Columns, 7)[0] != want*scale) {
			t.Errorf("times %g: %v", scale, err)
		}
	}
}

func TestAFileGivesItsModelBackOrAnError(t *testing.T) {
	for _, classes := range []int{0, 2, 3} {
		d, o := patients(100, classes, 6), Options{Rounds: 1, Depth: 2, Rate: 1, MinLeaf: 3, MinCount: 3}
		m := must(fitAt(t, d, o))
		file := must(m.Marshal())
		back := must(Unmarshal(file))
		if !bytes.Equal(must(back.Marshal()), file) || !slices.Equal(back.Predict(d.Columns, 9), m.Predict(d.Columns, 9)) {
			t.Errorf("the file of %d classes does not come back", classes)
		}
		// No other number in any place may crash a prediction, or keep it from ending.
		for _, at := range regexp.MustCompile(`[-0-9.E+]+`).FindAllIndex(file, -1) {
			for _, number := range []string{"-2", "0", "1", "2147483647"} {
				if damaged, err := Unmarshal(slices.Concat(file[:at[0]], []byte(number), file[at[1]:])); err == nil {
					for row := range 20 {
						damaged.Predict(d.Columns, row)
					}
				}
			}
			if classes != 2 {
				break
			}
		}
	}
}
