package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Entry is an item as it was recorded.
type Entry struct {
	Time  time.Time `json:"time"`
	Round int       `json:"round"`
	Item
	// Unfinished says that the transfer is under way, or that the process was killed in it.
	// Any part of it may have left, and Bytes is 0.
	Unfinished bool `json:"unfinished,omitempty"`
	// Since is set if this is the total of entries that are too old to be kept, the last of
	// which had this Time and Round.
	Since time.Time `json:"since,omitzero"`
}

// Gap is a place where a record may lack entries.
type Gap struct {
	After time.Time
	// Lost counts entries that could not be written. If it is 0, the process never said that
	// it had stopped.
	Lost int
}

// Contents is a job's record. It covers every job that has had the name.
type Contents struct {
	// Entries are in order of time.
	Entries []Entry
	// OnWire is all that the transport sent while the job was busy, whatever it was for.
	OnWire int64
	Names  map[peer.ID]string
	// Signed has, by a job's ID, the last round whose signatures were stored.
	Signed map[string]int
	Gaps   []Gap
	// Damage names the lines that are not as they were written.
	Damage []string
}

// Read returns a job's record from a peer's folder, or [fs.ErrNotExist]. It changes nothing.
func Read(peerDir, job string) (*Contents, error) {
	r, err := read(filepath.Join(peerDir, folder), job)
	if err != nil {
		return nil, err
	}
	for _, l := range r.lines {
		r.OnWire += l.OnWire
		for _, item := range l.Items {
			r.Entries = append(r.Entries, Entry{l.Time, l.Round, item, l.Begins != 0, l.Since})
		}
	}
	slices.SortStableFunc(r.Entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return &r.Contents, nil
}

type reader struct {
	Contents
	// lines has those with counts, and the first inPrevious are from the earlier file.
	lines      []line
	inPrevious int
	// begun has the place among them of each transfer that is under way.
	begun map[uint64]int
	// running says that a process has started and not stopped, and last is its last line's time.
	running bool
	last    time.Time
}

func read(dir, job string) (*reader, error) {
	r := &reader{Contents: Contents{Names: map[peer.ID]string{}, Signed: map[string]int{}}, begun: map[uint64]int{}}
	found := false
	for _, ending := range []string{previous, current} {
		path := pathOf(dir, job, ending)
		data, err := os.ReadFile(path)
		if r.inPrevious = len(r.lines); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if found = true; r.parse(path, data) > format {
			return nil, fmt.Errorf("a later p2pnode has written %s; upgrade this one", path)
		}
	}
	if !found {
		return nil, fs.ErrNotExist
	}
	r.endProcess()
	return r, nil
}

// parse returns the latest format that it meets.
func (r *reader) parse(path string, data []byte) (latest int) {
	const maxDamage = 16
	rows := bytes.Split(data, []byte("\n"))
	var sum uint32
	for i, row := range rows {
		if len(row) == 0 {
			continue
		}
		l, stated, whole := decode(row, sum)
		if sum = stated; whole {
			latest = max(latest, l.Format)
			r.take(l)
			continue
		}
		// A write that was cut short leaves a row with no line break of its own.
		torn := i+1 == len(rows)
		if !torn {
			next, _, whole := decode(rows[i+1], 0)
			torn = whole && next.Format > 0
		}
		if !torn && len(r.Damage) < maxDamage {
			r.Damage = append(r.Damage, fmt.Sprintf("line %d of %s has been changed, or the one before it removed", i+1, path))
		}
	}
	return latest
}

// decode checks a row against the checksum of the one before, and returns the one that it states.
func decode(row []byte, before uint32) (l line, sum uint32, whole bool) {
	head, body, _ := bytes.Cut(row, []byte(" "))
	stated, err := strconv.ParseUint(string(head), 16, 32)
	if err != nil || json.Unmarshal(body, &l) != nil {
		return l, uint32(stated), false
	}
	if l.Format > 0 {
		before = 0
	}
	return l, uint32(stated), crc32.Update(before, crc32.IEEETable, body) == uint32(stated)
}

func (r *reader) take(l line) {
	switch l.Event {
	case started:
		r.endProcess()
	case signed:
		r.Signed[l.JobID] = l.Round
	}
	if l.Lost > 0 {
		r.Gaps = append(r.Gaps, Gap{cmp.Or(r.last, l.Time), l.Lost})
	}
	for spelled, name := range l.Names {
		if id, err := peer.Decode(spelled); err == nil {
			r.Names[id] = name
		}
	}
	if r.running = l.Event != stopped; l.Since.IsZero() {
		r.last = l.Time
	}
	if at, ok := r.begun[l.Ends]; ok {
		delete(r.begun, l.Ends)
		l.Time, r.lines[at] = r.lines[at].Time, line{}
	}
	if l.Begins != 0 {
		r.begun[l.Begins] = len(r.lines)
	}
	if len(l.Items) > 0 || l.OnWire > 0 || l.Begins != 0 {
		r.lines = append(r.lines, l)
	}
}

func (r *reader) endProcess() {
	if r.running {
		r.Gaps = append(r.Gaps, Gap{After: r.last})
	}
	r.running = false
	clear(r.begun)
}

// totalsOfPrevious sums up the earlier of a record's files.
func totalsOfPrevious(dir, job string) (totals line) {
	r, err := read(dir, job)
	if err != nil {
		return totals
	}
	index := map[Item]int{}
	for _, l := range r.lines[:r.inPrevious] {
		if l.Time.IsZero() {
			continue
		}
		if first := cmp.Or(l.Since, l.Time); totals.Since.IsZero() || first.Before(totals.Since) {
			totals.Since = first
		}
		if l.Time.After(totals.Time) {
			totals.Time = l.Time
		}
		totals.Round, totals.OnWire = max(totals.Round, l.Round), totals.OnWire+l.OnWire
		for _, item := range l.Items {
			kind := Item{What: item.What, To: item.To, Protection: item.Protection, Noised: item.Noised}
			if _, seen := index[kind]; !seen {
				index[kind], totals.Items = len(totals.Items), append(totals.Items, kind)
			}
			totals.Items[index[kind]].Bytes += item.Bytes
		}
	}
	totals.Names = map[string]string{}
	for _, item := range totals.Items {
		if name, ok := r.Names[item.To]; ok {
			totals.Names[item.To.String()] = name
		}
	}
	return totals
}

// Jobs lists the jobs that have a record in a peer's folder.
func Jobs(peerDir string) (jobs []string) {
	paths, _ := fs.Glob(os.DirFS(filepath.Join(peerDir, folder)), "*"+current) // the pattern is valid
	for _, path := range paths {
		f, err := os.Open(filepath.Join(peerDir, folder, path))
		if err != nil {
			continue
		}
		rows := bufio.NewScanner(f)
		if rows.Scan(); rows.Scan() { // a record starts with a line break
			if first, _, whole := decode(rows.Bytes(), 0); whole {
				jobs = append(jobs, first.Job)
			}
		}
		_ = f.Close()
	}
	slices.Sort(jobs)
	return jobs
}
