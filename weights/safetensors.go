package weights

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/layout"
)

const (
	// ioBuffer gathers small tensors into fewer system calls. Large ones bypass it.
	ioBuffer = 64 << 10
	// A header is only a claim, so a stream must deliver one part in earnest of its
	// tensors before memory is set aside for them all. That part is copied once more.
	earnest = 16
)

// ReadFile reads a safetensors file.
func ReadFile(path string) (*Model, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size := int64(-1)
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	m, err := read(f, size, size >= 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Read reads one model in the safetensors format, after which r must end. It
// refuses a model for which the machine, the container or the process's own limits
// leave no room. The memory that it takes follows the bytes that have come, and not
// what their header claims.
func Read(r io.Reader) (*Model, error) {
	size := int64(-1)
	if sized, ok := r.(interface{ Len() int }); ok {
		size = int64(sized.Len())
	} else if placed, ok := r.(*heap.Reader); ok {
		size = placed.Size
	}
	return read(r, size, false)
}

// read takes the most that the input can hold, or -1. With stored, it is known to
// hold that much.
func read(src io.Reader, size int64, stored bool) (*Model, error) {
	var r io.Reader = bufio.NewReaderSize(src, ioBuffer)
	l, metadata, err := layout.ReadHeader(r)
	if err != nil {
		return nil, err
	}
	need := l.Size()
	if size >= 0 && int64(need) > size {
		return nil, fmt.Errorf("the file is truncated: its tensors need %d bytes and it has %d in all; save or copy it again", need, size)
	}
	placed, _ := src.(*heap.Reader)
	if !placed.Spills() || heap.Affords(need) {
		if err = heap.Fits(need); err == nil && !stored {
			r, err = readAhead(r, l)
		}
		if err != nil {
			return nil, err
		}
	}

	// One allocation holds all the tensors, each aligned whatever the file did.
	free, err := placed.Take(need + 8*len(l))
	if err != nil {
		return nil, err
	}
	m := &Model{Tensors: make(map[string]Tensor, len(l)), Metadata: metadata}
	for _, e := range l {
		n := e.Size()
		data := free[:n:n]
		free = free[(n+7)&^7:]
		if _, err := io.ReadFull(r, data); err != nil {
			return nil, failedWithin(e, err)
		}
		m.Tensors[e.Name] = Tensor{DType: DType(e.Kind.String()), Shape: e.Shape, Data: data}
	}
	if _, err := io.ReadFull(r, make([]byte, 1)); err == nil {
		return nil, errors.New("the file goes on after its last tensor; save or copy it again")
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return m, nil
}

// readAhead takes in the earnest, in whole pieces, and returns a reader that gives it
// again before the rest.
func readAhead(r io.Reader, l layout.Layout) (io.Reader, error) {
	var pieces net.Buffers
	came := 0
	for range l.Size() / earnest / ioBuffer {
		piece := make([]byte, ioBuffer)
		n, err := io.ReadFull(r, piece)
		if came += n; err != nil {
			for came >= l[0].Size() {
				came, l = came-l[0].Size(), l[1:]
			}
			return nil, failedWithin(l[0], err)
		}
		pieces = append(pieces, piece)
	}
	return io.MultiReader(&pieces, r), nil
}

func failedWithin(e layout.Entry, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is truncated: it ends within tensor %q; save or copy it again", e.Name)
	}
	return err
}

// WriteTo writes m in the safetensors format. Equal models give equal bytes.
func (m *Model) WriteTo(w io.Writer) (int64, error) {
	l, err := m.layout()
	if err != nil {
		return 0, err
	}
	header := l.Header(m.Metadata)
	if len(header) > layout.MaxHeader {
		return 0, fmt.Errorf("the model's names and metadata take more than %d MiB, which is the limit", layout.MaxHeader>>20)
	}
	buf := bufio.NewWriterSize(w, ioBuffer)
	written, _ := buf.Write(header) // Flush reports the first error
	for _, e := range l {
		n, _ := buf.Write(m.Tensors[e.Name].Data)
		written += n
	}
	err = buf.Flush()
	return int64(written - buf.Buffered()), err
}

// WriteFile writes m as a safetensors file. If it fails, whatever was at path
// is still there. A new file follows the umask, and an old one keeps its mode.
func (m *Model) WriteFile(path string) error {
	return disk.Write(path, disk.ForUser, func(w io.Writer) error {
		_, err := m.WriteTo(w)
		return err
	})
}
