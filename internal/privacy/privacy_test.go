package privacy

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat/distuv"
)

// With every row in each step, the steps together are one Gaussian mechanism, whose δ is
// known in closed form (Balle and Wang, 2018). python/tests/references checks the rest.
func TestEpsilonIsJustAboveTheExactOne(t *testing.T) {
	for _, c := range []struct {
		noise float64
		steps int
		delta float64
	}{{0.5, 1, 1e-5}, {4, 1, 1e-3}, {4, 30, 1e-5}, {300, 5000, 1e-8}, {999, 100, 1e-5}} {
		mu, phi := math.Sqrt(float64(c.steps))/c.noise, distuv.UnitNormal.CDF
		exact := func(e float64) float64 { return phi(mu/2-e/mu) - math.Exp(e)*phi(-mu/2-e/mu) }
		if e := Epsilon(c.noise, 1, c.steps, c.delta); exact(e) > c.delta || exact(e/1.005) < c.delta {
			t.Errorf("%+v: ε %v holds at δ %v", c, e, exact(e))
		}
	}
}

func TestCalibrateFindsTheLeastNoise(t *testing.T) {
	noise, err := Calibrate(1, 0.05, 300, 1e-5)
	if err != nil || Epsilon(noise, 0.05, 300, 1e-5) > 1 || Epsilon(noise-0.01, 0.05, 300, 1e-5) <= 1 {
		t.Errorf("got %v, %v", noise, err)
	}
	if _, err := Calibrate(1e-4, 1, 300, 1e-5); err == nil || !strings.Contains(err.Error(), "raise it") {
		t.Errorf("an ε out of reach gave %v", err)
	}
}

func TestGaussianHasItsDistribution(t *testing.T) {
	const draws, bins = 100_000, 25
	for _, sigma := range []int64{1, 3, 4 << 20, Share(maxNoise, 2, 1)} {
		// Small deviations show single integers, and zero among them.
		width := max(sigma/4, 1)
		chance := func(bin int64) float64 {
			s, x := float64(sigma), float64((bin-bins/2)*width)
			if width == 1 {
				return math.Exp(-x*x/(2*s*s)) / (s * math.Sqrt(2*math.Pi))
			}
			return distuv.UnitNormal.CDF((x+float64(width))/s) - distuv.UnitNormal.CDF(x/s)
		}
		source, counts := NewSource([32]byte{1}), map[int64]float64{}
		for range draws {
			counts[(source.Gaussian(sigma)+100*width)/width-100+bins/2]++
		}
		var chi, used float64
		for bin := range int64(bins) {
			if want := draws * chance(bin); want > 10 {
				chi, used = chi+(counts[bin]-want)*(counts[bin]-want)/want, used+1
			}
		}
		if p := (distuv.ChiSquared{K: used}).Survival(chi); used < 7 || p < 1e-3 {
			t.Errorf("sigma %d: χ² is %.1f over %v bins", sigma, chi, used)
		}
	}
}

func TestSamplesAreFreshAndAtTheRate(t *testing.T) {
	const rows, rate = 200_000, 0.05
	first, both := map[int]bool{}, 0
	for _, row := range Sample(rows, rate) {
		first[row] = true
	}
	for _, row := range Sample(rows, rate) {
		if first[row] {
			both++
		}
	}
	if len(first) < 9400 || len(first) > 10600 || both < 360 || both > 640 || len(Sample(9, 1)) != 9 {
		t.Errorf("one sample has %d rows, and shares %d with the next", len(first), both)
	}
}

func TestRoundingTakesNoRowPastTheClip(t *testing.T) {
	// Each number starts just below a half, and the row takes it just past another.
	for numbers := 1000; numbers < 1100; numbers++ {
		factor := OnGrid(2.5, numbers)
		from := 0.499 / factor
		moved := float64(Round(from+2.5/math.Sqrt(float64(numbers)), factor) - Round(from, factor))
		if norm := moved * math.Sqrt(float64(numbers)); norm > Clip || norm < 0.999*Clip {
			t.Fatalf("a row moves %d numbers by %v", numbers, norm)
		}
	}
	if Round(1e300, 1e100) != 1<<50 {
		t.Error("a huge number leaves a narrow lane")
	}
}

func job(id string, epsilon float64) Entry {
	return Entry{Job: "j", JobID: id, Cohort: "adults", Epsilon: epsilon, Delta: 1e-5, Noise: 9, Rate: 0.5, Steps: 3, Colluders: 1}
}

func TestTheLedgerCountsEachSumOnceAndStopsAtTheLimits(t *testing.T) {
	dir := t.TempDir()
	charge := func(e Entry, base string, sum int) error { return LedgerIn(dir).Charge(e, 0.3, base, sum) }
	other, unnamed := job("d", 0.3), job("e", 0.01)
	other.Cohort, unnamed.Cohort = "children", ""
	if err := errors.Join(
		LedgerIn(dir).Enter(job("never began", 0.3), 0.3),
		charge(job("a", 0.1), "x", 0), charge(job("a", 0.1), "x", 1), charge(job("a", 0.1), "x", 0), charge(job("a", 0.1), "x", 1),
		charge(job("a", 0.1), "y", 0), charge(job("a", 0.1), "y", 0), charge(job("b", 0.2), "y", 0), charge(other, "y", 0),
	); err != nil {
		t.Fatal(err)
	}
	for why, err := range map[string]error{
		"a fourth step":        charge(job("a", 0.1), "y", 1),
		"an earlier round":     charge(job("a", 0.1), "x", 0),
		"a job past the total": charge(job("c", 0.01), "y", 0),
		"a job on anyone":      charge(unnamed, "y", 0),
		"one that was entered": charge(job("never began", 0.3), "y", 0),
	} {
		if !errors.Is(err, ErrSpent) {
			t.Errorf("%s: %v", why, err)
		}
	}
	moved := job("b", 0.2)
	moved.Cohort = "others"
	if err := charge(moved, "y", 1); err == nil {
		t.Error("a job has changed its cohort")
	}
	all, err := LedgerIn(dir).Read()
	if epsilon, delta := all.Total("adults"); err != nil || math.Abs(epsilon-0.3) > 1e-12 || delta != 2e-5 || all[all.Find("j", "a")].Taken != 3 {
		t.Errorf("got %+v, %v", all, err)
	}
}

func TestALedgerOfFormatOneOpensAndADamagedOneIsNotStartedAfresh(t *testing.T) {
	const stored = `{"version": 1, "jobs": [{"job": "heart", "job_id": "5f1c", "cohort": "adults", "epsilon": 1, "delta": 0.00001,
		"noise": 3.4, "sampling_rate": 0.05, "steps": 300, "colluders": 1, "taken": 150, "base": "9ab2", "sums": 15}]}`
	dir := t.TempDir()
	for _, text := range []string{stored, "", stored[:90], strings.Replace(stored, "1,", "2,", 1), strings.Replace(stored, "150", "-1", 1)} {
		if err := os.WriteFile(filepath.Join(dir, "privacy.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if text != stored {
			if err := LedgerIn(dir).Charge(job("a", 1), 0, "x", 0); err == nil || !strings.Contains(err.Error(), "damaged") {
				t.Errorf("%q gave %v", text, err)
			}
		} else if all, err := LedgerIn(dir).Read(); err != nil || all[0] != (Entry{"heart", "5f1c", "adults", 1, 1e-5, 3.4, 0.05, 300, 1, 150, "9ab2", 15}) {
			t.Errorf("got %+v, %v", all, err)
		}
	}
}
