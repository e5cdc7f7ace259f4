package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/weights"
)

// What the archive holds. The jobs and models that have been still for longest go first.
const (
	maxJobs   = 64
	maxRounds = 1000
	maxModel  = 256 << 20 // it passes through memory
	maxModels = 1 << 30
)

const format = 1

var errLaterFormat = errors.New("a later p2pnode wrote it; upgrade this one")

// summary is the part of a record that stays in memory.
type summary struct {
	Format  int       `json:"format"`
	JobID   string    `json:"job_id"`
	Updated time.Time `json:"updated"`
	// Status is the last that a trainer gave. Its Round and Hash are those of the last of Rounds.
	Status federation.Status `json:"status"`
	// Names is keyed by IDs as they are spelled.
	Names map[string]string `json:"names,omitempty"`
	// ModelBytes is the size of that round's model, if it is kept. ModelHash is then that of
	// its file, which has any frozen tensors too.
	ModelBytes int64  `json:"model_bytes,omitempty"`
	ModelHash  string `json:"model_hash,omitempty"`
}

// record is a job's file.
type record struct {
	summary
	Rounds []Round `json:"rounds"`
}

// lasting leaves out what says nothing once the job's peers have gone.
func (s summary) lasting() summary {
	none, t := []peer.ID{}, &s.Status
	t.Trainers, t.Offered, t.Selected, t.Holders, t.Kept = none, none, none, none, []int{}
	t.Moved, t.Total, t.Rounds, t.Retries, t.Waiting = 0, 0, 0, 0, ""
	if s.Format, s.Updated = format, (time.Time{}); t.State != federation.Finished {
		t.State, t.Waiting = federation.Waiting, "trainers: none is running"
	}
	return s
}

// past is the status of a job that no member has any more.
func (s summary) past(self peer.ID) federation.Status {
	status := s.lasting().Status
	if s.ModelBytes > 0 {
		status.Holders = []peer.ID{self}
	} else {
		status.Hash = ""
	}
	return status
}

// settle corrects the account of a peer that trains no more, and may have restarted since
// it had a note on the job.
func (s summary) settle(a account) account {
	if t := &a.Status; a.JobID == s.JobID && t.Round == s.Status.Round && !t.Trainer && t.Progress == nil && t.Epsilon == 0 {
		t.Progress, t.Epsilon, t.Delta = s.Status.Progress, s.Status.Epsilon, s.Status.Delta
	}
	// The sites of an analysis end one after the other.
	if t := &a.Status; a.JobID == s.JobID && t.Round == s.Status.Round && s.Status.State == federation.Finished && len(t.Trainers) == 0 {
		t.State, t.Waiting = federation.Finished, ""
	}
	return a
}

func (s summary) names() map[peer.ID]string {
	names := map[peer.ID]string{}
	for spelled, name := range s.Names {
		if id, err := peer.Decode(spelled); err == nil {
			names[id] = name
		}
	}
	return names
}

// name takes the names of the job's peers from those that are shown now.
func (s *summary) name(shown map[peer.ID]string) {
	old := s.Names
	s.Names = nil
	add := func(id peer.ID) {
		name := shown[id]
		if name == "" {
			name = old[id.String()]
		}
		if s.Names == nil && name != "" {
			s.Names = map[string]string{}
		}
		if name != "" {
			s.Names[id.String()] = name
		}
	}
	for id := range s.Status.Contributed {
		add(id)
	}
	for _, e := range s.Status.Excluded {
		add(e.ID)
	}
}

// archive is the folder of records. Files are named by a hash, so no name leads out of it.
type archive struct {
	dir string
	// writing is held from the read of a record to its replacement.
	writing *sync.Mutex
}

func archiveIn(peerDir string) archive {
	return archive{filepath.Join(peerDir, "carried"), &sync.Mutex{}}
}

func (a archive) path(job, ending string) string {
	return filepath.Join(a.dir, codec.Sum([]byte(job)).String()[:32]+ending)
}

func (a archive) list(warn func(error)) map[string]summary {
	kept := map[string]summary{}
	entries, _ := os.ReadDir(a.dir) // absent until a job has been kept
	for _, e := range entries {
		path := filepath.Join(a.dir, e.Name())
		if strings.HasSuffix(path, ".tmp") {
			_ = os.Remove(path)
		} else if !strings.HasSuffix(path, ".json") {
			continue
		} else if r, err := readRecord(path); err != nil {
			warn(err)
		} else {
			kept[r.Status.Job] = r.summary
		}
	}
	return kept
}

func (a archive) read(job string) (record, error) { return readRecord(a.path(job, ".json")) }

func readRecord(path string) (r record, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	switch err = json.Unmarshal(data, &r); {
	case r.Format > format:
		err = errLaterFormat
	case err != nil || len(r.Rounds) == 0:
		err = errors.New("it is damaged; delete it")
	default:
		return r, nil
	}
	return record{}, fmt.Errorf("cannot read the record of a job in %s: %w", path, err)
}

func (a archive) write(r record) error {
	r.Format = format
	err := a.replace(a.path(r.Status.Job, ".json"), func(w io.Writer) error { return json.NewEncoder(w).Encode(r) })
	if err != nil || r.ModelBytes > 0 {
		return err
	}
	return removeIfThere(a.path(r.Status.Job, ".safetensors"))
}

func (a archive) writeModel(job string, m *weights.Model) error {
	return a.replace(a.path(job, ".safetensors"), func(w io.Writer) error {
		_, err := m.WriteTo(w)
		return err
	})
}

func (a archive) replace(path string, fill func(io.Writer) error) error {
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return disk.Explain(a.dir, err)
	}
	return disk.Write(path, 0o600, fill)
}

func (a archive) remove(job string) error {
	return errors.Join(removeIfThere(a.path(job, ".json")), removeIfThere(a.path(job, ".safetensors")))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
