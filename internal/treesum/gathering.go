package treesum

import (
	"errors"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// ErrNaN means that the Combiner gave NaN.
var ErrNaN = errors.New("the strategy computed NaN")

// maxGathered bounds the copies of a chunk that its root holds at once.
const maxGathered = 1 << 20

// gathering passes each update on to the root, whose Combiner makes one of them.
type gathering struct{ contributors int }

func (g gathering) chunkSize() int {
	return min(maxChunk, max(1, maxGathered/g.contributors>>10)<<10)
}

func (gathering) parts(c chunk, of Share) (count, size int) { return len(of.Contributors), c.size }

func (g gathering) leaf(f *Flow, c chunk, s *scratch) []byte {
	return g.merge(f, c, s, f.local.Update.read(c, s), f.Own)
}

func (g gathering) merge(f *Flow, c chunk, s *scratch, part []byte, _ Share) []byte {
	if !f.Root() {
		return part
	}
	s.values = mean.Load(s.values, c.kind, part)
	s.addColumn(g.contributors)
	return nil
}

func (gathering) finish(f *Flow, c chunk, s *scratch) ([]byte, error) {
	for i := range s.values {
		s.values[i] = f.local.Combiner.Combine(s.row(i))
	}
	if !mean.Clamp(c.kind, s.values) {
		return nil, ErrNaN
	}
	result := f.result(c, s)
	mean.Store(result, c.kind, s.values)
	return result, nil
}

// The result travels as it is, so it is read straight to its place.
func (gathering) inbox(f *Flow, c chunk, s *scratch) []byte { return f.result(c, s) }
func (gathering) apply(*Flow, chunk, *scratch, []byte)      {}

// packedGathering gathers packed changes. The result comes down as in packing.
type packedGathering struct {
	packing
	gathering gathering
}

func (g packedGathering) chunkSize() int { return g.gathering.chunkSize() }

func (g packedGathering) parts(c chunk, of Share) (count, size int) {
	return len(of.Contributors), g.format.Size(c.elements())
}

func (g packedGathering) leaf(f *Flow, c chunk, s *scratch) []byte {
	g.loadChange(f, c, s)
	if !f.Root() {
		return g.pack(c, s, f.local.Residual, 1)
	}
	// The root's residual is for the result.
	return g.merge(f, c, s, g.pack(c, s, nil, 1), f.Own)
}

func (g packedGathering) merge(f *Flow, c chunk, s *scratch, part []byte, _ Share) []byte {
	if !f.Root() {
		return part
	}
	s.values = g.format.Unpack(s.values, part, c.elements())
	s.addColumn(g.gathering.contributors)
	return nil
}

// finish adds the base back first, since a Combiner is promised whole values.
func (g packedGathering) finish(f *Flow, c chunk, s *scratch) ([]byte, error) {
	s.other = mean.Load(s.other, c.kind, f.result(c, s))
	for i, base := range s.other {
		row := s.row(i)
		for j := range row {
			row[j] += base
		}
		s.values[i] = f.local.Combiner.Combine(row) - base
	}
	if !mean.Clamp(c.kind.Partial(), s.values) {
		return nil, ErrNaN
	}
	return g.pack(c, s, f.local.Residual, 1), nil
}
