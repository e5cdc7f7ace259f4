package engine

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

// Host is all that an engine knows of the world, besides its store. A node gives it
// the real one, and the simulator its own. Only Fetch may block.
type Host interface {
	// Now is the time since some moment. It never decreases.
	Now() time.Duration
	// Random is the source of the IDs of offers.
	Random() uint64
	// Go runs work apart from the owner, and then has the owner run what it returns.
	Go(work func() (then func()))

	// Send may lose the message, which the machine repeats.
	Send(round.Envelope)
	// Announce replaces the status on the announcement, and nil removes it.
	Announce(*round.Status)
	RoundStarted(round int, proposer peer.ID)
	RoundCommitted(round int)

	// Sum starts this peer's part in a sum. The owner runs broke at its first error, and
	// done once it no longer touches local: after success, or after Cancel.
	Sum(desc *treesum.Description, local treesum.Local, broke func(neighbor peer.ID, err error), done func(error)) Sum
	// Fetch runs use on a session along r.Path, and tells moved of all bytes. It is
	// called from within Go's work.
	Fetch(ctx context.Context, r fetch.Request, moved func(int), use func(fetch.Session) error) error

	// Serving counts the fetches that this peer now answers, and the bytes of all so far.
	Serving() (sessions, moved int64)
	// StoredJobs counts the jobs of which this peer stores a round.
	StoredJobs() int
}

// Sum is a sum under way.
type Sum interface {
	Cancel()
	Counters() *treesum.Counters
	Waits() []round.Wait
	// Rates tells of its links, once it is done.
	Rates(took time.Duration) map[peer.ID]treesum.Rate
}
