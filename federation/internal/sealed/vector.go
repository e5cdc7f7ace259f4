// Package sealed is the arithmetic of a secure round: it writes an update as masked
// integers, and makes a model of their sum once the seals are off. docs/security.md
// describes the protocol.
//
// The cryptography is that of package secure. Which sum may be opened is left to
// package round, and moving and storing bytes to the engine.
package sealed

import (
	"maps"
	"slices"
	"sort"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// Tensor is what a sum needs to know of one.
type Tensor struct {
	Kind mean.Kind
	// Size is in bytes.
	Size int
	// Infinite says that it may hold infinities.
	Infinite bool
	// Wide gives it 64 bits, as F64 has. That is for statistics, where a small variance
	// beside a large one must not come out negative.
	Wide bool
}

func (t Tensor) elements() int { return t.Size / t.Kind.Width() }

// Form lists a model's tensors, in the order of their data.
type Form []Tensor

// role says what a field of the vector holds.
type role uint8

const (
	zeros      role = iota // nothing, so that a mask which does not cancel shows
	scales                 // each term's scale, from the first contributor
	envelopes              // the shares of the seals, which no mask covers
	infinities             // for each element of a term, the sum of the signs of its infinities
	changes                // a term, in fixed point
	plain                  // a tensor that is no float, as it is
)

// field is a stretch of the vector.
type field struct {
	role     role
	kind     mean.Kind // as it travels
	at, size int
	// of is an index into the terms or, if the role is plain, into the tensors.
	of int
}

func (f field) masked() bool { return f.role != envelopes && f.role != plain }

// term is a float tensor or a metric: something that has a scale of its own.
type term struct {
	Tensor
	// tensor is its index, or -1 for a metric.
	tensor int
	metric string
	// infinities is where that field starts.
	infinities int
}

// Vector is the layout of one attempt's sum. Its fields are: 8 bytes of zeros, the
// metrics, the scales, the envelopes, the infinities, and the tensors, with the widest
// lanes first. Each starts at a multiple of its width. It is immutable.
type Vector struct {
	manifest *round.Manifest
	attempt  secure.Attempt
	form     Form
	terms    []term
	// fields is in order, has no gaps, and leaves out those that are empty.
	fields            []field
	scales, envelopes field
	size              int
	// starts says where each tensor's field does.
	starts []int
}

// Lay returns the vector of a sealed manifest or its draft, which has passed its check.
func (f Form) Lay(m *round.Manifest) *Vector {
	v := &Vector{manifest: m, attempt: AttemptOf(m), form: f}
	add := func(role role, kind mean.Kind, elements, of int) field {
		next := field{role, kind, v.size, elements * kind.Width(), of}
		if v.size += next.size; next.size > 0 {
			v.fields = append(v.fields, next)
		}
		return next
	}
	even := func(lanes int) int { return lanes + lanes%2 }

	add(zeros, mean.U64, 1, 0)
	for _, name := range slices.Sorted(maps.Keys(m.Sealing.Metrics)) {
		add(changes, mean.U64, 1, len(v.terms))
		v.terms = append(v.terms, term{Tensor: Tensor{Kind: mean.F64, Size: 8}, tensor: -1, metric: name})
	}
	for i, t := range f {
		if t.Kind.Float() {
			v.terms = append(v.terms, term{Tensor: t, tensor: i})
		}
	}
	v.scales = add(scales, mean.U32, even(len(v.terms)), 0)
	v.envelopes = add(envelopes, mean.U32, even((v.attempt.EnvelopesSize()+3)/4), 0)
	for i, t := range v.terms {
		if t.Infinite {
			v.terms[i].infinities = add(infinities, mean.U32, even(t.elements()), i).at
		}
	}
	v.starts = make([]int, len(f))
	for _, width := range []int{8, 4, 2, 1} {
		next := len(m.Sealing.Metrics)
		for i, t := range f {
			role, lane, of := plain, t.Kind, i
			if t.Kind.Float() {
				role, lane, of, next = changes, t.format().lane, next, next+1
			}
			if lane.Width() == width {
				v.starts[i] = add(role, lane, t.elements(), of).at
			}
		}
	}
	return v
}

// AttemptOf gives the keys and the ID of the attempt that a sealed manifest comes from.
func AttemptOf(m *round.Manifest) secure.Attempt {
	a := secure.Attempt{ID: codec.Sum(codec.Marshal([]any{m.Parent, m.Contributors, m.Sealing}))}
	for _, holder := range m.Sealing.Holders {
		a.Holders = append(a.Holders, holder.Key)
	}
	for _, c := range m.Contributors {
		at, _ := m.Sealing.Holder(c.Peer)
		a.Contributors = append(a.Contributors, a.Holders[at])
	}
	return a
}

// Size is the vector's size in bytes.
func (v *Vector) Size() int { return v.size }

// Header starts the file that holds the sealed sum.
func (v *Vector) Header() []byte {
	return layout.Layout{{Name: "sealed", Kind: mean.U8, Shape: []int{v.size}}}.Header(nil)
}

// Runs is how the vector is summed. Fields that are masked share no run with others.
func (v *Vector) Runs() (runs []round.Run) {
	for i, f := range v.fields {
		if i == 0 || f.kind != v.fields[i-1].kind || f.masked() != v.fields[i-1].masked() || (f.role == plain) != (v.fields[i-1].role == plain) {
			runs = append(runs, round.Run{Kind: f.kind, Wraps: f.role != plain})
		}
		runs[len(runs)-1].Size += f.size
	}
	return runs
}

// Plan is round.Method.Sealed.
func (f Form) Plan(draft *round.Manifest) (runs []round.Run, scales int) {
	v := f.Lay(draft)
	return v.Runs(), v.ScalesSize()
}

// fieldAt returns the index of the field that has the byte at.
func (v *Vector) fieldAt(at int) int {
	return sort.Search(len(v.fields), func(i int) bool { return v.fields[i].at+v.fields[i].size > at })
}

// Envelopes returns those of a sum.
func (v *Vector) Envelopes(sum []byte) []byte {
	return sum[v.envelopes.at:][:v.attempt.EnvelopesSize()]
}
