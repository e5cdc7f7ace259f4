package privacy

import (
	"context"
	crypto "crypto/rand"
	"math"
	"math/bits"
	"math/rand/v2"
)

// Clip is the most that one row moves a sum on the grid, in the Euclidean norm.
const Clip = 1 << 20

// OnGrid returns the factor that takes a sum of so many numbers to the grid, if one row
// moves it by at most clip. It leaves room for what [Round] can add: each number is off by
// at most 5/8, so two sums differ by at most 5/4 more in each.
func OnGrid(clip float64, numbers int) float64 {
	return (Clip - 1 - 1.25*math.Sqrt(float64(numbers))) / clip
}

// Round returns x times the factor as an integer. It stops at a size that leaves room for
// noise in a sum's narrow lanes, which brings no two numbers further apart.
func Round(x, factor float64) int64 {
	const most = 1 << 50
	return int64(math.Round(min(max(x*factor, -most), most)))
}

// Share returns the standard deviation, on the grid, of the noise that each contributor adds.
func Share(noise float64, contributors, colluders int) int64 {
	return int64(math.Ceil(noise*Clip/math.Sqrt(float64(contributors-colluders)))) + 1
}

// Source draws from ChaCha8, which is a cryptographic generator.
type Source struct{ bits *rand.ChaCha8 }

// NewSource returns a source that is as secret as its seed.
func NewSource(seed [32]byte) Source { return Source{rand.NewChaCha8(seed)} }

// Sample returns each number below rows with the chance rate, by itself and in secret.
func Sample(rows int, rate float64) (drawn []int) {
	var seed [32]byte
	_, _ = crypto.Read(seed[:]) // it never fails
	s, below := NewSource(seed), uint64(rate*(1<<63))
	for row := range rows {
		if s.bits.Uint64()>>1 < below {
			drawn = append(drawn, row)
		}
	}
	return drawn
}

// Gaussian returns an integer x with a chance that is proportional to exp(-x²/2σ²), for a
// sigma below 2³⁰. It is the sampler of Canonne, Kamath and Steinke (2020), which uses no
// float and so is exact: it draws from a discrete Laplace distribution, and rejects.
func (s Source) Gaussian(sigma int64) int64 {
	t := uint64(sigma)
	for {
		u := s.below(2 * t)
		x, negative := u>>1, u&1 == 1
		if !s.decays(x, t) {
			continue
		}
		for s.decays(1, 1) {
			x += t
		}
		if negative && x == 0 {
			continue
		}
		off := max(x, t) - min(x, t)
		high, low := bits.Mul64(off, off)
		whole, rest := bits.Div64(high, low, 2*t*t)
		for whole > 0 && s.decays(1, 1) {
			whole--
		}
		switch {
		case whole > 0 || !s.decays(rest, 2*t*t):
		case negative:
			return -int64(x)
		default:
			return int64(x)
		}
	}
}

// decays is true with the chance exp(-a/b), for an a of at most b. That is the chance that
// the first to fail of some trials, the k-th of which succeeds with a/(b·k), has an odd k.
func (s Source) decays(a, b uint64) bool {
	k := uint64(1)
	for (k == 1 || s.below(k) == 0) && (a == b || s.below(b) < a) {
		k++
	}
	return k&1 == 1
}

// below is rand.Uint64N without the call through an interface, which takes a third of the time.
func (s Source) below(n uint64) uint64 {
	for {
		if high, low := bits.Mul64(s.bits.Uint64(), n); low >= n || low >= -n%n {
			return high
		}
	}
}

type noisedKey struct{}

// Noised returns a context for a round whose metrics come from the totals of noisy sums
// alone. A private job takes no others.
func Noised(ctx context.Context) context.Context { return context.WithValue(ctx, noisedKey{}, true) }

// IsNoised reports whether ctx comes from Noised.
func IsNoised(ctx context.Context) bool { return ctx.Value(noisedKey{}) != nil }
