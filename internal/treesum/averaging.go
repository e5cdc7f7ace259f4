package treesum

import "github.com/p2pnode/p2pnode/internal/mean"

// averaging takes the weighted mean of floats, and the maximum of other kinds.
// Each peer sends the mean of its subtree.
type averaging struct{}

func (averaging) chunkSize() int { return maxChunk }

func (averaging) parts(c chunk, of Share) (count, size int) {
	return 1, c.elements() * partKind(c, of).Width()
}

// partKind is the kind in which a share's mean travels. A single update goes as it is.
func partKind(c chunk, of Share) mean.Kind {
	if len(of.Contributors) == 1 {
		return c.kind
	}
	return c.kind.Partial()
}

func (a averaging) leaf(f *Flow, c chunk, s *scratch) []byte {
	return a.merge(f, c, s, f.local.Update.read(c, s), f.Own)
}

func (averaging) merge(f *Flow, c chunk, s *scratch, part []byte, of Share) []byte {
	if of.Samples == f.Total.Samples && !f.Root() {
		return part
	}
	s.add(partKind(c, of), part, f.weight(of))
	return nil
}

func (a averaging) finish(f *Flow, c chunk, s *scratch) ([]byte, error) {
	if f.Root() {
		result := f.result(c, s)
		s.acc.Store(c.kind, result)
		return result, nil
	}
	_, size := a.parts(c, f.Total)
	part := s.bytes(size)
	s.acc.Store(partKind(c, f.Total), part)
	return part, nil
}

// The result travels as it is, so it is read straight to its place.
func (averaging) inbox(f *Flow, c chunk, s *scratch) []byte { return f.result(c, s) }
func (averaging) apply(*Flow, chunk, *scratch, []byte)      {}
