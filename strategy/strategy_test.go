package strategy_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/strategy"
)

func parse(t *testing.T, text string) strategy.Strategy {
	t.Helper()
	s, err := strategy.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestANameGivesItsStrategyBack(t *testing.T) {
	for _, text := range append(strategy.Names(), " FedAdam: beta1 = 0.5, lr=3e-2,") {
		if s := parse(t, text); parse(t, s.Name()) != s {
			t.Errorf("%q is named %q, which parses to something else", text, s.Name())
		}
	}
	if a, b := parse(t, "diloco"), parse(t, "diloco:lr=0.70"); a.Name() != b.Name() {
		t.Errorf("one strategy has the names %q and %q", a.Name(), b.Name())
	}
}

func TestBadTextIsToldTheRightForm(t *testing.T) {
	for text, want := range map[string]string{
		"adam":                  "fedadam, fedyogi",
		"fedavgm:beta=0.9":      "fedavgm:lr=1,momentum=0.9",
		"fedadam:lr=0":          "above 0",
		"fedadam:lr=NaN":        "above 0",
		"diloco:momentum=1":     "below 1",
		"trimmed-mean:trim=0.5": "below 0.5",
		"median:3":              "no parameter",
	} {
		if _, err := strategy.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q in it", text, err, want)
		}
	}
}

// The changes are 2 and then -1.
func TestOptimizersTakeTwoStepsAsWorkedOutByHand(t *testing.T) {
	for text, want := range map[string]float64{
		"fedavgm:lr=2,momentum=0.5":               2*2 + 2*(0.5*2-1),
		"diloco:lr=2,momentum=0.5":                2*(2+1) + 2*(-1+0),
		"fedadam:lr=1,beta1=0,beta2=0.5,tau=0.25": 2/(math.Sqrt(2)+0.25) - 1/(math.Sqrt(1.5)+0.25),
		"fedyogi:lr=1,beta1=0,beta2=0.25,tau=1":   2/(math.Sqrt(3)+1) - 1/(math.Sqrt(2.25)+1),
	} {
		o := parse(t, text).(strategy.Optimizer)
		model, state := []float64{0}, [][]float64{{0}, {0}}[:o.Slots()]
		for round, change := range []float64{2, -1} {
			o.Step(round+1, model, []float64{model[0] + change}, state)
		}
		if math.Abs(model[0]-want) > 1e-14 {
			t.Errorf("%s gave %v, want %v", text, model[0], want)
		}
	}
}

func TestCombinersIgnoreTheEnds(t *testing.T) {
	for _, c := range []struct {
		text   string
		values []float64
		want   float64
	}{
		{"median", []float64{7}, 7},
		{"median", []float64{1e30, 2, 1}, 2},
		{"median", []float64{4, -1e30, 2, 9}, 3},
		{"median", []float64{math.MaxFloat64, math.MaxFloat64}, math.MaxFloat64},
		{"trimmed-mean", []float64{1, 2, 3, 6}, 3},
		{"trimmed-mean", []float64{1e30, 3, 6, 9, -1e30}, 6},
	} {
		if got := parse(t, c.text).(strategy.Combiner).Combine(slices.Clone(c.values)); got != c.want {
			t.Errorf("%s of %v is %v, want %v", c.text, c.values, got, c.want)
		}
	}
}

// clipped limits how far a weight moves in one round.
type clipped struct{ limit float64 }

func (c clipped) Name() string { return fmt.Sprint("clipped:", c.limit) }
func (clipped) Slots() int     { return 0 }

func (c clipped) Step(_ int, model, mean []float64, _ [][]float64) {
	for i := range model {
		model[i] += max(-c.limit, min(mean[i]-model[i], c.limit))
	}
}

// A strategy of your own goes into federation.Config.Strategy on every trainer.
func ExampleOptimizer() {
	var s strategy.Optimizer = clipped{0.5}
	model := []float64{0, 0}
	s.Step(1, model, []float64{0.25, -3}, nil)
	fmt.Println(s.Name(), model)
	// Output: clipped:0.5 [0.25 -0.5]
}

func ExampleParse() {
	s, _ := strategy.Parse("fedadam:lr=0.03")
	fmt.Println(s.Name())
	// Output: fedadam:lr=0.03,beta1=0.9,beta2=0.99,tau=0.001
}
