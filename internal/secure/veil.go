package secure

import (
	"errors"
	"io"
	"slices"
)

// A veil hides a sum from those who carry it, but not from its contributors. It is a
// mask that the first of them adds, and whose seed it gives to each.

// VeilSize is the size of the veil's envelope.
func (a *Attempt) VeilSize() int { return len(a.Contributors) * boxedSeed }

// Veil returns one more mask for the first contributor, and fills envelope. For any
// other it does neither.
func (a *Attempt) Veil(p *Party, envelope []byte, random io.Reader) (Mask, error) {
	if p.Public != a.Contributors[0] {
		return nil, nil
	}
	seed := make([]byte, seedSize)
	if _, err := io.ReadFull(random, seed); err != nil {
		return nil, err
	}
	for i, to := range a.Contributors {
		box, err := p.Box(to, a.context("veil"), seed, random)
		if err != nil {
			return nil, err
		}
		copy(envelope[i*boxedSeed:], box)
	}
	return Mask{termOf(seed, false, "veil", a.ID[:])}, nil
}

// Unveil returns the mask that takes the veil off the sum.
func (a *Attempt) Unveil(p *Party, envelope []byte) (Mask, error) {
	me := slices.Index(a.Contributors, p.Public)
	if me < 0 || len(envelope) != a.VeilSize() {
		return nil, errors.New("this site has no key to the sum")
	}
	seed, err := p.Unbox(a.Contributors[0], a.context("veil"), envelope[me*boxedSeed:][:boxedSeed])
	if err != nil {
		return nil, err
	}
	return Mask{termOf(seed, true, "veil", a.ID[:])}, nil
}
