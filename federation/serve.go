package federation

import (
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/handover"
	"github.com/p2pnode/p2pnode/node"
)

// Serve makes a node carry and sum for the jobs of others, and serve the models
// that it stores. A node that lies between trainers must call it. Every other
// function of this package implies it, and closing the node ends it.
func Serve(n *node.Node) error {
	_, err := serve(n)
	return err
}

// serve also has the node tell the members that do not train how its jobs stand.
func serve(n *node.Node) (*service.Service, error) {
	s, err := service.Of(n)
	if err != nil {
		return nil, err
	}
	// This fails only on a node that is closing, whose service then refuses the caller.
	_ = handover.Offer(n, func(job string) (a handover.Account[Status]) {
		o := s.Find(job)
		if o == nil {
			return a
		}
		snapshot := o.Snapshot()
		a.Known, a.JobID, a.Status = snapshot.Known, snapshot.Newest.JobID, statusOf(n, job, snapshot)
		a.Status.Hash, a.Status.Kept = "", nil // a secure job's are for its trainers
		if sp := snapshot.Spec; sp != nil && !sp.Mode.Secure() {
			a.ModelBytes = int64(len(sp.Header) + sp.Size() + len(sp.FrozenHeader) + sp.FrozenSize())
		}
		return a
	}, func() (ended []handover.Job) {
		for _, job := range Jobs(n) {
			if job.Trainer || job.Hash != "" && (job.Rounds > 0 || job.Progress != nil) {
				ended = append(ended, handover.Job{Name: job.Job, Trainers: job.Roster})
			}
		}
		return ended
	})
	return s, nil
}
