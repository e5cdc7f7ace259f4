package federation

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/inspect"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/stored"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func init() { stored.Provide(inspectFolder, roundTimes) }

func inspectFolder(dir, name string) (*stored.Job[Manifest], error) {
	job, err := inspect.Read(dir, service.JobDir(dir, name), name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %q: the folder %s holds no round of it", ErrUnknownJob, name, dir)
	} else if err != nil {
		return nil, err
	}
	s := &stored.Job[Manifest]{Faults: job.Faults, Sites: sitesOf(job.Spec)}
	s.ResultRound = func(m *weights.Model) (int, error) { return resultRound(job, m) }
	for _, r := range job.Rounds {
		m := public(r.Manifest)
		m.Evaluation = maps.Clone(job.Scores[r.ID()])
		s.Rounds, s.Secure = append(s.Rounds, stored.Round[Manifest]{Manifest: m, Time: r.Time, Unsigned: r.Unsigned}), r.Secure()
	}
	return s, nil
}

func resultRound(job *inspect.Job, m *weights.Model) (int, error) {
	if job.Spec == nil {
		return 0, fmt.Errorf("%w: the folder lacks what it takes to tell", ErrMismatch)
	}
	hash, sameMetadata, err := job.Spec.Identify(m)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrMismatch, err)
	}
	head := job.Rounds[len(job.Rounds)-1]
	for _, of := range append(slices.Clone(job.KeptRounds), head.Manifest) {
		if of.Model == hash && (of.ID() == job.Head || slices.Contains(job.Kept, of.ID())) {
			if !sameMetadata {
				return 0, fmt.Errorf("%w: it has the weights of round %d, but not the job's metadata", ErrMismatch, of.Round)
			}
			return of.Round, nil
		}
	}
	for _, r := range slices.Backward(job.Rounds) {
		if r.Model == hash {
			return 0, fmt.Errorf("%w: it has the weights of round %d, and the job went on to round %d", ErrMismatch, r.Round, head.Round)
		}
	}
	return 0, fmt.Errorf("%w: its weights are those of no round from %d to %d", ErrMismatch, job.Rounds[0].Round, head.Round)
}

func roundTimes(n *node.Node, job string) map[int]time.Time {
	if s, err := service.Of(n); err == nil {
		if o := s.Find(job); o != nil {
			return o.Times()
		}
	}
	return nil
}
