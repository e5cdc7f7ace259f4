package sim

import (
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// job is what the trainers agree on. Every weight of its model has one value.
type job struct {
	mode     spec.Mode
	strategy strategy.Strategy
	// weights is the model's size. It takes 1,024 to make a shard.
	weights int
	frozen  bool
	// needs is the level that the job requires.
	needs round.Level
	// specs caches one for each size of model.
	specs map[int]*spec.Spec
}

const momentum, fedavgm = 0.5, "fedavgm:momentum=0.5"

func (j *job) setStrategy(name string) {
	j.strategy, _ = strategy.Parse(name)
	j.mode.Strategy = j.strategy.Name()
	if o, ok := j.strategy.(strategy.Optimizer); ok {
		j.mode.Slots = o.Slots()
	}
	_, j.mode.Gather = j.strategy.(strategy.Combiner)
}

// skewed is an optimizer on a machine that rounds otherwise than the rest.
type skewed struct{ strategy.Optimizer }

func (s skewed) Step(round int, weights, mean []float64, state [][]float64) {
	s.Optimizer.Step(round, weights, mean, state)
	weights[0] += 0.001
}

func modelOf(size int, value float64) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(slices.Repeat([]float64{value}, size))}}
}

// trainer brings a starting model of the given size.
func (j *job) trainer(policy round.Policy, size int, start float64) *engine.Trainer {
	t := &engine.Trainer{Policy: policy, Strategy: j.strategy, Trained: modelOf(size, start), Starts: true}
	if j.frozen {
		t.Fixed = &weights.Model{Tensors: map[string]weights.Tensor{"base": weights.Of([]float32{7})}}
	}
	if t.Spec = j.specs[size]; t.Spec == nil {
		j.mode.Require(j.needs)
		t.Spec, _ = spec.New(t.Trained, t.Fixed, nil, j.mode)
		j.specs = map[int]*spec.Spec{size: t.Spec}
	}
	return t
}

// update is one piece of training. Its count of samples is its name in a manifest.
type update struct {
	by      *node
	samples int64
	value   float64
	// base is the round that it was trained from.
	base *round.Manifest
	// countedIn lists the rounds, on any side of a fork, that have it.
	countedIn []*round.Manifest
}

// expect works out a round's weight from the updates that it lists, apart from the
// product's arithmetic, and checks the rules of the job's mode.
func (w *world) expect(m *round.Manifest) (want, within float64) {
	mode, parent := w.mode, w.rounds[m.Parent]
	if mode.Select > 0 && len(m.Contributors) > mode.Select {
		w.fail("round %d has %d contributors, and the job selects %d", m.Round, len(m.Contributors), mode.Select)
	}
	var changes []float64
	var sum, samples float64
	for _, c := range m.Contributors {
		u := w.updates[c.Samples]
		if u == nil || u.by.id != c.Peer {
			w.fail("round %d counts an update that was never offered", m.Round)
			return 0, 0
		}
		if earlier := w.countedBefore(u, parent.Manifest); earlier != nil {
			w.fail("rounds %d and %d count the same update of %s", earlier.Round, m.Round, u.by)
		}
		u.countedIn = append(u.countedIn, m)

		// A single call says nothing of its base, unless the job is asynchronous.
		change := u.value - parent.weight
		if mode.AsyncUpdates > 0 || !u.by.client.single {
			base := u.base
			if base == nil { // a script that has got no result yet trains from the start
				base = w.ancestor(parent.Manifest, 0)
			}
			staleness := parent.Round - base.Round
			if !w.leadsThrough(parent.Manifest, base) && !u.by.blindFork || !mode.Takes(staleness) {
				w.fail("round %d counts an update of %s from round %d, which is too old or of another history", m.Round, u.by, base.Round)
			}
			change = (u.value - w.rounds[base.ID()].weight) / math.Sqrt(float64(1+staleness))
		}
		changes, w.largest = append(changes, change), max(w.largest, math.Abs(change))
		sum, samples = sum+change*float64(c.Samples), samples+float64(c.Samples)
	}
	change := sum / samples
	if slices.Sort(changes); mode.Gather {
		change = (changes[len(changes)/2] + changes[(len(changes)-1)/2]) / 2
	}
	if mode.Slots > 0 && parent.Round > 0 {
		// With a learning rate of 1, the momentum is the last step.
		change += momentum * (parent.weight - w.rounds[parent.Parent].weight)
	}
	if within = 1e-12 * max(1, w.largest, math.Abs(parent.weight)); mode.Pack != pack.None {
		within += float64(len(w.nodes)) * w.largest / 128 // each hop rounds once, and feeds back its last error
	}
	return parent.weight + change, within
}
