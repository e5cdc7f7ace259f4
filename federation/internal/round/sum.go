package round

import (
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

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

// ScaleSum describes the sum by which the contributors to a secure round agree on each
// tensor's scale. It comes before Sum, and only they receive it.
func (p *Plan) ScaleSum(job string) *treesum.Description {
	type scalesOf struct {
		Key Key `cbor:"3,keyasint"`
	}
	d, receives := p.Sum(job), make([]bool, len(p.Peers))
	for _, c := range d.Contributors {
		receives[c.Peer] = true
	}
	d.Key, d.Trees = scalesOf{p.Key()}, tree.Build(p.adjacency(), receives, p.Scales)
	d.Runs = []Run{{Kind: mean.U32, Size: p.Scales, Wraps: true}}
	return d
}
