package sums

import (
	"encoding/binary"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// Noise has the contributors to a sum share one noise among them. The sum is secure, allows
// drop-outs, and is of integers on the grid of package privacy, whose comment has the argument.
type Noise struct {
	Multiplier float64 `cbor:"1,keyasint"`
	Colluders  int     `cbor:"2,keyasint"`
	// Clip is what the grid stands for. It is here so that the sites agree on it.
	Clip float64 `cbor:"3,keyasint"`
}

// fewestSites is the smallest roster of which the colluders are no majority. Any majority
// of it has a site that does not collude.
func (n Noise) fewestSites() int { return max(MinSecure, 2*n.Colluders) }

// tooFew reports whether the sum is to have noise, and its roster is too small for that.
func (t *terms) tooFew() bool { return t.Noise != Noise{} && len(t.Sites) < t.Noise.fewestSites() }

// tooMany reports whether colluders could, by the luck of a draw, hold all of a site's masks.
// No δ accounts for that. One alone never can, since every site has two partners or more.
func (t *terms) tooMany() bool { return t.Noise.Colluders > 1 && len(t.Sites) > secure.MaxCertain }

// addTo returns a contributor's numbers with its share of the noise.
func (n Noise) addTo(numbers lanes.Numbers, contributors int, seed [32]byte) lanes.Numbers {
	source, sigma := privacy.NewSource(seed), privacy.Share(n.Multiplier, contributors, n.Colluders)
	noisy := slices.Clone(numbers)
	for i, v := range numbers {
		noisy[i].Data = make([]byte, len(v.Data))
		for at := 0; at < len(v.Data); at += 8 {
			binary.LittleEndian.PutUint64(noisy[i].Data[at:], binary.LittleEndian.Uint64(v.Data[at:])+uint64(source.Gaussian(sigma)))
		}
	}
	return noisy
}
