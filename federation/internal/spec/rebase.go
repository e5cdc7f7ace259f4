package spec

import (
	"math"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// stretch is how many bytes of a model are worked on at once.
const stretch = 64 << 10

// Part is an update, and the model that it was trained from, as Data gives them.
type Part struct {
	Update, Base [][]byte
	Samples      int64
	// Staleness is how many rounds Base lies before the head. At 0, Base is not read.
	Staleness int
}

// Rebase overwrites the data of the head's model with one update to it that
// stands for all the parts: their weighted mean, where a stale part counts as the
// head plus its change, divided by the square root of 1 + its staleness. If no
// part is stale, data is only written.
func (s *Spec) Rebase(data []byte, parts []Part) {
	var total float64
	for _, p := range parts {
		total += float64(p.Samples)
	}
	var acc mean.Acc
	var head, update, base []float64
	for t, e := range s.layout {
		for at := 0; at < e.Size(); at += stretch {
			end := min(at+stretch, e.Size())
			acc.Reset()
			for _, p := range parts {
				weight := float64(p.Samples) / total
				if p.Staleness == 0 || s.plain(e) {
					acc.Add(e.Kind, p.Update[t][at:end], weight)
					continue
				}
				head = mean.Load(head, e.Kind, data[at:end])
				update = mean.Load(update, e.Kind, p.Update[t][at:end])
				base = mean.Load(base, e.Kind, p.Base[t][at:end])
				discount := 1 / math.Sqrt(float64(1+p.Staleness))
				for i := range head {
					head[i] += discount * (update[i] - base[i])
				}
				mean.Clamp(e.Kind, head)
				acc.Add(mean.F64, mean.Bytes(head), weight)
			}
			acc.Store(e.Kind, data[at:end])
		}
		data = data[e.Size():]
	}
}
