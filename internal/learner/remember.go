package learner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const recordVersion = 1

// ErrChanged means that a site's data is not that with which it began a job.
var ErrChanged = errors.New("the data has changed")

// A record says with which data a site began a job. It never leaves the site.
type record struct {
	Version int               `json:"version"`
	JobID   string            `json:"job_id"`
	Columns map[string]string `json:"columns"` // as [schema.Digests] gives them
}

func recordPath(dir, job string) string {
	return filepath.Join(dir, "tables", digest([]byte(job))[:32]+".json")
}

// readRecord returns nil if the site has not been in this job of that name.
func readRecord(dir string, job federation.Manifest) (*record, error) {
	if dir == "" {
		return nil, nil
	}
	path := recordPath(dir, job.Job)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil || r.Version != recordVersion {
		return nil, fmt.Errorf("%s, which says with which data job %q began, is damaged or from a later release; delete it if the data is the same", path, job.Job)
	} else if r.JobID != job.JobID {
		return nil, nil
	}
	return &r, nil
}

// checkUnchanged refuses to go on with a job, or to hand out its model, as if it had
// been trained on data that it has not seen.
func (s *Site) checkUnchanged(dir string, job federation.Manifest) error {
	r, err := readRecord(dir, job)
	if r == nil {
		return err
	}
	now := schema.Digests(s.Findings)
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(now)), func(name string) bool {
		then, had := r.Columns[name]
		return now[name] == "" || had && (then == "" || then == now[name])
	})
	if len(changed) == 0 {
		return nil
	}
	return fmt.Errorf("%w since job %q began, in %s of %s, and the job's model was trained on the old. "+
		"To start afresh, give every site another `job`, or another name in the study file. To go on, put the old file back",
		ErrChanged, job.Job, spell.List(changed, 10), s.Table.Name)
}

// remember records the site's data, if it is new to the job.
func (s *Site) remember(dir string, job federation.Manifest) error {
	if r, err := readRecord(dir, job); r != nil || err != nil || dir == "" {
		return s.checkUnchanged(dir, job)
	}
	data, err := json.Marshal(record{recordVersion, job.JobID, schema.Digests(s.Findings)})
	if err != nil {
		return err
	}
	path := recordPath(dir, job.Job)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return disk.Explain(path, err)
	}
	return disk.WriteFile(path, data, 0o600)
}
