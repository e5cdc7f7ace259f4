// Package treesum sums the peers' updates over trees. The data is cut into
// shards, and each shard has a tree: parts flow up it chunk by chunk, and the
// result flows back down. A reducer does the arithmetic, a [Flow] is one peer's
// work on one shard, and a [Sum] runs a peer's flows on the streams of a [Hub].
//
// Who takes part, what the data means, and what to do when a sum fails are left
// to the caller.
package treesum

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// Description is what all peers of a sum must agree on. This package only reads
// it, and relies on what its fields promise: check one that a peer has sent.
type Description struct {
	// Name and Key tell this sum from every other that its peers take part in. Key
	// is any value that package codec can encode, and is compared as encoded.
	Name string
	Key  any
	// Proposer is the peer that tells the others of the sum, if one does.
	Proposer peer.ID
	// Peers is sorted.
	Peers []peer.ID
	// Trees is what tree.Build gives for Peers and for Size. Every peer that
	// receives the result is in each of them.
	Trees []tree.Tree
	// Contributors is not empty, and names no peer twice.
	Contributors []Contributor
	// Runs covers the data in order. Each starts at a multiple of its kind's width, so
	// that no shard starts within an element.
	Runs []Run
	// Gather sends each update to the root apart, and Pack compresses changes in
	// place of values. Both concern only the float runs that are not Plain.
	Gather bool
	Pack   pack.Format
}

// Contributor is a peer that brings an update.
type Contributor struct {
	// Peer is an index into Peers, of one that receives the result.
	Peer int
	// Samples is the update's weight. It is positive, and the total fits an int64.
	Samples int64
}

// Run is a stretch of the data that has one kind. The runs are all that a peer
// needs to know of the data to sum it.
type Run struct {
	Kind mean.Kind `cbor:"1,keyasint"`
	// Size is in bytes, and a multiple of the kind's width.
	Size int `cbor:"2,keyasint"`
	// Plain keeps the run to the mean, whatever the sum's Gather and Pack.
	Plain bool `cbor:"3,keyasint,omitempty"`
	// Wraps has a run of U32 or U64 added up, unweighted, modulo its range.
	Wraps bool `cbor:"4,keyasint,omitempty"`
}

// Size is the size of the data in bytes.
func (d *Description) Size() int {
	size := 0
	for _, r := range d.Runs {
		size += r.Size
	}
	return size
}

// Elements counts the elements in runs.
func Elements(runs []Run) int {
	n := 0
	for _, r := range runs {
		n += r.Size / r.Kind.Width()
	}
	return n
}
