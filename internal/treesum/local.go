package treesum

import "sort"

// Local is what a peer brings to a sum. One that only carries brings nothing.
type Local struct {
	// Update is set if the peer is a contributor, and has the sum's size.
	Update *Update
	// Result is set if the peer receives the result, and has the sum's size. In a
	// sum that packs, it starts as the base that changes are taken from, which must
	// be the same on all peers.
	Result []byte
	// Residual has, for each element, what the peer's earlier packing has lost. A
	// sum that packs sends that too, and leaves its own loss here. It may be nil.
	Residual []float32
	// Filled, if not nil, is shown each part of the result once that is final. The
	// flows of a [Sum] call it concurrently. Unless the sum packs, a peer may receive
	// the result by this alone.
	Filled func(at int, part []byte)
	// Combiner is set if the peer receives the result of a sum that gathers.
	Combiner Combiner
}

// Combiner takes the place of the mean in a sum that gathers.
type Combiner interface {
	// Combine returns one element, given its value in each contributor's update.
	// It may reorder the values.
	Combine(values []float64) float64
}

// Update is a contributor's tensors, read in place as if they were one slice.
type Update struct {
	tensors [][]byte
	ends    []int
	// compute stands in for them in an update that is never in memory as a whole.
	compute func(dst []byte, at int)
}

// ComputedUpdate returns an update whose bytes from at on compute writes to dst. A
// sum calls it concurrently, for stretches of whole elements within one run.
func ComputedUpdate(compute func(dst []byte, at int)) *Update { return &Update{compute: compute} }

// NewUpdate takes the data of each tensor, in the order of the runs.
func NewUpdate(tensors [][]byte) *Update {
	u := &Update{tensors: tensors, ends: make([]int, len(tensors))}
	end := 0
	for i, t := range tensors {
		end += len(t)
		u.ends[i] = end
	}
	return u
}

// read returns c, copying it into s only if it lies within no tensor.
func (u *Update) read(c chunk, s *scratch) []byte {
	if u.compute == nil {
		if rest, _ := u.from(c.at); len(rest) >= c.size {
			return rest[:c.size]
		}
	}
	buf := s.bytes(c.size)
	u.fill(buf, c.at)
	return buf
}

// from returns the rest of the tensor that has the byte at, and its index.
func (u *Update) from(at int) ([]byte, int) {
	i := sort.SearchInts(u.ends, at+1)
	return u.tensors[i][len(u.tensors[i])-(u.ends[i]-at):], i
}

func (u *Update) fill(dst []byte, at int) {
	if u.compute != nil {
		u.compute(dst, at)
		return
	}
	rest, i := u.from(at)
	for n := copy(dst, rest); n < len(dst); n += copy(dst[n:], u.tensors[i]) {
		i++
	}
}
