package reduce

import (
	"slices"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// gathers reports whether each contributor's copy of c goes to the root apart.
func (s *Sum) gathers(c chunk) bool { return c.special && s.plan.Gather }

// eachCopy passes to use the copy of c of each contributor in this peer's
// subtree, as it travels.
func (f *flow) eachCopy(c chunk, s *scratch, use func([]byte) error) error {
	size := c.size
	if f.packs(c) {
		size = f.plan.Pack.Size(c.elements())
	}
	if f.Own.Samples > 0 {
		var data []byte
		switch {
		case !f.packs(c):
			data = f.Update.read(c, s)
		case f.Parent == "":
			// The root's residual is for the result.
			values := f.change(c, s)
			data = s.bytes(size)
			f.plan.Pack.Pack(data, values)
		default:
			f.change(c, s)
			data = f.pack(c, s, 1)
		}
		if err := use(data); err != nil {
			return err
		}
	}
	for i, child := range f.Children {
		for range child.Share.Contributors {
			data := s.bytes(size)
			if err := f.readChild(i, data); err != nil {
				return err
			}
			if err := use(data); err != nil {
				return err
			}
		}
	}
	return nil
}

// combineGathered returns the result for one chunk at its root, as it travels.
func (f *flow) combineGathered(c chunk, s *scratch) ([]byte, error) {
	n, copies := c.elements(), len(f.Total.Contributors)
	// The table has a row for each weight, and a column for each contributor.
	s.table = slices.Grow(s.table[:0], n*copies)[:n*copies]
	column := 0
	err := f.eachCopy(c, s, func(data []byte) error {
		if f.packs(c) {
			s.values = f.plan.Pack.Unpack(s.values, data, n)
		} else {
			s.values = mean.Load(s.values, c.kind, data)
		}
		for i, v := range s.values {
			s.table[i*copies+column] = v
		}
		column++
		return nil
	})
	if err != nil {
		return nil, err
	}
	result := f.final(c, s)
	if f.packs(c) {
		s.other = mean.Load(s.other, c.kind, result)
	}
	for i := range s.values {
		row := s.table[i*copies : (i+1)*copies : (i+1)*copies]
		if !f.packs(c) {
			s.values[i] = f.Combiner.Combine(row)
			continue
		}
		for j := range row {
			row[j] += s.other[i]
		}
		s.values[i] = f.Combiner.Combine(row) - s.other[i]
	}
	if !mean.Clamp(c.kind.Partial(), s.values) {
		f.up.Store(&f.hub.self)
		return nil, ErrNaN
	}
	if f.packs(c) {
		return f.pack(c, s, 1), nil
	}
	mean.Clamp(c.kind, s.values)
	mean.Store(result, c.kind, s.values)
	return result, nil
}
