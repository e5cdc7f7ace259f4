package sealed

import (
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// Open takes the seals off sum, which it overwrites, and turns data from the model of the
// round before into the mean of the updates. It tells filled of each part of data once
// that is final. It returns the round's manifest, less what concerns its models.
func (v *Vector) Open(sum, seeds, data []byte, filled func(at, size int)) (round.Manifest, error) {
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
		if s < allZero || int(s) > formatOf(v.terms[i].Kind).levels() {
			return round.Manifest{}, errMasks
		}
	}

	m := *v.manifest
	m.Opens, m.Salt, m.Sealing = m.ID(), v.attempt.Salt(seeds), nil
	for i, t := range v.terms[:len(v.manifest.Sealing.Metrics)] {
		var value [1]float64
		t.unfix(mean.Bytes(value[:]), take(t.changes, 1, mean.U64), agreed[i], nil)
		if m.Metrics == nil {
			m.Metrics = map[string]float64{}
		}
		m.Metrics[t.metric] = value[0]
	}

	at := 0
	for _, f := range v.fields {
		if f.role == plain {
			filled(at, copy(data[at:], sum[f.at:][:f.size]))
			at += f.size
		}
		if f.role != changes || v.terms[f.of].tensor < 0 {
			continue
		}
		t, done := v.terms[f.of], 0
		for part := range slices.Chunk(data[at:][:t.Size], stretch*t.Kind.Width()) {
			count := len(part) / t.Kind.Width()
			var signs []int32
			if t.Infinite {
				signs = mean.View[int32](take(t.infinities+4*done, count, mean.U32))
			}
			t.unfix(part, take(t.changes+done*f.kind.Width(), count, f.kind), agreed[f.of], signs)
			filled(at, len(part))
			at, done = at+len(part), done+count
		}
	}
	return m, nil
}
