package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPackingErrsByHalfAStepAtAnyScale(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		values := make([]float64, rng.IntN(3*Block))
		size := math.Pow(10, float64(rng.IntN(90)-55)) * float64(rng.IntN(4))
		for i := range values {
			values[i] = rng.NormFloat64() * size
		}
		for _, f := range []Format{BF16, Int8} {
			data := make([]byte, f.Size(len(values)))
			f.Pack(data, slices.Clone(values))
			for i, got := range f.Unpack(nil, data, len(values)) {
				step := math.Abs(values[i]) / 128
				if f == Int8 {
					block := values[i/Block*Block : min(i/Block*Block+Block, len(values))]
					step = max(slices.Max(block), -slices.Min(block)) / 127
				}
				if !(math.Abs(got-values[i]) <= 0.5001*step+1e-40) {
					t.Fatalf("%v gave %v for %v, with steps of %v", f, got, values[i], step)
				}
			}
		}
	}
}

func TestAChangeTooLargeForFloat32StaysFinite(t *testing.T) {
	for _, f := range []Format{BF16, Int8} {
		data := make([]byte, f.Size(2))
		f.Pack(data, []float64{1e300, -1e300})
		if got := f.Unpack(nil, data, 2); !(got[0] > 1e38 && got[0] < math.MaxFloat32) || got[1] != -got[0] {
			t.Errorf("%v gave %v", f, got)
		}
	}
}
