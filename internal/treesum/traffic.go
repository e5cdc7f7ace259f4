package treesum

import "github.com/libp2p/go-libp2p/core/peer"

// Traffic is what one flow writes to one neighbor.
type Traffic struct {
	To peer.ID
	// Up says that it is a part of the sum, and not the result. Own says that this peer's
	// update is in that part.
	Up, Own bool
	Bytes   int64
	// Unwrapped is the size of the shard's runs that do not wrap.
	Unwrapped int64
}

// Traffic lists every stream that the sum writes elements to. It must not be called while
// Run runs.
func (s *Sum) Traffic() (all []Traffic) {
	for _, f := range s.flows {
		var unwrapped, at int
		for _, r := range s.desc.Runs {
			if !r.Wraps {
				unwrapped += max(0, min(at+r.Size, f.To)-max(at, f.From))
			}
			at += r.Size
		}
		if !f.Root() && f.Total.Samples > 0 {
			all = append(all, Traffic{f.Parent, true, f.Own.Samples > 0, f.sentUp, int64(unwrapped)})
		}
		for _, c := range f.Children {
			all = append(all, Traffic{c.Peer, false, false, c.sent, int64(unwrapped)})
		}
	}
	return all
}
