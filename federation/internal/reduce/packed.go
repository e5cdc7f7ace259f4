package reduce

import (
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/pack"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// packs reports whether c travels as a compressed change.
func (s *Sum) packs(c chunk) bool { return c.special && s.plan.Pack != pack.None }

// change returns this peer's update less the last model, which a chunk of the
// result holds until its own change has come back down.
func (f *flow) change(c chunk, s *scratch) []float64 {
	s.values = mean.Load(s.values, c.kind, f.Update.read(c, s))
	s.other = mean.Load(s.other, c.kind, f.Result[c.at:c.at+c.size])
	for i, base := range s.other {
		s.values[i] -= base
	}
	mean.Clamp(mean.F32, s.values)
	return s.values
}

// combinePacked returns the packed mean change of one chunk over this peer's subtree.
func (f *flow) combinePacked(c chunk, s *scratch) ([]byte, error) {
	format, n := f.plan.Pack, c.elements()
	s.acc.Reset()
	if f.Own.Samples > 0 {
		s.acc.Add(mean.F64, mean.Bytes(f.change(c, s)), f.weight(f.Own))
	}
	for i := range f.Children {
		child := f.Children[i].Share
		if child.Samples == 0 {
			continue
		}
		data := s.bytes(format.Size(n))
		if err := f.readChild(i, data); err != nil || child.Samples == f.Total.Samples {
			return data, err
		}
		s.values = format.Unpack(s.values, data, n)
		s.acc.Add(mean.F64, mean.Bytes(s.values), f.weight(child))
	}
	s.values = slices.Grow(s.values[:0], n)[:n]
	s.acc.Store(mean.F64, mean.Bytes(s.values))
	return f.pack(c, s, float64(f.Total.Samples)/f.samples), nil
}

// pack compresses s.values, which make up the given share of the result, with
// error feedback. A peer packs each weight at most once a round, wherever it
// stands in the tree, so one residual serves both directions. It is kept in units
// of the result, since the share changes from round to round.
func (f *flow) pack(c chunk, s *scratch, share float64) []byte {
	format, values := f.plan.Pack, s.values
	data := s.bytes(format.Size(len(values)))
	if f.Residual == nil {
		format.Pack(data, values)
		return data
	}
	residual := f.Residual[c.index : c.index+len(values)]
	for i, r := range residual {
		values[i] += float64(r) / share
	}
	format.Pack(data, values)
	s.other = format.Unpack(s.other, data, len(values))
	for i, sent := range s.other {
		residual[i] = float32((values[i] - sent) * share)
	}
	return data
}

// apply adds a packed change to the last model. The root does so too, from the
// same bytes, so that all get the same bits.
func (f *flow) apply(c chunk, s *scratch, data []byte) {
	if f.Result == nil {
		return
	}
	result := f.Result[c.at : c.at+c.size]
	s.values = mean.Load(s.values, c.kind, result)
	s.other = f.plan.Pack.Unpack(s.other, data, c.elements())
	for i, change := range s.other {
		s.values[i] += change
	}
	mean.Clamp(c.kind, s.values)
	mean.Store(result, c.kind, s.values)
}
