package federation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/weights"
)

// Total is what a sum gave. But for Included, it is the same at every site.
type Total struct {
	// Values has each name's total, as I64 or F64. It belongs to the caller.
	Values map[string]weights.Tensor `json:"-"`
	// Contributors lists, sorted, the sites whose numbers were added.
	Contributors []peer.ID `json:"contributors"`
	// Included reports whether this site is among them.
	Included bool `json:"included"`
}

// SumOption changes one call of Sum. All sites must give the same.
type SumOption func(*sumOptions)

type sumOptions struct{ everySite bool }

// EverySite makes a sum wait for all of Config.Sites, or with no such list for the whole
// roster, however long that takes. Such a sum needs no vote, and is the fastest.
func EverySite() SumOption { return func(o *sumOptions) { o.everySite = true } }

// sumCount is how many sums a trainer has made while it held one round.
type sumCount struct {
	base  round.Hash
	count int
}

// Sum adds named numbers and arrays over the job's sites. Integers and bools give exact
// integers, and floats the float64 that is nearest to the exact sum. It spends no round
// and changes no model. In a secure job no peer sees a site's numbers.
//
// Each site's first sum after a round is added to the others' first, and so on, so all
// must make the same calls. Where names, shapes or options differ, or an array is of
// integers at one site and of floats at another, all get [ErrMismatch].
//
// Like a round, a sum waits for the live trainers of the roster, and goes on with a
// quorum after Config.Wait. A call that is cut short does not count, and is to be made
// again with the same numbers. The caller must not change them until Sum returns.
func (j *Job) Sum(ctx context.Context, values map[string]weights.Tensor, opts ...SumOption) (Total, error) {
	if j.account != nil {
		return Total{}, fmt.Errorf("%w: an exact sum or evaluation would undo a private job's guarantee; make a noisy sum", ErrInvalid)
	}
	return j.sum(ctx, func() (*sums.Call, error) { return j.newSum(values, opts) })
}

// sum makes the call that prepare gives.
func (j *Job) sum(ctx context.Context, prepare func() (*sums.Call, error)) (Total, error) {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	if !j.calling.TryLock() {
		return Total{}, errCalling
	}
	defer j.calling.Unlock()
	c, err := prepare()
	if err != nil {
		return Total{}, err
	}
	outcomes := make(chan sums.Outcome, 1)
	c.Done = func(o sums.Outcome) { outcomes <- o }
	j.owner.Sum(j.trainer, c)
	var o sums.Outcome
	select {
	case o = <-outcomes:
	case <-ctx.Done():
		j.owner.CancelSum(c, context.Cause(ctx))
		o = <-outcomes
	}
	next := sumCount{c.Base, c.Count + 1}
	count := func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.held.Round.ID() == next.base && (j.made.base != next.base || j.made.count < next.count) {
			j.made = next
		}
	}
	if arrival := receipt.Asked(ctx); o.Counts && arrival != nil {
		arrival.OnConfirm(count)
	} else if o.Counts {
		count()
	}
	if errors.Is(o.Err, sums.ErrOverflow) {
		return Total{}, fmt.Errorf("%w: %w", ErrBadUpdate, o.Err)
	} else if o.Err != nil {
		return Total{}, shown(j.node).InError(o.Err)
	}
	return totalOf(o, j.self), nil
}

// nextSum returns the call that is due, with no numbers.
func (j *Job) nextSum() *sums.Call {
	j.mu.Lock()
	held, made := j.held, j.made
	j.mu.Unlock()
	seat, _ := held.Round.Seat(j.self)
	c := &sums.Call{
		Base: held.Round.ID(), Round: held.Round.Round, Roster: held.Round.Trainers(), Seat: seat.Term,
		Secure: j.trainer.Spec.Mode.Secure(), Wait: j.trainer.Policy.Wait, MinPeers: j.trainer.Policy.MinPeers,
	}
	if made.base == c.Base {
		c.Count = made.count
	}
	return c
}

func (j *Job) newSum(values map[string]weights.Tensor, opts []SumOption) (*sums.Call, error) {
	var o sumOptions
	for _, opt := range opts {
		opt(&o)
	}
	numbers, err := numbersOf(values, true)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	c := j.nextSum()
	c.Numbers = numbers
	sites := c.Roster
	if o.everySite {
		if listed := j.trainer.Spec.Sites(); listed != nil {
			sites = listed
		}
		c.Sites = sites
	}
	switch {
	case o.everySite && !slices.Contains(sites, j.self):
		return nil, fmt.Errorf("%w: this site joined after round %d, so a sum of every site would leave it out; set `peers` to the number of sites, or list them", ErrMissed, c.Round)
	case c.Secure && len(sites) < sums.MinSecure && (!o.everySite || !j.cfg.sumsOfTwo()):
		return nil, fmt.Errorf("%w: a secure sum needs %d sites, and the roster has %d: with two, each could read the other's numbers from the total", ErrInvalid, sums.MinSecure, len(sites))
	}
	return c, nil
}

// numbersOf holds floats to their limit only if they are to be summed exactly.
func numbersOf(values map[string]weights.Tensor, exact bool) (numbers lanes.Numbers, err error) {
	var layout lanes.Layout
	for _, name := range slices.Sorted(maps.Keys(values)) {
		t := values[name]
		layout = append(layout, lanes.Field{Name: name, Shape: t.Shape, Float: exact && len(t.Shape) > 0 && mean.KindOf(string(t.DType)).Float()})
	}
	if err := layout.Check(); err != nil {
		return nil, err
	}
	if err := (&weights.Model{Tensors: values}).Validate(); err != nil {
		return nil, err
	}
	for _, f := range layout {
		t := values[f.Name]
		kind := mean.KindOf(string(t.DType))
		// The machine keeps the layout beyond the call, and an empty shape has one form.
		v := lanes.Value{Field: lanes.Field{Name: f.Name, Shape: append([]int(nil), t.Shape...), Float: kind.Float()}}
		if v.Float {
			v.Data = mean.Bytes(mean.Load(nil, kind, t.Data))
		} else if v.Data, err = widen(kind, t.Data); err != nil {
			return nil, fmt.Errorf("%q has %w", f.Name, err)
		}
		numbers = append(numbers, v)
	}
	if !exact {
		return numbers, nil
	}
	return numbers, numbers.Check()
}

// widen turns integers or bools into int64.
func widen(kind mean.Kind, data []byte) ([]byte, error) {
	width, signed := kind.Width(), slices.Contains([]mean.Kind{mean.I64, mean.I32, mean.I16, mean.I8}, kind)
	wide := make([]byte, 0, len(data)/width*8)
	for element := range slices.Chunk(data, width) {
		var word [8]byte
		copy(word[:], element)
		n, spare := binary.LittleEndian.Uint64(word[:]), 64-8*width
		switch {
		case signed:
			n = uint64(int64(n) << spare >> spare)
		case kind == mean.Bool:
			n = min(n, 1)
		case int64(n) < 0:
			return nil, fmt.Errorf("the number %d, which is beyond a signed 64-bit integer; give it as a float", n)
		}
		wide = binary.LittleEndian.AppendUint64(wide, n)
	}
	return wide, nil
}

func totalOf(o sums.Outcome, self peer.ID) Total {
	t := Total{Values: make(map[string]weights.Tensor, len(o.Total)), Contributors: slices.Clone(o.Contributors), Included: slices.Contains(o.Contributors, self)}
	for _, v := range o.Total {
		dtype := weights.I64
		if v.Float {
			dtype = weights.F64
		}
		t.Values[v.Name] = weights.Tensor{DType: dtype, Shape: slices.Clone(v.Shape), Data: append([]byte{}, v.Data...)}
	}
	return t
}
