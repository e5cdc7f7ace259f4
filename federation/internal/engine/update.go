package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// Update has the fields of federation.Update.
type Update struct {
	Model   *weights.Model
	Samples int64
	Count   int
	Round   int
	Base    *weights.Model
}

// Check returns the error with which a call would refuse an update's tensors. It may
// read the disk, and is safe for any goroutine.
func (e *Engine) Check(sp *spec.Spec, update *weights.Model) error {
	_, err := checkUpdate(sp, update, headModel(e.Store), nil)
	return err
}

// checkUpdate returns an update's data. model is needed only to judge an infinity.
func checkUpdate(sp *spec.Spec, update *weights.Model, model func() (*weights.Model, error), copyTo io.Writer) ([][]byte, error) {
	defer runtime.KeepAlive(model)
	data, err := sp.Data(update, sync.OnceValues(model), copyTo)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	return data, nil
}

// contribution is what a trainer brings to one call. In an asynchronous job it is
// offered to one round after another. It does not change once the owner has it.
type contribution struct {
	spec  *spec.Spec
	parts []part // those with samples
	// held is the model that the trainer holds.
	held round.Hash
	// fingerprint is equal for calls that bring the same updates, and 0 if not taken.
	fingerprint uint64
}

// part is an Update that has been checked. Without a base, it was trained from held.
type part struct {
	round.Base
	update, base [][]byte
}

// newContribution checks updates. With eager, it takes their fingerprint in the same pass.
func newContribution(st *store.Store, sp *spec.Spec, held *round.Manifest, updates []Update, eager bool) (*contribution, error) {
	if len(updates) > round.MaxBases {
		return nil, fmt.Errorf("%w: %d updates are more than the limit of %d; merge those of one round", ErrBadUpdate, len(updates), round.MaxBases)
	}
	c := &contribution{spec: sp, held: held.Model}
	var total int64
	h := xxhash.New()
	for _, u := range updates {
		p := part{Base: round.Base{Round: u.Round, Samples: u.Samples, Updates: cmp.Or(u.Count, 1)}}
		needsBase := sp.Mode.AsyncUpdates > 0 && u.Round != held.Round
		var err error
		switch {
		case u.Samples < 0 || u.Samples > math.MaxInt64-total || u.Count < 0 || u.Count > math.MaxInt32:
			err = errors.New("the count of samples or of updates is out of range")
		case u.Round < 0 || u.Round > held.Round:
			err = fmt.Errorf("it was trained from round %d, and this trainer holds round %d", u.Round, held.Round)
		case needsBase && u.Base == nil:
			err = fmt.Errorf("it was trained from round %d, whose model must be given as its Base", u.Round)
		case needsBase:
			p.base, err = sp.Data(u.Base, func() (*weights.Model, error) { return u.Base, nil }, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
		var hashed io.Writer
		if eager && u.Samples > 0 {
			hashed = p.beginHash(h)
		}
		if p.update, err = checkUpdate(sp, u.Model, headModel(st), hashed); err != nil {
			return nil, err
		}
		if total += u.Samples; u.Samples > 0 {
			c.parts = append(c.parts, p)
		}
	}
	if eager {
		c.fingerprint = max(h.Sum64(), 1)
	}
	return c, nil
}

// beginHash leaves out the round, which the repeat of a single call cannot know.
func (p part) beginHash(h io.Writer) io.Writer {
	_, _ = h.Write(codec.Marshal([]int64{p.Samples, int64(p.Updates)}))
	return h
}

func (c *contribution) takeFingerprint() uint64 {
	h := xxhash.New()
	for _, p := range c.parts {
		p.beginHash(h)
		for _, tensor := range p.update {
			_, _ = h.Write(tensor)
		}
	}
	return max(h.Sum64(), 1)
}

// usable lists the parts that may still count in the round after head.
func (c *contribution) usable(head *round.Manifest) []part {
	return slices.DeleteFunc(slices.Clone(c.parts), func(p part) bool { return !c.spec.Mode.Takes(head.Round - p.Round) })
}

// needsRebase reports whether the usable parts are not yet one update to head's model.
func (c *contribution) needsRebase(head *round.Manifest) bool {
	parts := c.usable(head)
	return len(parts) > 1 || len(parts) == 1 && parts[0].Round != head.Round
}

// readBases returns the data of head's model and, if a part needs it, of the held one.
func (c *contribution) readBases(st *store.Store, head *round.Manifest) (data, held heap.Block, err error) {
	data, err = loadAfter(st, head.Model, len(c.spec.Header), c.spec.Size(), nil)
	if err == nil && slices.ContainsFunc(c.usable(head), func(p part) bool { return p.Round != head.Round && p.base == nil }) {
		// An update that was trained from no model of the job is a change from the newest.
		held, err = loadAfter(st, cmp.Or(c.held, head.Model), len(c.spec.Header), c.spec.Size(), nil)
	}
	return data, held, err
}

// offerOn makes one update to head's model out of the usable parts. If they need a
// rebase, it takes what readBases gave, and overwrites data.
func (c *contribution) offerOn(head *round.Manifest, data heap.Block, held []byte) *offer {
	parts := c.usable(head)
	o := &offer{rebased: data}
	var rebased []spec.Part
	for _, p := range parts {
		if o.Samples += p.Samples; c.spec.Mode.AsyncUpdates > 0 || len(parts) > 1 || p.Updates > 1 {
			o.Bases = append(o.Bases, p.Base)
		}
		if p.base == nil && held != nil {
			p.base = c.spec.Tensors(held)
		}
		rebased = append(rebased, spec.Part{Update: p.update, Base: p.base, Samples: p.Samples, Staleness: head.Round - p.Round})
	}
	if data.Data != nil {
		c.spec.Rebase(data.Data, rebased)
		o.tensors = c.spec.Tensors(data.Data)
	} else if len(parts) > 0 {
		o.tensors = parts[0].update
	}
	return o
}
