package treesum

import (
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
)

// packing takes the weighted mean of the changes from a base, and compresses it at
// every hop. A chunk of Result holds the base until its change has come back down,
// which cannot be before this peer has sent its part of it.
type packing struct{ format pack.Format }

func (packing) chunkSize() int { return maxChunk }

func (p packing) parts(c chunk, _ Share) (count, size int) { return 1, p.format.Size(c.elements()) }

func (p packing) leaf(f *Flow, c chunk, s *scratch) []byte {
	p.loadChange(f, c, s)
	s.add(mean.F64, mean.Bytes(s.values), f.weight(f.Own))
	return nil
}

func (p packing) merge(f *Flow, c chunk, s *scratch, part []byte, of Share) []byte {
	if of.Samples == f.Total.Samples {
		return part
	}
	s.values = p.format.Unpack(s.values, part, c.elements())
	s.add(mean.F64, mean.Bytes(s.values), f.weight(of))
	return nil
}

func (p packing) finish(f *Flow, c chunk, s *scratch) ([]byte, error) {
	s.values = slices.Grow(s.values[:0], c.elements())[:c.elements()]
	s.acc.Store(mean.F64, mean.Bytes(s.values))
	return p.pack(c, s, f.local.Residual, float64(f.Total.Samples)/f.samples), nil
}

func (p packing) inbox(_ *Flow, c chunk, s *scratch) []byte {
	return s.bytes(p.format.Size(c.elements()))
}

func (p packing) apply(f *Flow, c chunk, s *scratch, packed []byte) {
	result := f.result(c, s)
	s.values = mean.Load(s.values, c.kind, result)
	s.other = p.format.Unpack(s.other, packed, c.elements())
	for i, change := range s.other {
		s.values[i] += change
	}
	mean.Clamp(c.kind, s.values)
	mean.Store(result, c.kind, s.values)
}

// loadChange sets s.values to this peer's update less the base.
func (packing) loadChange(f *Flow, c chunk, s *scratch) {
	s.values = mean.Load(s.values, c.kind, f.local.Update.read(c, s))
	s.other = mean.Load(s.other, c.kind, f.result(c, s))
	for i, base := range s.other {
		s.values[i] -= base
	}
	mean.Clamp(mean.F32, s.values)
}

// pack compresses s.values, which make up the given share of the result, with
// error feedback if there is a residual. A peer feeds back at most once for each
// element of a sum, wherever it stands in the tree, so one residual serves both
// directions. It is kept in units of the result, since the share changes from sum
// to sum.
func (p packing) pack(c chunk, s *scratch, residual []float32, share float64) []byte {
	values := s.values
	data := s.bytes(p.format.Size(len(values)))
	if residual == nil {
		p.format.Pack(data, values)
		return data
	}
	residual = residual[c.index : c.index+len(values)]
	for i, r := range residual {
		values[i] += float64(r) / share
	}
	p.format.Pack(data, values)
	s.other = p.format.Unpack(s.other, data, len(values))
	for i, sent := range s.other {
		residual[i] = float32((values[i] - sent) * share)
	}
	return data
}
