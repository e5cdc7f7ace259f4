package round

import "github.com/p2pnode/p2pnode/internal/treesum"

// Sum describes the sum that p asks of a job's peers. p has passed its check, and
// adopts nothing. All peers get the same description.
func (p *Plan) Sum(job string) *treesum.Description {
	contributors := make([]treesum.Contributor, len(p.Draft.Contributors))
	for i, c := range p.Draft.Contributors {
		at, _ := p.Index(c.Peer)
		contributors[i] = treesum.Contributor{Peer: at, Samples: c.Samples}
	}
	return &treesum.Description{
		Name: job, Key: p.Key(), Proposer: p.Ballot.Proposer,
		Peers: p.Peers, Trees: p.Trees(), Contributors: contributors,
		Runs: p.Runs, Gather: p.Gather, Pack: p.Pack,
	}
}
