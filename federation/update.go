package federation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"lukechampine.com/blake3"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/weights"
)

// Update is the mean of some updates that were trained from one round's model.
type Update struct {
	Model   *weights.Model
	Samples int64
	// Count is how many updates Model is the mean of. The default is 1.
	Count int
	// Round is the round that they were trained from, and Base is its model. Base
	// may be nil for [Job.Round], and in a synchronous job.
	Round int
	Base  *weights.Model
}

// Check returns the error, if any, with which Average would refuse an update's
// tensors. It offers nothing, and may be called while Average runs.
func (j *Job) Check(update *weights.Model) error {
	_, err := j.check(j.jobSpec(), update, j.engine.headModel)
	return err
}

// jobSpec is the spec of the round that the caller holds.
func (j *Job) jobSpec() *spec.Spec {
	j.mu.Lock()
	base := j.base
	j.mu.Unlock()
	if sp, err := j.engine.store.Spec(base.Spec); err == nil {
		return sp
	}
	return j.trainer.spec // base was lost in a fork, and the layout is the same
}

func (j *Job) check(sp *spec.Spec, update *weights.Model, model func() (*weights.Model, error)) ([][]byte, error) {
	data, err := sp.Data(update, sync.OnceValues(model))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	return data, nil
}

func checkTerms(samples int64, opts []Option) (o options, err error) {
	for _, opt := range opts {
		opt(&o)
	}
	if samples < 0 {
		return o, fmt.Errorf("%w: the sample count is %d, and cannot be negative", ErrBadUpdate, samples)
	}
	if err := round.CheckMetrics(o.metrics); err != nil {
		return o, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	o.metrics = maps.Clone(o.metrics)
	return o, nil
}

// contribution is what a trainer brings to one call of Average. In an
// asynchronous job it is offered to one round after another.
type contribution struct {
	options
	spec  *spec.Spec
	parts []part // those with samples
	// held is the model that the caller was last handed.
	held round.Hash
	// hashOnce must first be called while the updates are still this call's to read.
	hashOnce func() round.Hash
}

// part is an Update that has been checked. Without a base, it was trained from held.
type part struct {
	round.Base
	update, base [][]byte
}

func (j *Job) newContribution(updates []Update, opts []Option) (*contribution, error) {
	if len(updates) > round.MaxBases {
		return nil, fmt.Errorf("%w: %d updates are more than the limit of %d; merge those of one round", ErrBadUpdate, len(updates), round.MaxBases)
	}
	c := &contribution{spec: j.jobSpec(), held: j.base.Model}
	c.hashOnce = sync.OnceValue(c.hash)
	var err error
	if c.options, err = checkTerms(0, opts); err != nil {
		return nil, err
	}
	var total int64
	for _, u := range updates {
		p := part{Base: round.Base{Round: u.Round, Samples: u.Samples, Updates: cmp.Or(u.Count, 1)}}
		needsBase := c.spec.Mode.Buffer > 0 && u.Round != j.base.Round
		switch _, err = checkTerms(u.Samples, nil); {
		case err != nil:
			return nil, err
		case u.Samples > math.MaxInt64-total || u.Count < 0 || u.Count > math.MaxInt32:
			err = errors.New("the count of samples or of updates is out of range")
		case u.Round < 0 || u.Round > j.base.Round:
			err = fmt.Errorf("it was trained from round %d, and this trainer holds round %d", u.Round, j.base.Round)
		case needsBase && u.Base == nil:
			err = fmt.Errorf("it was trained from round %d, whose model must be given as its Base", u.Round)
		case needsBase:
			p.base, err = c.spec.Data(u.Base, func() (*weights.Model, error) { return u.Base, nil })
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
		if p.update, err = j.check(c.spec, u.Model, j.engine.headModel); err != nil {
			return nil, err
		}
		if total += u.Samples; u.Samples > 0 {
			c.parts = append(c.parts, p)
		}
	}
	return c, nil
}

// hash is equal for calls that bring the same updates.
func (c *contribution) hash() round.Hash {
	h := blake3.New(32, nil)
	for _, p := range c.parts {
		_, _ = h.Write(codec.Marshal(round.Base{Samples: p.Samples, Updates: p.Updates}))
		for _, tensor := range p.update {
			_, _ = h.Write(tensor)
		}
	}
	return round.Hash(h.Sum(nil))
}

// fresh lists the parts that may still count in the round after head.
func (c *contribution) fresh(head *round.Manifest) []part {
	return slices.DeleteFunc(slices.Clone(c.parts), func(p part) bool { return !c.spec.Mode.Takes(head.Round - p.Round) })
}

// offerOn makes one update to head's model, which the caller holds, out of the
// parts that are fresh enough.
func (c *contribution) offerOn(e *engine, head *round.Manifest) (*offer, error) {
	parts := c.fresh(head)
	o := &offer{Offer: round.Offer{ID: rand.Uint64() | 1, Metrics: c.metrics}}
	for _, p := range parts {
		if o.Samples += p.Samples; c.spec.Mode.Buffer > 0 || len(parts) > 1 || p.Updates > 1 {
			o.Bases = append(o.Bases, p.Base)
		}
	}
	switch {
	case len(parts) == 0:
		return o, nil
	case len(parts) == 1 && parts[0].Round == head.Round:
		o.update = treesum.NewUpdate(parts[0].update)
		return o, nil
	}

	data := heap.Dirty(c.spec.Size())
	if err := e.readData(c.spec, head.Model, data, nil); err != nil {
		return nil, err
	}
	var rebased []spec.Part
	for _, p := range parts {
		part := spec.Part{Update: p.update, Base: p.base, Samples: p.Samples, Staleness: head.Round - p.Round}
		switch {
		case part.Staleness == 0 || p.base != nil:
		case c.held.IsZero():
			// It was trained from no model of the job, so its change is from the newest.
			part.Base = c.spec.Tensors(slices.Clone(data))
		default:
			held := make([]byte, len(data))
			if err := e.readData(c.spec, c.held, held, nil); err != nil {
				return nil, err
			}
			part.Base = c.spec.Tensors(held)
		}
		rebased = append(rebased, part)
	}
	c.spec.Rebase(data, rebased)
	o.update = treesum.NewUpdate([][]byte{data})
	return o, nil
}
