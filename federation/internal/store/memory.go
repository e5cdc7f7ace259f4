package store

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
)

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

// Rename implements Folder.
func (m *Memory) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files[to] = m.files[from]
	delete(m.files, from)
	return nil
}

// Overwrite implements Folder.
func (m *Memory) Overwrite(name string, data []byte, at int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	copy(m.files[name].pieces[0][at:], data) // such a file is written in one piece
	return nil
}

// Sync implements Folder.
func (m *Memory) Sync(string) error { return nil }

// SyncParents implements Folder.
func (m *Memory) SyncParents() error { return nil }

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
