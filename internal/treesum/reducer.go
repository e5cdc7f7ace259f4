package treesum

import "github.com/p2pnode/p2pnode/internal/treesum/pack"

// reducer is the arithmetic of a sum: what a leaf sends, how parts merge, and what
// finishes a chunk. It touches no stream, and keeps its state in the scratch.
//
// For each chunk that its subtree contributes to, a flow calls leaf if the peer has
// an update, merge for each part from each child in order, and then finish. It
// sends at once whatever they return other than nil. Below the root that goes to
// the parent, and must come to what parts says of the flow's Total. At the root
// exactly one call returns something, which is the result as it travels.
//
// All peers must cut, size and round alike, so a reducer is part of the protocol.
type reducer interface {
	// chunkSize bounds a chunk, in bytes of the data. It is a multiple of 8.
	chunkSize() int
	// parts says how many parts of c a subtree with contributors sends, and of what size.
	parts(c chunk, of Share) (count, size int)

	// leaf takes in this peer's own update.
	leaf(f *Flow, c chunk, s *scratch) []byte
	// merge takes in a part from the child that has the given share. The part lies
	// in s.bytes.
	merge(f *Flow, c chunk, s *scratch, part []byte, of Share) []byte
	// finish gives what has become of the parts in s. It is called only if s holds any.
	finish(f *Flow, c chunk, s *scratch) ([]byte, error)

	// inbox returns where the result of c is read to, as it travels.
	inbox(f *Flow, c chunk, s *scratch) []byte
	// apply brings the result, as it travels, into f's Result, which is not nil. The
	// root calls it on the same bytes as the others, so that all get the same bits.
	apply(f *Flow, c chunk, s *scratch, result []byte)
}

// reducerOf is the one place where a sum's mode counts.
func (d *Description) reducerOf(run Run) reducer {
	switch packs := d.Pack != pack.None; {
	case run.Wraps:
		return wrapping{}
	case run.Plain || !run.Kind.Float():
		return averaging{}
	case d.Gather && packs:
		return packedGathering{packing{d.Pack}, gathering{len(d.Contributors)}}
	case d.Gather:
		return gathering{len(d.Contributors)}
	case packs:
		return packing{d.Pack}
	}
	return averaging{}
}

// maxChunk keeps a chunk and its float64 sum within a core's cache, and just fills
// a frame of the transport.
const maxChunk = 125 << 10
