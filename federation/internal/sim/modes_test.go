package sim

import (
	"bytes"
	"io"
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// mode is the job's mode, applied by the product's own arithmetic to a model of
// one weight. The checks work the results out apart from it.
type mode struct {
	spec     *spec.Spec
	strategy strategy.Strategy
	states   map[round.Hash][]byte
}

// drawMode leaves about a third of the jobs plain.
func (w *world) drawMode(trainers int) {
	var m spec.Mode
	switch w.rng.IntN(5) {
	case 0:
		m.Buffer, m.MaxStaleness = 1+w.rng.IntN(trainers), []*int{nil, new(0), new(2)}[w.rng.IntN(3)]
	case 1:
		m.Select = 1 + w.rng.IntN(trainers)
	}
	switch w.rng.IntN(6) {
	case 0:
		m.Strategy, m.Slots = "fedavgm:momentum=0.5", 1
	case 1:
		m.Strategy, m.Gather = "median", true
	}
	if w.chance(0.15) {
		m.Pack = pack.BF16
	}
	w.strategy, _ = strategy.Parse(m.Strategy)
	w.spec, _ = spec.New(&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float64{0})}}, nil, nil, m)
	w.states = map[round.Hash][]byte{}
}

func (w *world) method() round.Method {
	method := w.spec.Method()
	method.Runs = runs
	return method
}

// weight is the value of a round's model.
func (w *world) weight(m *round.Manifest) float64 { return w.models[m.Model][0] }

// work is one update, which an asynchronous job may offer several times.
type work struct {
	peer    peer.ID
	base    *round.Manifest
	samples int64
	value   float64
	// offer is the last that was made of it, to the round after on.
	offer uint64
	on    *round.Manifest
}

// rebased is the update to head that stands for u.
func (w *world) rebased(u *work, head *round.Manifest) float64 {
	one := func(v float64) []byte { return mean.Bytes([]float64{v}) }
	data := one(w.weight(head))
	w.spec.Rebase(data, []spec.Part{{Update: [][]byte{one(u.value)}, Base: [][]byte{one(w.weight(u.base))}, Samples: 1, Staleness: head.Round - u.base.Round}})
	return mean.View[float64](data)[0]
}

// travel is a value as it arrives at the next peer.
func (w *world) travel(v float64) float64 {
	format := w.spec.Mode.Pack
	if format == pack.None {
		return v
	}
	data := make([]byte, format.Size(1))
	format.Pack(data, []float64{v})
	return format.Unpack(nil, data, 1)[0]
}

// origin is what the values in a sum are measured from.
func (w *world) origin(draft *round.Manifest) float64 {
	if w.spec.Mode.Pack == pack.None {
		return 0
	}
	return w.models[draft.Base][0]
}

// seal turns the results of a sum's shards into a manifest.
func (w *world) seal(draft round.Manifest, values []float64) *round.Manifest {
	for i := range values {
		values[i] += w.origin(&draft)
	}
	if o, ok := w.strategy.(strategy.Optimizer); ok {
		for i := range slices.Backward(values) {
			var state io.Reader
			if before := w.manifests[draft.Parent].State; !before.IsZero() {
				state = bytes.NewReader(w.states[before])
			}
			var next bytes.Buffer
			model := slices.Concat(w.spec.Header, mean.Bytes(w.models[draft.Base][:1]))
			if err := w.spec.Step(o, draft.Round, mean.Bytes(values[i:i+1]), bytes.NewReader(model), state, &next); err != nil {
				w.fail("the optimizer's step: %v", err)
			}
			draft.State = codec.Sum(next.Bytes())
			w.states[draft.State] = next.Bytes()
		}
	}
	return draft.Seal(w.store(values))
}

// expect works out a round's weight from what really happened, and checks the
// rules of its mode.
func (w *world) expect(m *round.Manifest) (want, within float64) {
	mode, parent := w.spec.Mode, w.manifests[m.Parent]
	if mode.Select > 0 && len(m.Contributors) > mode.Select {
		w.fail("round %d has %d contributors, and the job selects %d", m.Round, len(m.Contributors), mode.Select)
	}
	var changes []float64
	var sum, samples, largest float64
	for _, c := range m.Contributors {
		u := w.offers[c.Offer].work
		staleness := parent.Round - u.base.Round
		if staleness > 0 && (mode.Buffer == 0 || mode.MaxStaleness != nil && staleness > *mode.MaxStaleness) {
			w.fail("round %d counts an update from round %d", m.Round, u.base.Round)
		}
		if mode.Buffer > 0 && !slices.Contains(m.Bases, round.Base{Peer: c.Peer, Round: u.base.Round, Samples: c.Samples, Updates: 1}) {
			w.fail("round %d does not list the base of %q", m.Round, string(c.Peer))
		}
		for earlier := parent; earlier.Round > u.base.Round; earlier = w.manifests[earlier.Parent] {
			if before, ok := earlier.Contribution(c.Peer); ok && w.offers[before.Offer].work == u {
				w.fail("rounds %d and %d count the same update", earlier.Round, m.Round)
			}
		}
		change := (u.value - w.weight(u.base)) / math.Sqrt(float64(1+staleness))
		changes, largest = append(changes, change), max(largest, math.Abs(change))
		sum, samples = sum+change*float64(c.Samples), samples+float64(c.Samples)
	}
	change := sum / samples
	if slices.Sort(changes); mode.Gather {
		change = (changes[len(changes)/2] + changes[(len(changes)-1)/2]) / 2
	}
	if mode.Slots > 0 && parent.Round > 0 {
		// With a learning rate of 1, the momentum is the last step.
		change += (w.weight(parent) - w.weight(w.manifests[parent.Parent])) / 2
	}
	if within = 1e-13 * max(1, largest); mode.Pack != pack.None {
		within += float64(len(w.peers)) * largest / 256 // each hop rounds once
	}
	return w.weight(parent) + change, within
}
