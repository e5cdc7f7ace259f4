// Package federation trains one model across the peers of a network. Each
// round's model is the sample-weighted mean of the updates that its manifest
// lists, and every trainer is handed the same bytes.
//
// The package averages and agrees. Training is left to the caller, and links
// and membership to the node package.
package federation

import (
	"context"
	"encoding/json"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// Errors that a caller can act on. Test for them with [errors.Is].
var (
	// ErrMismatch means that this peer's tensors or settings are not the job's.
	ErrMismatch = engine.ErrMismatch
	// ErrNoSamples means that every trainer offered 0 samples. The model is
	// unchanged, and the round can be tried again.
	ErrNoSamples = engine.ErrNoSamples
	// ErrBadUpdate means that an update, its sample count or its metrics were
	// refused. No other peer saw them.
	ErrBadUpdate = engine.ErrBadUpdate
	// ErrInvalid means that a Config or a starting model cannot be used.
	ErrInvalid = engine.ErrInvalid
	// ErrFinished means that the job's last round has been committed.
	ErrFinished = engine.ErrFinished
	// ErrTimeout means that Config.Timeout passed. The error says what was missing.
	ErrTimeout = engine.ErrTimeout
	// ErrUnknownJob means that no member holds a model of the job.
	ErrUnknownJob = engine.ErrUnknownJob
	// ErrBusy means that another caller on this peer is using the job.
	ErrBusy = engine.ErrBusy
	// ErrMissed means that a sum cannot be made any more, as the other sites have gone
	// on without it. The job is not harmed.
	ErrMissed = sums.ErrMissed
	// ErrClosed means that the job was left, or its node closed.
	ErrClosed = engine.ErrClosed
	// ErrPrivate means that a peer which has not trained in a secure job asked for its model.
	ErrPrivate = engine.ErrPrivate
	// ErrNotKept means that no member stores the model of the round that was asked for.
	ErrNotKept = engine.ErrNotKept
)

// Config describes a trainer's part in a job. Only Name is required, or a Study with one.
type Config struct {
	// Name is the job's name, at most 128 bytes. Joining a name again resumes it.
	Name string
	// Peers is how many trainers a new job waits for. The default is 2. Later
	// rounds wait for the trainers that are alive.
	Peers int
	// MinPeers is the quorum. The default, a majority of the roster, rules out
	// forks. If it is set, a new job also starts with this many after Wait.
	MinPeers int
	// Wait is the longest that a round waits for slow trainers once a quorum has
	// offered. The default is an hour.
	Wait time.Duration
	// Timeout limits each call that waits. The default is no limit.
	Timeout time.Duration
	// Rounds is the job's last round, counted from the job's start. The default
	// is no last round.
	Rounds int
	// Init says that the starting weights were given on purpose, so that they
	// beat the random ones of other trainers.
	Init bool
	// Settings holds whatever else shapes the result. A trainer whose settings
	// differ from the job's is refused, and told which.
	Settings map[string]string
	// Frozen names tensors that are shared once, with the starting model, and
	// never averaged or sent again. Updates may leave them out.
	Frozen []string
	// BeforeScale, if set, is a barrier: a round that changes the set of
	// trainers starts only when it has returned on every trainer that set it, or
	// after Wait. It runs within Average, which returns its error. With Buffer or
	// Select, that is only on the trainers whose updates the round takes.
	BeforeScale func(context.Context, Change) error
	// AfterScale, if set, runs within Average once the set of trainers has
	// changed, and Rank and Size with it.
	AfterScale func(Change)

	// The fields below shape the result, so all trainers must agree on them.

	// Sites, if set, lists the only peers that may train and vote, each under the name
	// by which it is shown. Other members may still carry. Peers then defaults to all.
	Sites map[string]peer.ID
	// Study is the content of a study file. It gives Name, Peers and Sites where those
	// are not set. Files that differ in more than comments and layout are a mismatch.
	Study []byte
	// Strategy turns a round's updates into its model. The default is FedAvg.
	Strategy strategy.Strategy
	// Compress is "bf16" or "int8" to send each round's change, and not its
	// weights, with loss and error feedback. The default is "none".
	Compress string
	// Buffers names the tensors that always take the exact weighted mean, whatever
	// the strategy, compression or staleness. Each is a name, or a pattern with *,
	// ? and [ ]. If nil, they are the BatchNorm statistics of PyTorch and Keras.
	Buffers []string
	// Buffer makes rounds asynchronous: one starts when this many updates are in,
	// or every live trainer has offered. Each update counts as its change from the
	// model that it was trained from, divided by the square root of 1 + the number
	// of rounds since.
	Buffer int
	// MaxStaleness, with Buffer, drops updates that are more than so many rounds
	// old. The default is no limit.
	MaxStaleness *int
	// Select has only this many trainers, drawn anew for each round, train.
	// See [Job.Turn].
	Select int
	// Secure masks each update's floats and metrics. Trainers learn only each round's
	// result, and other peers not even that, unless a majority of the trainers pool what
	// they see. A round then needs three updates, and Peers defaults to 3. It rules out
	// Buffer, Select, Compress, a strategy.Combiner and a MinPeers below a majority.
	// Set Sites too, or any member may join. docs/security.md says what still leaks.
	Secure bool
	// Epsilon makes the job differentially private for each row, and Secure. Rows may then
	// enter it only through [Job.NoisySum], at most Steps times, each time on a sample at
	// SamplingRate. Both must be given. docs/privacy.md says what the guarantee rests on.
	Epsilon      float64
	SamplingRate float64
	Steps        int
	// Delta goes with Epsilon. The default is 1e-5.
	Delta float64
	// Colluders is how many sites may pool what they know of the noise. The default is 1.
	Colluders int
	// Cohort names the people in this site's table, and is the site's own matter. Its ledger
	// adds up the jobs on each cohort, and the study's budget caps that.
	Cohort string
}

// Change describes a change in the set of trainers. Its lists are sorted.
type Change struct {
	Roster []peer.ID `json:"roster"` // the trainers after the change
	Joined []peer.ID `json:"joined"`
	Left   []peer.ID `json:"left"`
}

// Manifest is the record of one round, equal on every peer. Round 0 is the
// job's start.
type Manifest struct {
	Job string `json:"job"`
	// JobID tells apart jobs that have had the same name.
	JobID string `json:"job_id"`
	Round int    `json:"round"`
	// Hash is the [weights.Model.Hash] of the model less its frozen tensors. It
	// is empty in round 0 of a job that has no starting model.
	Hash string `json:"hash"`
	// Parent is the Hash of the round before.
	Parent       string                `json:"parent"`
	Samples      int64                 `json:"samples"`
	Contributors []weights.Contributor `json:"contributors"`
	// Roster lists the trainers of the next round, in order of rank.
	Roster []peer.ID `json:"roster"`
	// Metrics holds each metric's sample-weighted mean over the contributors
	// that reported it.
	Metrics map[string]float64 `json:"metrics,omitempty"`
	// Bases says which rounds the contributors trained from. It leaves out those
	// that brought one update to a synchronous round.
	Bases []Base `json:"bases,omitempty"`
	// Evaluation is what [Job.Evaluate] gave for the round's model. Only [History] sets it,
	// and a trainer that took no part in that call lacks it.
	Evaluation map[string]float64 `json:"evaluation,omitempty"`
}

// Base is the part of a contribution that was trained from one round's model.
type Base struct {
	ID      peer.ID `json:"id"`
	Round   int     `json:"round"`
	Samples int64   `json:"samples"`
	Updates int     `json:"updates"`
}

// Result is what a round gave one trainer.
type Result struct {
	Manifest
	// Model is the newest model. It belongs to the caller.
	Model *weights.Model `json:"-"`
	// Included reports whether this trainer's update was counted. It was not if
	// it had no samples or if the round went on without it.
	Included bool `json:"included"`
	// Stale reports that the update was dropped for being too many rounds old.
	Stale bool `json:"stale"`
	// Forked reports that the history which this trainer followed lost to another.
	Forked bool `json:"forked"`
	// Sent and Received count the bytes of weights that this peer moved.
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
	// Elapsed runs from the offer to the result, waiting included.
	Elapsed time.Duration `json:"elapsed_ns"`
}

// State is what a job is doing, as one peer sees it.
type State string

// The states of a job.
const (
	Waiting  State = "waiting"  // for enough trainers, or for the model
	Running  State = "running"  // trainers are training or averaging
	Scaling  State = "scaling"  // the next round changes the set of trainers
	Finished State = "finished" // the last round is committed
)

// Status is one peer's view of a job.
type Status struct {
	Job   string `json:"job"`
	State State  `json:"state"`
	// Round is the newest committed round that this peer knows of.
	Round int `json:"round"`
	// LastRound is where its trainers mean to stop, or 0 if they have not said.
	LastRound int `json:"last_round"`
	// Hash is the hash of the newest model that this peer holds.
	Hash string `json:"hash"`
	// Secure reports that the job is, so that only its trainers see its model and metrics.
	Secure bool `json:"secure,omitempty"`
	// Privacy is nil unless the job is private and this peer has trained in it.
	Privacy *Privacy `json:"privacy,omitempty"`
	// Trainer reports whether this peer trains in the job.
	Trainer bool      `json:"trainer"`
	Roster  []peer.ID `json:"roster"`
	// Trainers lists those that are alive, Offered those that have offered for the
	// next round, and Selected those that are to, if the job selects and this peer trains.
	Trainers []peer.ID `json:"trainers"`
	Offered  []peer.ID `json:"offered"`
	Selected []peer.ID `json:"selected"`
	// Holders lists the members that store a round of the job.
	Holders []peer.ID `json:"holders"`
	// Kept lists the rounds that this peer keeps, in the order in which it was told to.
	Kept []int `json:"kept"`
	// Evaluations changes whenever a member has recorded one.
	Evaluations int `json:"evaluations"`
	// Waiting says in a sentence what the next round waits for, if anything.
	Waiting string `json:"waiting"`
	// Moved and Total measure the transfer under way, in bytes of the model.
	Moved int64 `json:"moved"`
	Total int64 `json:"total"`
	// Contributed counts the rounds, among those whose manifests are kept, that
	// each trainer contributed to.
	Contributed Counts `json:"contributed"`
	// Absent counts the latest rounds that a trainer of the roster missed in a row.
	// It is empty where rounds are asynchronous or select their trainers.
	Absent Counts `json:"absent"`
	// Rounds counts the rounds that this peer has had a part in since it started,
	// and Retries their attempts after the first.
	Rounds  int64 `json:"rounds"`
	Retries int64 `json:"retries"`
	// Sites lists the only peers that may train, if the job has such a list.
	Sites map[string]peer.ID `json:"sites,omitempty"`
	// Excluded lists the last 16 peers that meant to train and cannot, until they do.
	Excluded []Exclusion `json:"excluded,omitempty"`
	// Epsilon and Delta are the budget of a job with differential privacy.
	Epsilon float64 `json:"epsilon,omitempty"`
	Delta   float64 `json:"delta,omitempty"`
	// Progress is set for work that has no rounds, such as an analysis.
	Progress *Progress `json:"progress,omitempty"`
}

// Exclusion says why a peer does not train.
type Exclusion struct {
	ID peer.ID `json:"id"`
	// Cause is "refused" if it does not fit the job, or "disk" if it cannot write to its own.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}

// Progress says that Done of Total steps are behind, and names the one under way.
type Progress struct {
	Step  string `json:"step"`
	Done  int    `json:"done"`
	Total int    `json:"total"`
}

// Counts holds a number of rounds for each trainer.
type Counts map[peer.ID]int

// MarshalJSON spells the keys as peer IDs, where a plain map would give their
// raw bytes.
func (c Counts) MarshalJSON() ([]byte, error) {
	spelled := make(map[string]int, len(c))
	for id, n := range c {
		spelled[id.String()] = n
	}
	return json.Marshal(spelled)
}

// Option adds something to one call of Average.
type Option func(*options)

type options struct {
	metrics map[string]float64
	until   int
}

// Until keeps an update from counting in any round after the given one. It is for
// a loop that ends before Config.Rounds: in an asynchronous job, a slow trainer
// would otherwise add a round once the others have stopped.
func Until(round int) Option {
	return func(o *options) { o.until = round }
}

// Metrics reports up to 32 finite numbers with an update. The round's manifest
// holds their means.
func Metrics(values map[string]float64) Option {
	return func(o *options) { o.metrics = values }
}
