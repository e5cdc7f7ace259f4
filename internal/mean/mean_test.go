package mean

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestEveryHalfPrecisionValueIsItsOwnMean(t *testing.T) {
	all := make([]uint16, 1<<16)
	for i := range all {
		all[i] = uint16(i)
	}
	for _, kind := range []Kind{F16, BF16} {
		var acc Acc
		acc.Reset()
		for _, weight := range []float64{1.0 / 3, 2.0 / 3} {
			acc.Add(kind, Bytes(all), weight)
		}
		got := make([]uint16, len(all))
		acc.Store(kind, Bytes(got))
		for i := range all {
			if nan := math.IsNaN(At(kind, Bytes(all), i)); !nan && got[i] != all[i] || nan != math.IsNaN(At(kind, Bytes(got), i)) {
				t.Fatalf("%v %#04x came out as %#04x", kind, all[i], got[i])
			}
		}
	}
}

func TestBF16TiesRoundToEven(t *testing.T) {
	for bits, want := range map[uint32]uint16{0x3f808000: 0x3f80, 0x3f818000: 0x3f82, 0x3f808001: 0x3f81, 0x3f817fff: 0x3f81} {
		if got := toBF16(math.Float32frombits(bits)); got != want {
			t.Errorf("%#x rounds to %#x, want %#x", bits, got, want)
		}
	}
}

func TestNonFiniteFindsEachPosition(t *testing.T) {
	for _, kind := range []Kind{F64, F32, F16, BF16} {
		store := func(dst []byte, v float64) {
			acc := Acc{sum: []float64{v}}
			acc.Store(kind, dst)
		}
		data := make([]byte, 2*4096+24)
		n := len(data) / kind.Width()
		for i := range n {
			store(data[i*kind.Width():], -60000)
		}
		for at := 0; at < n; at += 3 {
			store(data[at*kind.Width():], []float64{math.NaN(), math.Inf(-1)}[at%2])
			var found []int
			for i := range NonFinite(kind, data) {
				found = append(found, i)
			}
			if len(found) != 1 || found[0] != at {
				t.Fatalf("%v: found %v, want %d", kind, found, at)
			}
			store(data[at*kind.Width():], 1)
		}
	}
}

// Single elements always take the portable path.
func TestVectorsGiveThePortableBits(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	for _, k := range []Kind{F32, F16, BF16} {
		const n = 50_003
		width := k.Width()
		a, b := make([]byte, n*width), make([]byte, n*width)
		for i := range a {
			a[i], b[i] = byte(rng.Uint32()), byte(rng.Uint32())
		}
		var acc Acc
		average := func(from, to int, weight float64) []byte {
			acc.Reset()
			acc.Add(k, a[from*width:to*width], weight)
			acc.Add(k, b[from*width:to*width], 1-weight)
			out := make([]byte, (to-from)*width)
			acc.Store(k, out)
			return out
		}
		for _, weight := range []float64{0.5, 0.3} {
			all := average(0, n, weight)
			for i := range n {
				got, want := At(k, all, i), At(k, average(i, i+1, weight), 0)
				if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
					t.Fatalf("%v element %d is %v, and alone %v", k, i, got, want)
				}
			}
		}
	}
}
