package treesum

import (
	"iter"
	"slices"
	"sync"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// chunk is a stretch of the data that lies within one run.
type chunk struct {
	kind mean.Kind
	// at and size are in bytes, and index counts the elements before the chunk.
	at, size, index int
}

func (c chunk) elements() int { return c.size / c.kind.Width() }

// chunks cuts the bytes between from and to into chunks, each with its reducer.
func (d *Description) chunks(from, to int) iter.Seq2[chunk, reducer] {
	return func(yield func(chunk, reducer) bool) {
		start, index := 0, 0
		for _, run := range d.Runs {
			r, width := d.reducerOf(run), run.Kind.Width()
			size, end := r.chunkSize(), min(start+run.Size, to)
			for at := max(start, from); at < end; at += size {
				if !yield(chunk{run.Kind, at, min(size, end-at), index + (at-start)/width}, r) {
					return
				}
			}
			start, index = start+run.Size, index+run.Size/width
		}
	}
}

// scratch is the memory that one direction of one flow works in. Each buffer
// grows to what a chunk needs, and holds nothing of use once that chunk is done.
type scratch struct {
	acc mean.Acc
	// held counts the parts of the chunk that a reducer has kept for its finish.
	held int
	buf  []byte
	// total serves only where integers wrap.
	total []byte
	// These serve only where updates are gathered or packed.
	values, other, table []float64
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// bytes returns room for n bytes, which the next call takes back.
func (s *scratch) bytes(n int) []byte {
	if cap(s.buf) < n {
		s.buf = make([]byte, n)
	}
	return s.buf[:n]
}

// add keeps a part in the weighted sum.
func (s *scratch) add(kind mean.Kind, part []byte, weight float64) {
	s.acc.Add(kind, part, weight)
	s.held++
}

// addColumn keeps s.values in the table, which has a row for each element and a
// column for each contributor.
func (s *scratch) addColumn(columns int) {
	size := len(s.values) * columns
	s.table = slices.Grow(s.table[:0], size)[:size]
	table, column := s.table, s.held
	for i, v := range s.values {
		table[i*columns+column] = v
	}
	s.held++
}

// row returns the values of element i, once all columns are in the table.
func (s *scratch) row(i int) []float64 { return s.table[i*s.held : (i+1)*s.held : (i+1)*s.held] }
