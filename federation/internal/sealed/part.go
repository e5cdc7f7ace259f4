package sealed

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// Update is what a trainer offers to a secure round. It is only read.
type Update struct {
	// Tensors and Base have the data of each tensor, in the update and in the round's model.
	Tensors, Base [][]byte
	Metrics       map[string]float64
	needs         []need
}

// need is the scale that one contributor's term needs, and whether it is all zeros.
type need struct {
	scale scale
	zero  bool
}

// Measure returns the update, having gone through all of its floats.
func (f Form) Measure(tensors, base [][]byte, metrics map[string]float64) *Update {
	u := &Update{Tensors: tensors, Base: base, Metrics: metrics, needs: make([]need, len(f))}
	for i, t := range f {
		if t.Kind.Float() {
			u.needs[i].scale, u.needs[i].zero = t.measure(tensors[i], base[i])
		}
	}
	return u
}

// Part is one contributor's side of one attempt. Its methods are called in their order.
type Part struct {
	*Vector
	party  *secure.Party
	random io.Reader
	update *Update
	// sources has an entry for each term.
	sources []source
	first   bool

	// Agree sets these.
	mask   secure.Mask
	agreed []scale
	sealed []byte // the field of envelopes
}

type source struct {
	need
	update, base []byte
	weight       float64
}

// Part begins the part of a contributor, whose key party has.
func (v *Vector) Part(self peer.ID, party *secure.Party, u *Update, random io.Reader) *Part {
	p := &Part{Vector: v, party: party, random: random, update: u, first: v.manifest.Contributors[0].Peer == self}
	var total int64
	for _, c := range v.manifest.Contributors {
		total += c.Samples
	}
	own, _ := v.manifest.Contribution(self)
	for _, t := range v.terms {
		if t.tensor >= 0 {
			p.sources = append(p.sources, source{u.needs[t.tensor], u.Tensors[t.tensor], u.Base[t.tensor], float64(own.Samples) / float64(total)})
			continue
		}
		value, reports := u.Metrics[t.metric]
		s := source{update: mean.Bytes([]float64{value}), base: make([]byte, 8)}
		if s.scale, s.zero = t.measure(s.update, s.base); reports {
			s.weight = float64(own.Samples) / float64(v.manifest.Sealing.Metrics[t.metric])
		}
		p.sources = append(p.sources, s)
	}
	return p
}

// The sum of scales has 32-bit lanes: two of zeros, and for each term one that says that
// it is not all zeros, and one for each scale. A contributor fills those up to its own
// with random numbers, so their sum tells the largest, and not how many have it. The
// veil's envelope comes last.

func (v *Vector) scaleLanes() int {
	lanes := 2
	for _, t := range v.terms {
		lanes += 1 + t.format().levels()
	}
	return lanes
}

// ScalesSize is the size in bytes of the sum of scales.
func (v *Vector) ScalesSize() int { return 4*v.scaleLanes() + (v.attempt.VeilSize()+3)&^3 }

// Scales returns this contributor's part in the sum of scales.
func (p *Part) Scales() ([]byte, error) {
	part := make([]byte, p.ScalesSize())
	lanes, envelope := part[:4*p.scaleLanes()], part[4*p.scaleLanes():]
	at := 8
	for i, t := range p.terms {
		s := p.sources[i]
		if _, err := io.ReadFull(p.random, lanes[at:][:4+4*int(s.scale)]); err != nil {
			return nil, err
		}
		if s.zero {
			clear(lanes[at:][:4])
		}
		at += 4 + 4*t.format().levels()
	}
	masks, err := p.attempt.Masks(p.party, "scales")
	if err != nil {
		return nil, err
	}
	veil, err := p.attempt.Veil(p.party, envelope, p.random)
	append(masks, veil...).Apply(lanes, 0, 4)
	return part, err
}

var errMasks = errors.New("the masks did not cancel, so a peer has damaged the sum")

// Agree takes the sum of scales, which it overwrites, and draws the keys for the vector.
func (p *Part) Agree(sum []byte) error {
	veil, err := p.attempt.Unveil(p.party, sum[4*p.scaleLanes():][:p.attempt.VeilSize()])
	if err != nil {
		return err
	}
	veil.Apply(sum[:4*p.scaleLanes()], 0, 4)
	lanes := mean.View[uint32](sum)
	if lanes[0]|lanes[1] != 0 {
		return errMasks
	}
	p.agreed, lanes = make([]scale, p.scales.size/4), lanes[2:]
	for i, t := range p.terms {
		levels := t.format().levels()
		s := levels
		for s > 0 && lanes[s] == 0 {
			s--
		}
		// Random numbers add up to 0 once in 2^32 times.
		if own := p.sources[i]; scale(s) < own.scale || lanes[0] == 0 && !own.zero {
			return fmt.Errorf("the agreed scale of term %d is too small for this update", i)
		}
		if p.agreed[i] = scale(s); lanes[0] == 0 && s > 0 {
			p.agreed[i] = allZero
		}
		lanes = lanes[1+levels:]
	}

	// A carrier could give some contributors a scale at which their updates round to
	// nothing, and so single out another's. Their masks then do not cancel.
	digest := codec.Sum(mean.Bytes(p.agreed))
	masks, err := p.attempt.Masks(p.party, "vector"+string(digest[:]))
	if err != nil {
		return err
	}
	p.sealed = make([]byte, p.envelopes.size)
	seal, err := p.attempt.Seal(p.party, p.sealed, p.random)
	p.mask = slices.Concat(masks, seal)
	return err
}

// Write writes this contributor's part of the vector from byte at on, for whole lanes
// within one run. It is safe for concurrent use.
func (p *Part) Write(dst []byte, at int) {
	first := p.fieldAt(at)
	for i, done := first, 0; done < len(dst); i++ {
		f := p.fields[i]
		from := at + done - f.at
		n := min(len(dst)-done, f.size-from)
		p.writeField(dst[done:done+n], f, from)
		done += n
	}
	if f := p.fields[first]; f.masked() {
		p.mask.Apply(dst, at, f.kind.Width())
	}
}

func (p *Part) writeField(dst []byte, f field, from int) {
	switch f.role {
	case plain:
		copy(dst, p.update.Tensors[f.of][from:])
	case envelopes:
		copy(dst, p.sealed[from:])
	case changes:
		t, s := p.terms[f.of], p.sources[f.of]
		start, end := from/f.kind.Width()*t.Kind.Width(), (from+len(dst))/f.kind.Width()*t.Kind.Width()
		t.fix(dst, s.update[start:end], s.base[start:end], p.agreed[f.of], s.weight)
	case infinities:
		clear(dst)
		t, signs := p.terms[f.of], mean.View[int32](dst)
		start, end := from/4*t.Kind.Width(), (from+len(dst))/4*t.Kind.Width()
		for i, v := range mean.NonFinite(t.Kind, p.sources[f.of].update[min(start, t.Size):min(end, t.Size)]) {
			signs[i] = int32(math.Copysign(1, v))
		}
	case scales:
		if clear(dst); p.first {
			copy(dst, mean.Bytes(p.agreed)[from:])
		}
	case zeros:
		clear(dst)
	}
}
