package egress

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
)

const (
	folder = "sent"
	format = 1
	// A record is a file and the one before it. What that in turn replaces stays as totals.
	current, previous = ".log", ".old"
	maxFile           = 16 << 20
	maxRecords        = 1024
)

type event string

const (
	// started is a process's first line, and resumed its first in another file or after a
	// write has failed. Each follows a line break of its own.
	started event = "start"
	resumed event = "resume"
	stopped event = "stop"
	signed  event = "signed"
)

// line is written as its checksum, a space and JSON. The checksum is a CRC-32 that goes on
// from that of the line before, back to the last start or resumption, so a line that is
// missing shows.
type line struct {
	Time   time.Time `json:"time"`
	Event  event     `json:"event,omitempty"`
	Format int       `json:"format,omitempty"`
	Job    string    `json:"job,omitempty"`
	JobID  string    `json:"job_id,omitempty"`
	Round  int       `json:"round,omitempty"`
	// Begins numbers a transfer within its process, and the line that Ends it replaces this one.
	Begins uint64 `json:"begins,omitempty"`
	Ends   uint64 `json:"ends,omitempty"`
	Items  []Item `json:"items,omitempty"`
	// Since is set if the items are the totals of lines that are no longer kept. Time and
	// Round are then those of the last of them.
	Since  time.Time `json:"since,omitzero"`
	OnWire int64     `json:"on_wire,omitempty"`
	// Lost counts the lines before this one that could not be written.
	Lost  int               `json:"lost,omitempty"`
	Names map[string]string `json:"names,omitempty"`
}

// file writes one record.
type file struct {
	dir, job string
	open     *os.File
	size     int64
	sum      uint32
	// started says that this process has written a line, and whole that the next may follow
	// on from its last.
	started, whole bool
}

// pathOf names a file by a hash, so that no name can lead out of the folder.
func pathOf(dir, job, ending string) string {
	return filepath.Join(dir, codec.Sum([]byte(job)).String()[:32]+ending)
}

func (f *file) append(lines []line, warn func(string)) error {
	err := f.write(lines, warn)
	if err == nil && f.size >= maxFile && lines[len(lines)-1].Event != stopped {
		err = f.turnOver(warn)
	}
	if err != nil {
		return disk.Explain(pathOf(f.dir, f.job, current), err)
	}
	return nil
}

func (f *file) write(lines []line, warn func(string)) (err error) {
	if f.open == nil {
		if err := f.reopen(warn); err != nil {
			return err
		}
	}
	var text bytes.Buffer
	if !f.whole {
		first := line{Time: lines[0].Time, Event: started, Format: format, Job: f.job}
		if f.started {
			first.Event = resumed
		}
		text.WriteByte('\n')
		f.sum, lines = 0, append([]line{first}, lines...)
	}
	for _, l := range lines {
		for i, item := range l.Items {
			l.Items[i].Detail = strings.ToValidUTF8(item.Detail[:min(len(item.Detail), maxDetail)], "")
		}
		data, err := json.Marshal(l)
		if err != nil {
			f.whole = false
			return err
		}
		f.sum = crc32.Update(f.sum, crc32.IEEETable, data)
		fmt.Fprintf(&text, "%08x %s\n", f.sum, data)
	}
	n, err := f.open.Write(text.Bytes())
	f.size, f.started, f.whole = f.size+int64(n), f.started || err == nil, err == nil
	return err
}

func (f *file) reopen(warn func(string)) error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	open, err := os.OpenFile(pathOf(f.dir, f.job, current), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := open.Stat()
	if err != nil {
		return errors.Join(err, open.Close())
	}
	if f.open, f.size = open, info.Size(); f.size == 0 {
		f.whole = false
		dropOldest(f.dir, warn)
		_ = disk.Sync(f.dir) // Windows cannot
	}
	return nil
}

// rest syncs and closes the file, until there is more to write.
func (f *file) rest() error {
	open := f.open
	if f.open = nil; open == nil {
		return nil
	}
	return errors.Join(open.Sync(), open.Close())
}

// turnOver makes the file the previous one, and adds to it the totals of the one that it replaces.
func (f *file) turnOver(warn func(string)) error {
	if totals := totalsOfPrevious(f.dir, f.job); len(totals.Items) > 0 {
		if err := f.write([]line{totals}, warn); err != nil {
			return err
		}
	}
	if err := f.rest(); err != nil {
		return err
	}
	f.whole = false
	return os.Rename(pathOf(f.dir, f.job, current), pathOf(f.dir, f.job, previous))
}

func dropOldest(dir string, warn func(string)) {
	entries, _ := os.ReadDir(dir) // the file that was just made shows that it can be read
	var records []os.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasSuffix(e.Name(), current) {
			records = append(records, info)
		}
	}
	slices.SortFunc(records, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, old := range records[:max(0, len(records)-maxRecords)] {
		path := filepath.Join(dir, old.Name())
		warn(fmt.Sprintf("a peer keeps the records of %d jobs, so the oldest, %s, is deleted", maxRecords, path))
		_, _ = os.Remove(path), os.Remove(strings.TrimSuffix(path, current)+previous)
	}
}
