package secure

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/p2pnode/p2pnode/internal/secure/stream"
)

// Mask is some pseudorandom streams, each to be added to a vector or subtracted from it.
// Masks are joined with append.
type Mask []term

type term struct {
	key      *stream.Key
	subtract bool
}

func termOf(secret []byte, subtract bool, purpose string, context ...[]byte) term {
	return term{stream.NewKey([16]byte(derive(secret, 16, purpose, context...))), subtract}
}

// Apply masks the part of a vector that starts at byte at. It takes data for
// little-endian integers of width bytes, which is 4 or a multiple of 8, and lets each
// wrap around. It is safe for concurrent use.
func (m Mask) Apply(data []byte, at, width int) {
	// All streams go over one stretch while that is in the first cache.
	const stretch = 16 << 10
	for len(data) > 0 {
		n := len(data)
		if width == 4 && at%4 == 0 {
			n = min(n, stretch-at%stretch)
		}
		for _, t := range m {
			t.key.Add(data[:n], at, width, t.subtract)
		}
		data, at = data[n:], at+n
	}
}

// Attempt is one try at a sum, as all who take part must agree on it.
type Attempt struct {
	// ID must differ for every vector that a contributor masks. It does if it is the hash
	// of a fresh nonce from each, and of a number that grows from try to try.
	ID [32]byte
	// Contributors add masks. Holders get shares of the seals, and include them.
	Contributors, Holders []PublicKey
}

// MaxCertain is the most holders among whom no coalition short of a majority can get at an
// update. With more, each contributor has up to drawn partners, and as many seal.
const MaxCertain, drawn = 32, 16

// Threshold is how many holders it takes to open the attempt.
func (a *Attempt) Threshold() int { return len(a.Holders)/2 + 1 }

// Masks returns what contributor p adds to its vector. All contributors' masks add up
// to zero. step tells apart the vectors of one attempt.
func (a *Attempt) Masks(p *Party, step string) (Mask, error) {
	me := slices.Index(a.Contributors, p.Public)
	if me < 0 || len(a.Contributors) < 2 {
		return nil, errors.New("a mask takes this site and another among the contributors")
	}
	var mask Mask
	for _, other := range a.partners(me) {
		secret, err := p.sharedWith(a.Contributors[other])
		if err != nil {
			return nil, err
		}
		first, second := a.Contributors[min(me, other)], a.Contributors[max(me, other)]
		mask = append(mask, termOf(secret, other < me, "mask", a.ID[:], first[:], second[:], []byte(step)))
	}
	return mask, nil
}

// partners lists those with whom a contributor shares a mask. The sum of any group of
// contributors stays masked as long as one of them has an honest partner outside it.
func (a *Attempt) partners(me int) (partners []int) {
	n := len(a.Contributors)
	if len(a.Holders) > MaxCertain && n > drawn+1 {
		for ring := range drawn / 2 {
			order := a.draw(byte(ring))
			at := slices.Index(order, me)
			partners = append(partners, order[(at+1)%n], order[(at+n-1)%n])
		}
		slices.Sort(partners)
		return slices.Compact(partners)
	}
	// This is Harary's graph, which stays connected when any k-1 are taken out.
	k := a.Threshold()
	for other := range n {
		distance := min((other-me+n)%n, (me-other+n)%n)
		if other != me && (distance <= (k+n%2)/2 || k%2 == 1 && 2*distance == n) {
			partners = append(partners, other)
		}
	}
	return partners
}

// draw shuffles the contributors by their hashes.
func (a *Attempt) draw(lot byte) []int {
	order, hashes := make([]int, len(a.Contributors)), make([][32]byte, len(a.Contributors))
	for i, key := range a.Contributors {
		order[i], hashes[i] = i, sha256.Sum256(slices.Concat([]byte{lot}, a.ID[:], key[:]))
	}
	slices.SortFunc(order, func(i, j int) int { return bytes.Compare(hashes[i][:], hashes[j][:]) })
	return order
}
