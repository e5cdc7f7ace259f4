package reduce

import (
	"iter"
	"sort"
	"sync"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// The sizes of chunks are part of the protocol where updates are gathered or packed.
const (
	// chunkSize keeps a chunk and its float64 sum within a core's cache, and just
	// fills a frame of the transport.
	chunkSize = 125 << 10
	// gatherSize bounds the copies of a chunk that its root holds at once.
	gatherSize = 1 << 20
)

// chunk is a stretch of the model's data that lies within one run.
type chunk struct {
	kind     mean.Kind
	at, size int
	// index counts the elements before it.
	index int
	// special says that a plan's Gather and Pack apply to it.
	special bool
}

func (c chunk) elements() int { return c.size / c.kind.Width() }

// Elements counts the elements of a model.
func Elements(runs []round.Run) int {
	n := 0
	for _, r := range runs {
		n += r.Size / r.Kind.Width()
	}
	return n
}

func chunks(plan *round.Plan, from, to int) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		start, index := 0, 0
		for _, r := range plan.Runs {
			size, special := chunkSize, r.Kind.Float() && !r.Plain
			if special && plan.Gather {
				size = min(size, max(1, gatherSize/len(plan.Draft.Contributors)>>10)<<10)
			}
			end := min(start+r.Size, to)
			for at := max(start, from); at < end; at += size {
				if !yield(chunk{r.Kind, at, min(size, end-at), index + (at-start)/r.Kind.Width(), special}) {
					return
				}
			}
			start, index = start+r.Size, index+r.Size/r.Kind.Width()
		}
	}
}

// as gives the kind and size in which c travels for a share. A single update
// goes as it is.
func (c chunk) as(s Share) (mean.Kind, int) {
	if len(s.Contributors) == 1 {
		return c.kind, c.size
	}
	kind := c.kind.Partial()
	return kind, c.elements() * kind.Width()
}

// scratch is the memory that one direction of one tree works in.
type scratch struct {
	acc mean.Acc
	buf []byte
	// These serve only where updates are gathered or packed.
	values, other, table []float64
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) bytes(n int) []byte {
	if cap(s.buf) < n {
		s.buf = make([]byte, n)
	}
	return s.buf[:n]
}

// Update is a trainer's tensors, read in place as if they were one slice.
type Update struct {
	tensors [][]byte
	ends    []int
}

// NewUpdate takes the data of each tensor, in the layout's order.
func NewUpdate(tensors [][]byte) *Update {
	u := &Update{tensors: tensors, ends: make([]int, len(tensors))}
	end := 0
	for i, t := range tensors {
		end += len(t)
		u.ends[i] = end
	}
	return u
}

// read returns c, copying it into s only if it spans tensors.
func (u *Update) read(c chunk, s *scratch) []byte {
	i := sort.SearchInts(u.ends, c.at+1)
	first := u.tensors[i][len(u.tensors[i])-(u.ends[i]-c.at):]
	if len(first) >= c.size {
		return first[:c.size]
	}
	buf := s.bytes(c.size)
	for n := copy(buf, first); n < c.size; n += copy(buf[n:], u.tensors[i]) {
		i++
	}
	return buf
}
