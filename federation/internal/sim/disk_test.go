package sim

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// disk is one job's folder, on a system that keeps no more promises than it must. A
// file's content and its name are each safe only once they have been synced.
type disk struct {
	*clock
	// names is what a process sees, and safeNames what the last sync of the folder did.
	names, safeNames map[string]*file
	// placed says that the folder's own name has been synced.
	placed bool

	stalledUntil time.Duration
	full         bool
	// failSync is the chance that a sync fails, and failed counts those that have.
	failSync float64
	failed   int
	// folderSyncs counts those that succeeded.
	folderSyncs int
	// losses counts the times that the disk has lost or spoiled what it had been given.
	losses int
}

type file struct {
	// data and safe are replaced, and never changed.
	data, safe []byte
	synced     bool
	// dropped says that a sync has failed. As on Linux, the next writes nothing, and succeeds.
	dropped bool
}

func newDisk(c *clock) *disk {
	return &disk{clock: c, names: map[string]*file{}, safeNames: map[string]*file{}}
}

// holds reports whether a file would outlast any loss of power.
func (d *disk) holds(name string) bool {
	f := d.names[name]
	return d.placed && f != nil && f.synced && d.safeNames[name] == f
}

// losePower keeps each change that is not synced with the given chance.
func (d *disk) losePower(keep float64) {
	d.losses++
	found := map[string]*file{}
	all := slices.AppendSeq(slices.Collect(maps.Keys(d.names)), maps.Keys(d.safeNames))
	slices.Sort(all)
	for _, name := range slices.Compact(all) {
		f := d.safeNames[name]
		if f != d.names[name] && d.chance(keep) {
			f = d.names[name]
		}
		if f == nil {
			continue
		}
		data := f.data
		if !f.synced && (f.dropped || !d.chance(keep)) {
			if data = f.safe; data == nil {
				data = f.data[:d.rng.IntN(len(f.data))]
			}
		}
		found[name] = &file{data: data, safe: data, synced: true}
	}
	if !d.placed && !d.chance(keep) {
		clear(found)
	}
	d.names, d.safeNames, d.placed = found, maps.Clone(found), len(found) > 0
}

// damage flips a bit of a file.
func (d *disk) damage(name string, at int) {
	if f := d.names[name]; f != nil && len(f.data) > 0 {
		d.losses++
		data := slices.Clone(f.data)
		data[at%len(data)] ^= 1
		f.data, f.safe, f.synced, f.dropped = data, data, true, false
	}
}

// mount is the disk as one process has it.
type mount struct {
	*disk
	// fuse, if above 0, is the number of the change in the middle of which the process dies.
	fuse int
	dead bool
}

var errDead = errors.New("the process is dead")

// change reports whether the process lives to make one more.
func (m *mount) change() error {
	if m.fuse--; m.fuse == 0 {
		m.dead = true
	}
	if m.dead {
		return errDead
	}
	return nil
}

func (m *mount) sync() error {
	if err := m.change(); err != nil {
		return err
	}
	if m.chance(m.failSync) {
		m.failed++
		return syscall.EIO
	}
	return nil
}

func (m *mount) Path(name string) string { return name }

func (m *mount) List() ([]string, error) { return slices.Sorted(maps.Keys(m.names)), nil }

type reader struct{ bytes.Reader }

func (*reader) Close() error { return nil }

func (m *mount) Open(name string) (io.ReadCloser, int64, error) {
	f := m.names[name]
	if f == nil {
		return nil, 0, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &reader{*bytes.NewReader(f.data)}, int64(len(f.data)), nil
}

type draft struct {
	mount *mount
	data  []byte
}

func (m *mount) Create() (store.Draft, error) { return &draft{mount: m}, nil }

func (d *draft) WriteAt(p []byte, at int64) (int, error) {
	if d.mount.full {
		return 0, syscall.ENOSPC
	}
	d.data = append(d.data, make([]byte, max(0, int(at)+len(p)-len(d.data)))...)
	return copy(d.data[at:], p), nil
}

func (d *draft) Commit(name string) error {
	err := d.mount.change()
	if err == nil {
		d.mount.names[name] = &file{data: d.data}
	}
	return err
}

func (d *draft) Discard() {}

func (m *mount) Rename(from, to string) error {
	err := m.change()
	if err == nil {
		m.names[to] = m.names[from]
		delete(m.names, from)
	}
	return err
}

func (m *mount) Remove(name string) error {
	err := m.change()
	if err == nil {
		delete(m.names, name)
	}
	return err
}

func (m *mount) Overwrite(name string, data []byte, at int64) error {
	f := m.names[name]
	if m.dead {
		return errDead
	}
	f.data = slices.Clone(f.data)
	copy(f.data[at:], data)
	err := m.sync()
	if f.synced, f.dropped = err == nil, false; err == nil {
		f.safe = f.data
	} else if m.chance(0.3) { // only a part has reached the disk
		f.safe = slices.Clone(f.safe)
		copy(f.safe[at:], data[:100])
	}
	return err
}

func (m *mount) Sync(name string) error {
	f := m.names[name]
	if name != "" && f == nil {
		return fs.ErrNotExist
	}
	switch err := m.sync(); {
	case err != nil:
		if f != nil && !f.synced && !m.dead {
			f.dropped = true
		}
		return err
	case name == "":
		m.safeNames = maps.Clone(m.names)
		m.folderSyncs++
	case !f.dropped:
		f.safe, f.synced = f.data, true
	}
	return nil
}

func (m *mount) SyncParents() error {
	err := m.sync()
	m.placed = m.placed || err == nil
	return err
}
