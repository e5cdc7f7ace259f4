// Package strategy holds the rules by which a round's updates become the next
// model, where that is not their weighted mean, and the interfaces for writing
// more. Package federation applies them.
//
// A strategy sees only the float tensors that are not buffers. Buffers always
// take the weighted mean, and integers the maximum.
package strategy

// Strategy is an [Optimizer], a [Combiner], or both. Its methods are called from
// several goroutines at once.
type Strategy interface {
	// Name identifies the rule and its parameters. A trainer whose strategy has
	// another name than the job's is refused.
	Name() string
}

// Optimizer turns a round's mean into the next model.
//
// Every trainer runs it for itself, so it must give the same bits everywhere: no
// randomness, no state of its own, no function of package math but Sqrt and the
// exact ones, and each product that is added to something converted, as in
// float64(a*b) + c, which keeps arm64 from fusing the two.
type Optimizer interface {
	Strategy
	// Slots is how many numbers of state each weight has, up to [MaxSlots].
	Slots() int
	// Step is called for one stretch of weights after another. It changes model
	// from the last round's weights to this round's, and updates state, which has
	// a slice for each slot. All the slices have one length.
	//
	// State starts at 0. It is checkpointed, as float32 unless the tensor is F64,
	// and reaches late joiners. A round with no earlier model takes no step.
	Step(round int, model, mean []float64, state [][]float64)
}

// MaxSlots bounds the state of an [Optimizer].
const MaxSlots = 8

// Combiner takes the place of the weighted mean. Updates can then not be summed
// on their way, so a round moves more bytes unless all peers are neighbors.
type Combiner interface {
	Strategy
	// Combine returns one weight, given its value in each contributor's update.
	// The values are in no particular order, and it may reorder them.
	Combine(values []float64) float64
}
