package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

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
	Rename(from, to string) error
	// Remove removes a file, or with "" the folder.
	Remove(name string) error
	// Overwrite changes a part of a file in place, and flushes it to stable storage.
	Overwrite(name string, data []byte, at int64) error
	// Sync flushes a file's content, or with "" the names of all files.
	Sync(name string) error
	// SyncParents flushes the name of the folder, and of the one that it is in.
	SyncParents() error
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

// Rename implements Folder.
func (d Dir) Rename(from, to string) error { return disk.Rename(d.Path(from), d.Path(to)) }

// Overwrite implements Folder.
func (d Dir) Overwrite(name string, data []byte, at int64) error {
	f, err := os.OpenFile(d.Path(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, at); err == nil {
		err = syncData(f)
	}
	return errors.Join(err, f.Close())
}

// Sync implements Folder.
func (d Dir) Sync(name string) error {
	if name == "" {
		return syncFolder(string(d))
	}
	return disk.Sync(d.Path(name))
}

// SyncParents implements Folder.
func (d Dir) SyncParents() error {
	parent := filepath.Dir(string(d))
	return errors.Join(syncFolder(parent), syncFolder(filepath.Dir(parent)))
}

// syncFolder does nothing on Windows and on file systems that cannot do it.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	if err := disk.Sync(path); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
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
