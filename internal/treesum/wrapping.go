package treesum

import "github.com/p2pnode/p2pnode/internal/mean"

// wrapping adds integers and lets them wrap around, so that masks cancel. Contributors
// have weighted their updates themselves.
type wrapping struct{}

func (wrapping) chunkSize() int { return maxChunk }

func (wrapping) parts(c chunk, _ Share) (count, size int) { return 1, c.size }

// total is where the parts are added up. At the root that is their final place.
func (wrapping) total(f *Flow, c chunk, s *scratch) []byte {
	if f.Root() && f.local.Result != nil {
		return f.result(c, s)
	}
	if cap(s.total) < c.size {
		s.total = make([]byte, c.size)
	}
	return s.total[:c.size]
}

func (w wrapping) leaf(f *Flow, c chunk, s *scratch) []byte {
	f.local.Update.fill(w.total(f, c, s), c.at)
	s.held++
	return nil
}

func (w wrapping) merge(f *Flow, c chunk, s *scratch, part []byte, of Share) []byte {
	switch {
	case of.Samples == f.Total.Samples && !f.Root():
		return part
	case s.held == 0:
		copy(w.total(f, c, s), part)
	default:
		mean.Wrap(w.total(f, c, s), part, c.kind.Width(), false)
	}
	s.held++
	return nil
}

func (w wrapping) finish(f *Flow, c chunk, s *scratch) ([]byte, error) { return w.total(f, c, s), nil }

func (wrapping) inbox(f *Flow, c chunk, s *scratch) []byte { return f.result(c, s) }
func (wrapping) apply(*Flow, chunk, *scratch, []byte)      {}
