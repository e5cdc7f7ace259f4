package round

import "slices"

// MaxHistory and MaxHistoryBytes bound the manifests that a peer keeps.
const (
	MaxHistory      = 1000
	MaxHistoryBytes = 16 << 20
)

// History is the newest committed rounds of a job, oldest first, each the parent
// of the next. It is shared, so nobody changes its elements.
type History []*Manifest

// Head is the newest round, or nil.
func (h History) Head() *Manifest {
	if len(h) == 0 {
		return nil
	}
	return h[len(h)-1]
}

// At is the manifest of a round, or nil if it is not kept.
func (h History) At(round int) *Manifest {
	if len(h) == 0 || round < h[0].Round || round-h[0].Round >= len(h) {
		return nil
	}
	return h[round-h[0].Round]
}

// Has reports whether r is one of the rounds.
func (h History) Has(r Ref) bool { return !r.IsZero() && h.At(r.Round).ID() == r.ID }

// Trim drops the oldest rounds that are past the bounds.
func (h History) Trim() History {
	size := 0
	for i, m := range slices.Backward(h) {
		if size += len(m.Encoded()); len(h)-i > MaxHistory || size > MaxHistoryBytes && i+1 < len(h) {
			return h[i+1:]
		}
	}
	return h
}

// Drops reports whether h is known not to lead through m. Of a round that is older
// than all that h keeps, only the job can be told.
func (h History) Drops(m *Manifest) bool {
	return m != nil && (m.JobID != h.Head().JobID || m.Round >= h[0].Round && !h.Has(m.Ref()))
}
