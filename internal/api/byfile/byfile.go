// Package byfile lets a peer read a model in a file that a client on its machine has open,
// with no copy. The client names its descriptor, which works on Linux alone.
package byfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

// ErrUnreachable means that the peer cannot get at a file, whose content a body can still bring.
var ErrUnreachable = errors.New("this peer cannot open that file")

// Files is the files of one request. The zero value has none.
type Files struct {
	// Spoiled is called if a file is changed while the peer needs it, and cannot be saved.
	Spoiled func(error)
	// Loan holds the copies of files that cannot be read in place.
	Loan *heap.Loan
	// Kept may be nil.
	Kept *Kept

	closers []func()
}

// maxKept bounds what a Kept holds between requests.
const maxKept = 256 << 20

// Kept spares the mapping of a file with no name that brings one update after another. It
// serves one request at a time. The zero value holds nothing.
type Kept struct {
	info    os.FileInfo
	data    []byte
	release func()
}

// Close lets go of the file.
func (k *Kept) Close() {
	if k.release != nil {
		k.release()
	}
	*k = Kept{}
}

// Close lets go of the files. No model that came from them may be read any more.
func (fs *Files) Close() {
	for _, closer := range slices.Backward(fs.closers) {
		closer()
	}
}

// Read returns the model of which each named file has some tensors. It keeps the values
// that they have now, whatever is written to them, and must itself only be read.
func (fs *Files) Read(names []string) (model *weights.Model, err error) {
	if len(names) > 1 {
		fs.Kept = nil
	}
	for _, name := range names {
		f, err := open(name)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
		part, err := fs.read(f)
		if err != nil {
			return nil, err
		}
		if model == nil {
			model = part
			continue
		}
		want := len(model.Tensors) + len(part.Tensors)
		if maps.Copy(model.Tensors, part.Tensors); len(model.Tensors) != want {
			return nil, errors.New("two of its files have a tensor of the same name")
		}
	}
	return model, nil
}

func (fs *Files) read(f *os.File) (*weights.Model, error) {
	// Last in, first out, so a mapping goes before its file.
	fs.closers = append(fs.closers, func() { _ = f.Close() })
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if model := view(fs.mapping(f, info)); model != nil {
		return model, nil
	}
	copied := &heap.Reader{Reader: io.NewSectionReader(f, 0, info.Size()), Size: info.Size(), Spill: fs.Loan != nil}
	model, err := weights.Read(copied)
	fs.Loan.Hold(copied.Block)
	return model, err
}

// mapping returns f's content, or nil if that cannot be read in place.
func (fs *Files) mapping(f *os.File, info os.FileInfo) []byte {
	k := fs.Kept
	if k != nil && k.info != nil && os.SameFile(k.info, info) && k.info.Size() == info.Size() {
		return k.data
	}
	data, release, named := steady(f, fs.Spoiled)
	switch {
	case data == nil:
	case k != nil && !named && len(data) <= maxKept:
		k.Close()
		*k = Kept{info, data, release}
	default:
		fs.closers = append(fs.closers, release)
	}
	return data
}

// parsed is a header, and what it says.
type parsed struct {
	header   []byte
	layout   layout.Layout
	metadata map[string]string
}

// last spares each round the parsing of the same header.
var last atomic.Pointer[parsed]

// view returns the model in data, sharing its memory, or nil if that is damaged or not aligned.
func view(data []byte) *weights.Model {
	p := last.Load()
	if p == nil || !bytes.HasPrefix(data, p.header) {
		r := bytes.NewReader(data)
		l, metadata, err := layout.ReadHeader(r)
		if err != nil {
			return nil
		}
		p = &parsed{bytes.Clone(data[:len(data)-r.Len()]), l, metadata}
		last.Store(p)
	}
	at := len(p.header)
	if at+p.layout.Size() != len(data) {
		return nil
	}
	m := &weights.Model{Tensors: make(map[string]weights.Tensor, len(p.layout)), Metadata: maps.Clone(p.metadata)}
	for _, e := range p.layout {
		if at%e.Kind.Width() != 0 {
			return nil
		}
		end := at + e.Size()
		m.Tensors[e.Name], at = weights.Tensor{DType: weights.DType(e.Kind.String()), Shape: e.Shape, Data: data[at:end:end]}, end
	}
	return m
}
