package mean

import (
	"math/rand/v2"
	"testing"
)

// BenchmarkRoot does what the owner of a shard does for eight contributors. Its
// rate is in bytes of updates.
func BenchmarkRoot(b *testing.B) {
	const size, contributors = 125 << 10, 8
	rng := rand.New(rand.NewPCG(1, 0))
	for _, k := range []Kind{F32, BF16, F16} {
		b.Run(k.String(), func(b *testing.B) {
			values := make([]float64, size/k.Width())
			for i := range values {
				values[i] = 0.02 * rng.NormFloat64()
			}
			src, dst := make([]byte, size), make([]byte, size)
			Store(src, k, values)
			b.SetBytes(contributors * size)
			var acc Acc
			for b.Loop() {
				acc.Reset()
				for range contributors {
					acc.Add(k, src, 1.0/contributors)
				}
				acc.Store(k, dst)
			}
		})
	}
}
