package secure

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cloudflare/circl/group"
	"github.com/cloudflare/circl/secretsharing"
)

// A seed and its shares are integers modulo the order of P-256. No point is ever used.
var field = group.P256

const (
	seedSize = 32
	// checkSize is that of the value by which a seed is known to be the right one.
	checkSize = 16
	boxedSeed = seedSize + BoxOverhead
)

// Sealers lists the contributors that seal the sum. Unless they are all of them, they
// are too many for a coalition that is short of a majority.
func (a *Attempt) Sealers() []int {
	count := a.Threshold()
	if len(a.Holders) > MaxCertain {
		count = drawn
	}
	return a.draw(drawn)[:min(count, len(a.Contributors))]
}

// EnvelopesSize is the size of all sealers' envelopes together, in the order of Sealers.
func (a *Attempt) EnvelopesSize() int { return len(a.Sealers()) * a.envelopeSize() }

func (a *Attempt) envelopeSize() int { return checkSize + len(a.Holders)*boxedSeed }

func (a *Attempt) context(of string) []byte { return append(a.ID[:], of...) }

// Seal returns one more mask for contributor p, which nothing cancels, and writes the
// shares of its seed to p's place in envelopes. If p is no sealer, it does neither.
// Envelopes are no secret.
func (a *Attempt) Seal(p *Party, envelopes []byte, random io.Reader) (Mask, error) {
	at := slices.Index(a.Sealers(), slices.Index(a.Contributors, p.Public))
	if at < 0 {
		return nil, nil
	}
	secret := field.RandomScalar(random)
	seed := must(secret.MarshalBinary())
	envelope := derive(seed, checkSize, "check", a.ID[:])
	for i, share := range secretsharing.New(random, uint(a.Threshold()-1), secret).Share(uint(len(a.Holders))) {
		box, err := p.Box(a.Holders[i], a.context("share"), must(share.Value.MarshalBinary()), random)
		if err != nil {
			return nil, err
		}
		envelope = append(envelope, box...)
	}
	copy(envelopes[at*a.envelopeSize():], envelope)
	return Mask{termOf(seed, false, "seal", a.ID[:])}, nil
}

// Shares returns holder p's share of each seed. Whoever has those of a majority can
// open the attempt, so they are given out for one attempt only.
func (a *Attempt) Shares(p *Party, envelopes []byte) ([]byte, error) {
	me := slices.Index(a.Holders, p.Public)
	if me < 0 || len(envelopes) != a.EnvelopesSize() {
		return nil, errors.New("this site holds no share of the sum's seals")
	}
	var shares []byte
	for i, sealer := range a.Sealers() {
		box := envelopes[i*a.envelopeSize()+checkSize+me*boxedSeed:][:boxedSeed]
		share, err := p.Unbox(a.Contributors[sealer], a.context("share"), box)
		if err != nil {
			return nil, err
		}
		shares = append(shares, share...)
	}
	return shares, nil
}

// Combine returns the seeds, given the Shares of a majority by their place in Holders.
func (a *Attempt) Combine(shares map[int][]byte) ([]byte, error) {
	sealers := len(a.Sealers())
	var seeds []byte
	for i := range sealers {
		var points []secretsharing.Share
		for _, holder := range slices.Sorted(maps.Keys(shares)) {
			value := field.NewScalar()
			if len(shares[holder]) != sealers*seedSize || value.UnmarshalBinary(shares[holder][i*seedSize:][:seedSize]) != nil {
				return nil, errors.New("a share of the sum's seals is malformed")
			}
			points = append(points, secretsharing.Share{ID: field.NewScalar().SetUint64(uint64(holder + 1)), Value: value})
		}
		secret, err := secretsharing.Recover(uint(a.Threshold()-1), points)
		if err != nil {
			return nil, fmt.Errorf("opening the sum: %w", err)
		}
		seeds = append(seeds, must(secret.MarshalBinary())...)
	}
	return seeds, nil
}

// Unseal returns the mask that takes the seals off the sum. It refuses seeds that are
// not those of the envelopes.
func (a *Attempt) Unseal(seeds, envelopes []byte) (Mask, error) {
	wrong := errors.New("the seeds are not those that sealed the sum")
	if len(seeds) != len(a.Sealers())*seedSize || len(envelopes) != a.EnvelopesSize() {
		return nil, wrong
	}
	var mask Mask
	for seed := range slices.Chunk(seeds, seedSize) {
		if !bytes.Equal(derive(seed, checkSize, "check", a.ID[:]), envelopes[len(mask)*a.envelopeSize():][:checkSize]) {
			return nil, wrong
		}
		mask = append(mask, termOf(seed, true, "seal", a.ID[:]))
	}
	return mask, nil
}

// Salt is a value that only those who have opened the attempt know. Beside a result, it
// keeps others from testing guesses against the result's hash.
func (a *Attempt) Salt(seeds []byte) [32]byte { return [32]byte(derive(seeds, 32, "salt", a.ID[:])) }
