package reduce

import (
	"iter"
	"sort"
	"sync"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/mean"
)

// chunkSize keeps a chunk and its float64 sum within a core's cache, and just
// fills two frames of the transport. Peers need not agree on it.
const chunkSize = 125 << 10

// chunk is a stretch of the model's data that has one kind.
type chunk struct {
	kind     mean.Kind
	at, size int
}

func chunks(runs []round.Run, from, to int) iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		start := 0
		for _, r := range runs {
			end := min(start+r.Size, to)
			for at := max(start, from); at < end; at += chunkSize {
				if !yield(chunk{r.Kind, at, min(chunkSize, end-at)}) {
					return
				}
			}
			start += r.Size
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
	return kind, c.size / c.kind.Width() * kind.Width()
}

// scratch is the memory that one direction of one tree works in.
type scratch struct {
	acc mean.Acc
	buf []byte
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
