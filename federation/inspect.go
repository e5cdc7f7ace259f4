package federation

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/inspect"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Stored is a job as a peer's folder holds it.
type Stored struct {
	// Rounds has those whose manifests are whole, oldest first.
	Rounds []StoredRound
	Secure bool
	// Sites lists the only peers that may train, if the job has such a list.
	Sites map[string]peer.ID
	// Faults says, a sentence each, what has been changed or removed, and in which round.
	Faults []string

	job *inspect.Job
}

// StoredRound is a manifest, and what a peer holds beside it.
type StoredRound struct {
	Manifest
	// Time is when the peer got the round, by its own clock, or zero if it does not know.
	Time time.Time
	// Unsigned has the contributors whose signatures are missing, each with a cause:
	//
	//   - "signer_too_old": its release does not sign.
	//   - "not_received": it stopped, or was cut off, before the signature came.
	//   - "stored_before": the round was stored before the folder had signatures for it.
	//   - "not_stored": this peer has yet to write them, or was killed before it did.
	//   - "fault": see [Stored.Faults].
	//
	// Round 0 is signed by its roster.
	Unsigned map[peer.ID]string
}

// Inspect checks a job's chain of manifests and their signatures in a peer's folder, whether
// that peer runs or not. It changes nothing. If no round is there, the error is [ErrUnknownJob].
func Inspect(dir, name string) (*Stored, error) {
	job, err := inspect.Read(dir, service.JobDir(dir, name), name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %q: the folder %s holds no round of it", ErrUnknownJob, name, dir)
	} else if err != nil {
		return nil, err
	}
	s := &Stored{Faults: job.Faults, Sites: sitesOf(job.Spec), job: job}
	for _, r := range job.Rounds {
		m := public(r.Manifest)
		m.Evaluation = maps.Clone(job.Scores[r.ID()])
		s.Rounds, s.Secure = append(s.Rounds, StoredRound{m, r.Time, r.Unsigned}), r.Secure()
	}
	return s, nil
}

// ResultRound says of which round a model is the result: the newest, or one that a trainer has
// kept. For any other model, the error is [ErrMismatch] and says how it differs.
func (s *Stored) ResultRound(m *weights.Model) (int, error) {
	if s.job.Spec == nil {
		return 0, fmt.Errorf("%w: the folder lacks what it takes to tell", ErrMismatch)
	}
	hash, sameMetadata, err := s.job.Spec.Identify(m)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrMismatch, err)
	}
	head := s.job.Rounds[len(s.job.Rounds)-1]
	for _, of := range append(slices.Clone(s.job.KeptRounds), head.Manifest) {
		if of.Model == hash && (of.ID() == s.job.Head || slices.Contains(s.job.Kept, of.ID())) {
			if !sameMetadata {
				return 0, fmt.Errorf("%w: it has the weights of round %d, but not the job's metadata", ErrMismatch, of.Round)
			}
			return of.Round, nil
		}
	}
	for _, r := range slices.Backward(s.job.Rounds) {
		if r.Model == hash {
			return 0, fmt.Errorf("%w: it has the weights of round %d, and the job went on to round %d", ErrMismatch, r.Round, head.Round)
		}
	}
	return 0, fmt.Errorf("%w: its weights are those of no round from %d to %d", ErrMismatch, s.job.Rounds[0].Round, head.Round)
}

// Times gives, by round, when the node got each one that it stores, by its own clock. It is
// nil if the node stores none.
func Times(n *node.Node, job string) map[int]time.Time {
	if s, err := service.Of(n); err == nil {
		if o := s.Find(job); o != nil {
			return o.Times()
		}
	}
	return nil
}
