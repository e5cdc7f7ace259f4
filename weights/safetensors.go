package weights

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/pbnjay/memory"

	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/layout"
)

// ioBuffer gathers small tensors into fewer system calls. Large ones bypass it.
const ioBuffer = 64 << 10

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
	m, err := read(f, size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Read reads one model in the safetensors format, after which r must end. It
// refuses a model that is larger than the machine's memory.
func Read(r io.Reader) (*Model, error) {
	size := int64(-1)
	if sized, ok := r.(interface{ Len() int }); ok {
		size = int64(sized.Len())
	}
	return read(r, size)
}

// read takes the size of the input, or -1, so that it can refuse a truncated
// file before it allocates what the header claims.
func read(src io.Reader, size int64) (*Model, error) {
	r := bufio.NewReaderSize(src, ioBuffer)
	l, metadata, err := layout.ReadHeader(r)
	if err != nil {
		return nil, err
	}
	need := l.Size()
	if size >= 0 && int64(need) > size {
		return nil, fmt.Errorf("the file is truncated: its tensors need %d bytes and it has %d in all; save or copy it again", need, size)
	}
	if total := memory.TotalMemory(); total > 0 && uint64(need) > total {
		return nil, fmt.Errorf("the model needs %d MB, and this machine has %d MB of memory", need/1e6, total/1e6)
	}

	// One allocation holds all the tensors, each aligned whatever the file did.
	free := heap.Dirty(need + 8*len(l))
	m := &Model{Tensors: make(map[string]Tensor, len(l)), Metadata: metadata}
	for _, e := range l {
		n := e.Size()
		data := free[:n:n]
		free = free[(n+7)&^7:]
		if _, err := io.ReadFull(r, data); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("the file is truncated: it ends within tensor %q; save or copy it again", e.Name)
		} else if err != nil {
			return nil, err
		}
		m.Tensors[e.Name] = Tensor{DType: DType(e.Kind.String()), Shape: e.Shape, Data: data}
	}
	if _, err := r.ReadByte(); err == nil {
		return nil, errors.New("the file goes on after its last tensor; save or copy it again")
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return m, nil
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
