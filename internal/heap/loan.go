package heap

import (
	"context"
	"io"
	"runtime"
	"sync"
)

// Loan holds the blocks of the models that a caller is handed, which may so lie in files.
// Those models are valid until it ends. A nil Loan stands for a caller that keeps its
// models, which must then be in Go's heap. It is safe for concurrent use.
type Loan struct {
	mu     sync.Mutex
	blocks []Block
}

type loanKey struct{}

// Borrow returns a context whose caller is done with its models when it calls end.
func Borrow(ctx context.Context) (_ context.Context, end func()) {
	l := new(Loan)
	return context.WithValue(ctx, loanKey{}, l), func() {
		l.mu.Lock()
		hadFiles := len(l.blocks) > 0
		l.blocks = nil
		l.mu.Unlock()
		if hadFiles {
			runtime.GC() // or they would take the disk's space for minutes
		}
	}
}

// Borrowed returns the loan of a context, or nil.
func Borrowed(ctx context.Context) *Loan {
	l, _ := ctx.Value(loanKey{}).(*Loan)
	return l
}

// Hold reports whether the caller may be handed b, and holds it if so.
func (l *Loan) Hold(b Block) bool {
	if l == nil || !b.InFile() {
		return !b.InFile()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocks = append(l.blocks, b)
	return true
}

// Reader is a model's file for package weights to read into memory that Place finds.
type Reader struct {
	io.Reader
	// Size is the most that it holds, or -1.
	Size int64
	// Spill lets the model lie in a file. Whoever reads it must then hold on to Block.
	Spill bool
	Block Block
}

// Spills reports whether a model that is read from r may lie in a file.
func (r *Reader) Spills() bool { return r != nil && r.Spill && current.Load() != nil }

// Take returns the memory for the model. r may be nil.
func (r *Reader) Take(size int) (_ []byte, err error) {
	if !r.Spills() {
		return Take(size)
	}
	r.Block, err = Place(size)
	return r.Block.Data, err
}
