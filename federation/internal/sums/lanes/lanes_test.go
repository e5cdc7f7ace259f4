package lanes

import (
	crand "crypto/rand"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/mean"
)

func floats(x ...float64) Numbers { return Numbers{{Field{"x", []int{len(x)}, true}, mean.Bytes(x)}} }
func ints(x ...int64) Numbers     { return Numbers{{Field{"x", []int{len(x)}, false}, mean.Bytes(x)}} }

func scalar(n Numbers) Numbers {
	n[0].Shape = nil
	return n
}

// add sums as sites do, under masks that cancel, and reports whether it took wide lanes.
func add(t *testing.T, sites ...Numbers) (total Numbers, wide bool, err error) {
	t.Helper()
	f := Format{Layout: sites[0].Layout()}
	for _, n := range sites {
		if err := n.Check(); err != nil {
			t.Fatal(err)
		}
	}
	for _, f.Wide = range []bool{false, true} {
		sum, mask := make([]byte, f.Size()), make([]byte, f.Size())
		_, _ = crand.Read(mask)
		f.Add(sum, mask)
		for _, n := range sites {
			part, _ := f.Encode(n, crand.Reader)
			f.Add(sum, part)
		}
		f.Runs(func(from, to, width int) { mean.Wrap(sum[from:to], mask[from:to], width, true) })
		if Fits(sum) {
			total, err = f.Decode(sum)
			return total, f.Wide, err
		}
	}
	t.Fatal("the numbers fit no lanes")
	return nil, false, nil
}

func TestATotalOfFloatsIsTheExactSumRoundedOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	cases := [][]float64{
		{1e300, 1e-300, -1e300}, {5e-324, 5e-324}, {0x1p-1022, -5e-324}, {0, math.Copysign(0, -1)},
		{1, 0x1p-53}, {1, 0x1p-53, 5e-324}, {1 + 0x1p-52, 0x1p-53}, {2 - 0x1p-52, 0x1p-53}, {0x1p-160, 0x1p82}, {0x1p-161}, {0x1p83},
		{math.MaxFloat64, math.MaxFloat64, -math.MaxFloat64}, {math.MaxFloat64, 0x1p970}, {-math.MaxFloat64, -0x1p969},
		slices.Repeat([]float64{0x1p83 - 0x1p30}, MaxTerms), slices.Repeat([]float64{-math.MaxFloat64}, MaxTerms),
	}
	for range 5000 {
		center, spread := []int{0, r.IntN(2100) - 1075}[r.IntN(2)], 1+r.IntN(1<<r.IntN(9))
		terms := make([]float64, 1+r.IntN(6))
		for i := range terms {
			terms[i] = math.Ldexp(2*r.Float64()-1, min(center+r.IntN(2*spread)-spread, 1024))
		}
		cases = append(cases, terms)
	}
	used := map[bool]int{}
	for _, terms := range cases {
		exact := new(big.Float).SetPrec(2200)
		var sites []Numbers
		for _, x := range terms {
			exact, sites = exact.Add(exact, big.NewFloat(x)), append(sites, floats(x, -x))
		}
		want, _ := exact.Float64()
		total, wide, err := add(t, sites...)
		if used[wide]++; math.IsInf(want, 0) != (err != nil) {
			t.Fatalf("%.6v: got the error %v for a total of %v", terms, err, want)
		}
		if err == nil && !slices.Equal(mean.View[float64](total[0].Data), []float64{want, -want}) {
			t.Fatalf("%v: got %v, want %v", terms, mean.View[float64](total[0].Data), want)
		}
	}
	if used[false] < 1000 || used[true] < 1000 {
		t.Fatalf("narrow and wide lanes were used %d and %d times", used[false], used[true])
	}
}

func TestIntegersAreExactOrAnError(t *testing.T) {
	const most, least = math.MaxInt64, math.MinInt64
	for _, terms := range [][]int64{
		{1, -3}, {1<<53 + 1, 2}, {most, most, least}, {least}, {most, 1}, {least, -1}, {least, least}, {most, most, 2},
		slices.Repeat([]int64{1<<51 - 1}, MaxTerms), slices.Repeat([]int64{1 << 51}, MaxTerms),
	} {
		exact := new(big.Int)
		var arrays, scalars []Numbers
		for _, n := range terms {
			exact, arrays, scalars = exact.Add(exact, big.NewInt(n)), append(arrays, ints(n)), append(scalars, scalar(ints(n)))
		}
		for _, sites := range [][]Numbers{arrays, scalars} {
			total, _, err := add(t, sites...)
			if exact.IsInt64() != (err == nil) || err == nil && (total[0].Float || mean.View[int64](total[0].Data)[0] != exact.Int64()) {
				t.Errorf("got %v and %v, want %v", total, err, exact)
			}
		}
	}
}

func TestAnIntegerBesideAFloatGivesAFloat(t *testing.T) {
	total, _, err := add(t, scalar(floats(0.5)), scalar(ints(-2)))
	if err != nil || !total[0].Float || mean.View[float64](total[0].Data)[0] != -1.5 {
		t.Errorf("got %v and %v, want -1.5", total, err)
	}
	if scalar(floats(0.5)).Layout()[0].Float {
		t.Error("the layout tells a scalar's type")
	}
}

func TestBadNumbersAndLayoutsAreNamed(t *testing.T) {
	other := Layout{{Name: "x", Shape: []int{1}}, {Name: "y"}}
	for want, err := range map[string]error{
		`element 1 of "x" is NaN`:    floats(0, math.NaN()).Check(),
		`"x" is -Inf`:                scalar(floats(math.Inf(-1))).Check(),
		"1 to 4096 names":            Numbers{}.Check(),
		"65536 may be floats":        floats(make([]float64, MaxFloats+1)...).Check(),
		"has 0 bytes":                Numbers{{Field: Field{Name: "x"}}}.Check(),
		"the shape [-1 -1]":          Layout{{Name: "x", Shape: []int{-1, -1}}}.Check(),
		"the shape [1048576 1048576": Layout{{Name: "x", Shape: slices.Repeat([]int{MaxNumbers}, 4)}}.Check(),

		`"y" is missing here and a number there`:                            ints(1).Layout().Diff(other, "here", "there"),
		`"x" is integers of shape [2] here and integers of shape [1] there`: ints(1, 2).Layout().Diff(other, "here", "there"),
		`"x" is floats of shape [1] here and integers of shape [1] there`:   floats(1).Layout().Diff(other, "here", "there"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
