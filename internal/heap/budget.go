package heap

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/edsrzf/mmap-go"
	"github.com/pbnjay/memory"

	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/errno"
)

const (
	// MinBudget leaves an idle peer room for the buffers of a round's streams.
	MinBudget = 100e6
	// slight is the size below which memory is not worth a file.
	slight      = 1 << 20
	scratchName = ".p2pnode-memory-*.tmp"
)

type budget struct {
	size uint64
	dir  string
	// chosen is false for the default.
	chosen bool
}

var current atomic.Pointer[budget]

// SetBudget has models that would take the process past size bytes lie in files in dir,
// which no other process may use. With 0, that is half of what the machine or the container has.
// The setting holds for the whole process, so only a main package may ask.
func SetBudget(size int64, dir string) {
	left, _ := fs.Glob(os.DirFS(dir), scratchName) // by a crash
	for _, name := range left {
		_ = os.Remove(filepath.Join(dir, name))
	}
	b := &budget{uint64(size), dir, size != 0}
	if size == 0 {
		b.size = math.MaxInt64
		if total := memory.TotalMemory(); total > 0 {
			b.size = total / 2
		}
		if total, err := containerLimit(); err == nil {
			b.size = min(b.size, total/2)
		}
	} else if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(size)
	}
	current.Store(b)
}

// forModels leaves a quarter of the budget to streams, messages and garbage.
func (b *budget) forModels() uint64 { return b.size / 4 * 3 }

// Affords reports whether the budget has room for size more bytes just now.
func Affords(size int) bool {
	b := current.Load()
	if b == nil || size < slight {
		return true
	}
	used, _ := usage()
	return used+uint64(size) <= b.forModels()
}

// Block is memory for a model, which may be a file's. Data is then valid only while a
// copy of the Block can be reached: slices of Data do not count.
type Block struct {
	Data []byte
	file *file
}

// InFile reports whether the block is a file's.
func (b Block) InFile() bool { return b.file != nil }

// Place is Take for a caller that holds on to the Block. Past the budget it gives a file's.
func Place(size int) (Block, error) {
	b := current.Load()
	if !Affords(size) {
		runtime.GC() // which also frees the files that are done with
	}
	if Affords(size) {
		data, err := Take(size)
		return Block{Data: data}, err
	}
	if err := room(size, slices.DeleteFunc(processLimits(0), func(l limit) bool { return !l.countsFiles })); err != nil {
		return Block{}, err
	}
	block, err := mapFile(b.dir, size)
	if errno.DiskFull(err) {
		awaitFreeing()
		block, err = mapFile(b.dir, size)
	}
	if err == nil {
		return block, nil
	}
	if !b.chosen {
		if data, err := Take(size); err == nil {
			return Block{Data: data}, nil
		}
	}
	return Block{}, fmt.Errorf("the model needs %d MB, and must go to a file unless this peer is given more `memory`: %w", size/1e6, disk.Explain(b.dir, err))
}

// freeWait bounds the wait for the space of files that are done with.
const freeWait = 30 * time.Second

// mappings holds a weak pointer to each file until it is unmapped.
var mappings sync.Map

// awaitFreeing returns once the files that have been collected are unmapped too.
func awaitFreeing() {
	end := time.Now().Add(freeWait)
	for key := range mappings.Range {
		for key.(weak.Pointer[file]).Value() == nil && time.Now().Before(end) {
			if _, mapped := mappings.Load(key); !mapped {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// file stands for a mapping, which ends once this is collected.
type file struct{ data mmap.MMap }

// Scratch returns a file of size bytes in the budget's folder. It has no name where the
// system allows that, and its space is set aside, as a mapping cannot report a full disk.
func Scratch(size int) (*os.File, error) {
	if b := current.Load(); b != nil {
		return scratch(b.dir, size)
	}
	return scratch(os.TempDir(), size)
}

func scratch(dir string, size int) (*os.File, error) {
	f, err := os.CreateTemp(dir, scratchName)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(f.Name())
	if err := reserve(f, size); err != nil {
		_ = f.Close()
		_ = os.Remove(f.Name())
		return nil, err
	}
	return f, nil
}

// fill sets space aside on any file system.
func fill(f *os.File, size int) (err error) {
	zeros := make([]byte, 1<<20)
	for at := 0; at < size && err == nil; at += len(zeros) {
		_, err = f.WriteAt(zeros[:min(len(zeros), size-at)], int64(at))
	}
	return err
}

func mapFile(dir string, size int) (Block, error) {
	f, err := scratch(dir, size)
	if err != nil {
		return Block{}, err
	}
	defer f.Close()
	data, err := mmap.MapRegion(f, size, mmap.RDWR, 0, 0)
	if err != nil {
		return Block{}, err
	}
	huge(data)
	mapped, name := &file{data}, f.Name()
	key := weak.Make(mapped)
	mappings.Store(key, nil)
	runtime.AddCleanup(mapped, func(data mmap.MMap) {
		go func() { // freeing a large file takes long, and cleanups run one at a time
			if _ = data.Unmap(); runtime.GOOS == "windows" {
				_ = os.Remove(name)
			}
			mappings.Delete(key)
		}()
	}, data)
	return Block{data, mapped}, nil
}
