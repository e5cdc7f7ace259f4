package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/p2pnode/p2pnode/internal/disk"
)

// Folder is a flat set of files, on disk or in memory.
type Folder interface {
	// Path names a file in errors.
	Path(name string) string
	List() ([]string, error)
	Open(name string) (io.ReadCloser, int64, error)
	// Create starts a file that has no name until it is committed.
	Create() (Draft, error)
	Remove(name string) error
	// Sync flushes a file, or with "" the folder, to stable storage.
	Sync(name string) error
}

// Draft is a file being written. Discard does nothing after Commit succeeds.
type Draft interface {
	// WriteAt writes each byte of the file once, in any order.
	io.WriterAt
	Commit(name string) error
	Discard()
}

// Dir is a Folder on disk. It is made when the first file is.
type Dir string

// Path implements Folder.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// List implements Folder.
func (d Dir) List() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

// Open implements Folder.
func (d Dir) Open(name string) (io.ReadCloser, int64, error) {
	f, err := os.Open(d.Path(name))
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, info.Size(), nil
}

// Create implements Folder.
func (d Dir) Create() (Draft, error) {
	f, err := os.CreateTemp(string(d), "*"+draftSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(string(d), 0o700); err == nil {
			f, err = os.CreateTemp(string(d), "*"+draftSuffix)
		}
	}
	if err != nil {
		return nil, err
	}
	return &diskDraft{File: f, dir: d}, nil
}

// Remove implements Folder.
func (d Dir) Remove(name string) error { return disk.Remove(d.Path(name)) }

// Sync implements Folder.
func (d Dir) Sync(name string) error {
	if err := disk.Sync(d.Path(name)); name != "" {
		return err
	}
	return nil // not every system can sync a folder
}

type diskDraft struct {
	*os.File
	dir       Dir
	committed bool
}

func (f *diskDraft) Commit(name string) error {
	err := f.Close()
	if err == nil {
		err = disk.Rename(f.Name(), f.dir.Path(name))
	}
	f.committed = err == nil
	return err
}

func (f *diskDraft) Discard() {
	if !f.committed {
		_ = f.Close()
		_ = os.Remove(f.Name())
	}
}

// Memory is a Folder for a node that has no directory. The zero value is empty.
type Memory struct {
	mu    sync.Mutex
	files map[string]memoryFile
}

// memoryFile keeps each write as it came, so that growing copies nothing.
type memoryFile struct {
	pieces map[int64][]byte // by offset
	size   int64
}

// Path implements Folder.
func (m *Memory) Path(name string) string { return name }

// List implements Folder.
func (m *Memory) List() ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.files)), nil
}

// Open implements Folder.
func (m *Memory) Open(name string) (io.ReadCloser, int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, ok := m.files[name]
	if !ok {
		return nil, 0, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	var readers []io.Reader
	for _, at := range slices.Sorted(maps.Keys(f.pieces)) {
		readers = append(readers, bytes.NewReader(f.pieces[at]))
	}
	return io.NopCloser(io.MultiReader(readers...)), f.size, nil
}

// Create implements Folder.
func (m *Memory) Create() (Draft, error) {
	return &memoryDraft{memoryFile{pieces: map[int64][]byte{}}, m}, nil
}

// Remove implements Folder.
func (m *Memory) Remove(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.files, name)
	return nil
}

// Sync implements Folder.
func (m *Memory) Sync(string) error { return nil }

type memoryDraft struct {
	memoryFile
	folder *Memory
}

func (d *memoryDraft) WriteAt(p []byte, at int64) (int, error) {
	d.pieces[at], d.size = bytes.Clone(p), d.size+int64(len(p))
	return len(p), nil
}

func (d *memoryDraft) Commit(name string) error {
	d.folder.mu.Lock()
	defer d.folder.mu.Unlock()
	if d.folder.files == nil {
		d.folder.files = map[string]memoryFile{}
	}
	d.folder.files[name] = d.memoryFile
	return nil
}

func (d *memoryDraft) Discard() {}
