package mean

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestWrapAgreesWithBigIntegers(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	number := func(b []byte) *big.Int {
		b = slices.Clone(b)
		slices.Reverse(b)
		return new(big.Int).SetBytes(b)
	}
	for _, width := range []int{4, 8, 16, 272} {
		for _, subtract := range []bool{false, true} {
			a, b := make([]byte, 37*width), make([]byte, 37*width)
			_, _ = random.Read(a)
			_, _ = random.Read(b)
			got := slices.Clone(a)
			Wrap(got, b, width, subtract)
			for at := 0; at < len(a); at += width {
				want, other := number(a[at:at+width]), number(b[at:at+width])
				if subtract {
					other.Neg(other)
				}
				if want.Add(want, other).Mod(want, new(big.Int).Lsh(big.NewInt(1), uint(8*width))); want.Cmp(number(got[at:at+width])) != 0 {
					t.Fatalf("width %d, subtract %v: wrong at byte %d", width, subtract, at)
				}
			}
		}
	}
}

// A run of one element never reaches the vector code, so it gives the portable bits.
func TestFixedPointHasTheSameBitsOnEveryMachine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []float64{1e-42, 1e-7, 1, math.MaxFloat32} {
		const n = 203
		update, base := make([]float32, n), make([]float32, n)
		for i := range update {
			update[i], base[i] = float32(size*(2*random.Float64()-1)), float32(size*(2*random.Float64()-1))
		}
		update[9] = float32(size)
		largest, zero := LargestChange(update, base)
		_, exponent := math.Frexp(largest)
		changes, back := make([]int32, n), make([]float32, n)
		Fix(changes, update, base, math.Ldexp(1, 30-exponent))
		changes[9] += 1000 // past the finite range, at the largest size
		Unfix(back, changes, base, math.Ldexp(1, exponent-30))

		want := 0.0
		for i := range n {
			change, one, value := []int32{0}, []float32{0}, 0.0
			value, _ = LargestChange(update[i:i+1], base[i:])
			Fix(change, update[i:], base[i:], math.Ldexp(1, 30-exponent))
			Unfix(one, changes[i:], base[i:], math.Ldexp(1, exponent-30))
			if want = max(want, value); i != 9 && change[0] != changes[i] || one[0] != back[i] || math.Abs(float64(back[i])-float64(update[i])) > 1e-5*size {
				t.Fatalf("size %g, element %d: %v became %d and %v, and alone %d and %v", size, i, update[i], changes[i], back[i], change[0], one[0])
			}
		}
		if largest != want || zero {
			t.Errorf("size %g: the largest change is %g, not %g; all zeros: %v", size, largest, want, zero)
		}
	}
	for at := range 20 {
		update := slices.Repeat([]float32{float32(math.Copysign(0, -1))}, 20)
		_, before := LargestChange(update, update)
		update[at] = 1e-45
		if _, after := LargestChange(update, update); !before || after {
			t.Errorf("all zeros: %v, and with one value at %d: %v", before, at, after)
		}
	}
}
