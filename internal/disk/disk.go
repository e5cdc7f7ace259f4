// Package disk replaces files atomically: a reader, or a process that starts
// after a crash, finds the old content or the new and never a mixture. Only
// WriteCopy does not keep that promise across a loss of power.
package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/p2pnode/p2pnode/internal/errno"
)

// ForUser is the permission for a file that the user has asked for. It leaves the
// choice to them: a new file follows their umask, and one that is replaced keeps
// its mode. Any other permission is only narrowed by the umask.
const ForUser fs.FileMode = 0o666

// WriteFile replaces path with data, and returns once it is on stable storage.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	return Write(path, perm, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Write replaces path with what fill writes, and returns once it is on stable
// storage. On any error path is left as it was.
func Write(path string, perm fs.FileMode, fill func(io.Writer) error) error {
	return replace(path, perm, fill, true)
}

// WriteCopy is Write for content that can be had again. It leaves the flush to
// the system, so a loss of power soon after may cost the file.
func WriteCopy(path string, perm fs.FileMode, fill func(io.Writer) error) error {
	return replace(path, perm, fill, false)
}

func replace(path string, perm fs.FileMode, fill func(io.Writer) error, durable bool) error {
	d, err := draft(path, perm, fill, durable)
	if err != nil {
		return err
	}
	defer d.Discard()
	return d.Place()
}

// A Draft is a whole file that is yet to replace another.
type Draft struct {
	name, path string
	durable    bool
}

// DraftCopy is the first half of WriteCopy. The caller discards the draft, whether or not it has placed it.
func DraftCopy(path string, perm fs.FileMode, fill func(io.Writer) error) (Draft, error) {
	return draft(path, perm, fill, false)
}

func draft(path string, perm fs.FileMode, fill func(io.Writer) error, durable bool) (_ Draft, err error) {
	old, err := os.Stat(path)
	keep := err == nil && perm == ForUser && old.Mode().IsRegular()
	if keep {
		perm = old.Mode().Perm()
	}
	// The draft is never open to more people than the file will be.
	d := Draft{filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text()[:10]+".tmp"), path, durable}
	f, err := os.OpenFile(d.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return Draft{}, Explain(path, err)
	}
	defer func() {
		if _ = f.Close(); err != nil {
			d.Discard()
		}
	}()

	if err := fill(f); err != nil {
		if _, ours := errors.AsType[*fs.PathError](err); ours {
			return Draft{}, Explain(path, err)
		}
		return Draft{}, err
	}
	if keep {
		err = f.Chmod(perm)
	}
	if durable {
		err = errors.Join(err, f.Sync())
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return Draft{}, Explain(path, err)
	}
	return d, nil
}

// Place puts the draft where it belongs.
func (d Draft) Place() error {
	if !d.durable && swap(d.name, d.path) {
		return nil
	}
	if err := onceClosed(func() error { return os.Rename(d.name, d.path) }); err != nil {
		return Explain(d.path, err)
	}
	if d.durable {
		_ = Sync(filepath.Dir(d.path)) // Windows and some network file systems cannot sync a folder
	}
	return nil
}

// Discard removes the draft, or what it has replaced.
func (d Draft) Discard() { _ = os.Remove(d.name) }

// Rename is os.Rename, but does not wait for the file that it replaces to be freed.
// That can take as long as all else that the disk has been asked to write.
func Rename(from, to string) error {
	defer hold(to)()
	return onceClosed(func() error { return os.Rename(from, to) })
}

// Remove is os.Remove, and likewise does not wait.
func Remove(path string) error {
	defer hold(path)()
	return onceClosed(func() error { return os.Remove(path) })
}

// closeWait bounds the wait for a sync, a reader or a virus scanner to close a file.
const closeWait = 10 * time.Second

// onceClosed repeats a change that fails because the file is open, as it does on Windows.
func onceClosed(change func() error) error {
	for end := time.Now().Add(closeWait); ; time.Sleep(5 * time.Millisecond) {
		if err := change(); !errno.HeldOpen(err) || time.Now().After(end) {
			return err
		}
	}
}

// Sync flushes a file or a folder to stable storage.
func Sync(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		if f, err = os.Open(path); err != nil {
			return err
		}
	}
	return errors.Join(f.Sync(), f.Close())
}

// Explain words a failed write in terms of the file that the user knows, not
// its temporary name, and adds the remedy where the disk is full.
func Explain(path string, err error) error {
	if pe, ok := errors.AsType[*fs.PathError](err); ok {
		err = pe.Err
	}
	if errno.DiskFull(err) {
		return fmt.Errorf("cannot write %s: %w; the disk is full, so free some space and run again (nothing already stored was harmed)", path, err)
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
