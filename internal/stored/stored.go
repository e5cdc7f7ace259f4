// Package stored is what a peer's folder holds of a job, for the audit and the hub. Only package
// federation can read that, and it is no part of that package's API, so it is handed over here.
package stored

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Job is a job as a peer's folder holds it. Manifest is federation's, here and below.
type Job[Manifest any] struct {
	// Rounds has those whose manifests are whole, oldest first.
	Rounds []Round[Manifest]
	Secure bool
	// Sites lists the only peers that may train, if the job has such a list.
	Sites map[string]peer.ID
	// Faults says, a sentence each, what has been changed or removed, and in which round.
	Faults []string
	// ResultRound says of which round a model is the result: the newest, or one that a trainer
	// has kept. For any other model, the error is a mismatch and says how it differs.
	ResultRound func(*weights.Model) (int, error)
}

// Round is a manifest, and what a peer holds beside it.
type Round[Manifest any] struct {
	Manifest Manifest
	// Time is when the peer got the round, by its own clock, or zero if it does not know.
	Time time.Time
	// Unsigned has the contributors whose signatures are missing, each with a cause:
	//
	//   - "signer_too_old": its release does not sign.
	//   - "not_received": it stopped, or was cut off, before the signature came.
	//   - "stored_before": the round was stored before the folder had signatures for it.
	//   - "not_stored": this peer has yet to write them, or was killed before it did.
	//   - "fault": see Job.Faults.
	//
	// Round 0 is signed by its roster.
	Unsigned map[peer.ID]string
}

var (
	inspect any
	times   func(n *node.Node, job string) map[int]time.Time
)

// Provide is for package federation to call as it is loaded.
func Provide[Manifest any](inspects func(dir, job string) (*Job[Manifest], error), tellsTimes func(*node.Node, string) map[int]time.Time) {
	inspect, times = inspects, tellsTimes
}

// Inspect checks a job's chain of manifests and their signatures in a peer's folder, whether that
// peer runs or not. It changes nothing. If no round is there, the error is federation.ErrUnknownJob.
func Inspect[Manifest any](dir, job string) (*Job[Manifest], error) {
	return inspect.(func(dir, job string) (*Job[Manifest], error))(dir, job)
}

// Times gives, by round, when the node got each one that it stores, by its own clock. It is
// nil if the node stores none.
func Times(n *node.Node, job string) map[int]time.Time { return times(n, job) }
