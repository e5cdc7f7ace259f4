package store

import (
	"os"
	"strconv"
)

// Writing over a file that the system still caches costs a fraction of writing a
// new one, whose pages must be found and zeroed. So the files of obsolete models
// are kept as spares, for a model and an optimizer's state.
const (
	maxSpares    = 2
	minSpareSize = 1 << 20
)

// keepSpare turns an obsolete blob's file into a spare, if that is worth it. Its
// name marks it as a draft, which the next start removes after a crash.
func (s *Store) keepSpare(b Blob) bool {
	dir, onDisk := s.folder.(Dir)
	if !onDisk || b.Kind != Model || len(s.spares) == cap(s.spares) {
		return false
	}
	// A backup made of hard links must keep what it has.
	info, err := os.Lstat(dir.Path(b.name()))
	if err != nil || info.Size() < minSpareSize || !onlyLink(info) {
		return false
	}
	s.spared++
	name := "spare" + strconv.Itoa(s.spared) + draftSuffix
	if os.Rename(dir.Path(b.name()), dir.Path(name)) != nil {
		return false
	}
	s.spares <- name
	return true
}

// create starts a blob's file, in a spare if there is one.
func (s *Store) create(kind Kind) (Draft, error) {
	if dir, onDisk := s.folder.(Dir); onDisk && kind == Model {
		select {
		case name := <-s.spares:
			if f, err := os.OpenFile(dir.Path(name), os.O_RDWR, 0); err == nil {
				if info, err := f.Stat(); err == nil && onlyLink(info) {
					return &spareDraft{diskDraft: diskDraft{File: f, dir: dir}}, nil
				}
				_ = f.Close()
			}
			_ = dir.Remove(name)
		default:
		}
	}
	return s.folder.Create()
}

func (s *Store) dropSpares() {
	for len(s.spares) > 0 {
		_ = s.folder.Remove(<-s.spares)
	}
}

type spareDraft struct {
	diskDraft
	size int64
}

func (d *spareDraft) WriteAt(p []byte, at int64) (int, error) {
	d.size += int64(len(p))
	return d.File.WriteAt(p, at)
}

// Commit first cuts off what is left of the old content.
func (d *spareDraft) Commit(name string) error {
	if err := d.Truncate(d.size); err != nil {
		return err
	}
	return d.diskDraft.Commit(name)
}
