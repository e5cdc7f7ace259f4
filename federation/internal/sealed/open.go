package sealed

import (
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// Open takes the seals off sum, which it overwrites, and turns data from the model of the
// round before into the mean of the updates. It tells filled of each part of data once
// that is final. It returns the round's manifest, less what concerns its models.
func (v *Vector) Open(sum, seeds, data []byte, filled func(at int, part []byte)) (round.Manifest, error) {
	mask, err := v.attempt.Unseal(seeds, v.Envelopes(sum))
	if err != nil {
		return round.Manifest{}, err
	}
	// take returns some lanes of the sum. Each is taken once.
	take := func(at, count int, lane mean.Kind) []byte {
		lanes := sum[at:][:count*lane.Width()]
		mask.Apply(lanes, at, lane.Width())
		return lanes
	}
	if mean.View[uint64](take(0, 1, mean.U64))[0] != 0 {
		return round.Manifest{}, errMasks
	}
	agreed := mean.View[scale](take(v.scales.at, len(v.terms), mean.U32))
	for i, s := range agreed {
		if s < allZero || int(s) > v.terms[i].format().levels() {
			return round.Manifest{}, errMasks
		}
	}

	m := *v.manifest
	m.Opens, m.Salt, m.Sealing = m.ID(), v.attempt.Salt(seeds), nil
	for i, t := range v.terms[:len(v.manifest.Sealing.Metrics)] {
		var value [1]float64
		t.unfix(mean.Bytes(value[:]), take(8+8*i, 1, mean.U64), agreed[i], nil)
		if m.Metrics == nil {
			m.Metrics = map[string]float64{}
		}
		m.Metrics[t.metric] = value[0]
	}

	at, next := 0, len(v.manifest.Sealing.Metrics)
	for i, tensor := range v.form {
		if !tensor.Kind.Float() {
			copy(data[at:], sum[v.starts[i]:][:tensor.Size])
			filled(at, data[at:][:tensor.Size])
			at += tensor.Size
			continue
		}
		t, lane, done := v.terms[next], tensor.format().lane, 0
		for part := range slices.Chunk(data[at:][:t.Size], stretch*t.Kind.Width()) {
			count := len(part) / t.Kind.Width()
			var signs []int32
			if t.Infinite {
				signs = mean.View[int32](take(t.infinities+4*done, count, mean.U32))
			}
			t.unfix(part, take(v.starts[i]+done*lane.Width(), count, lane), agreed[next], signs)
			filled(at, part)
			at, done = at+len(part), done+count
		}
		next++
	}
	return m, nil
}
