package settings

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/strategy"
)

// MaxPeers is the most trainers that a job can have.
const MaxPeers = 4096

const maxEpsilon, maxCohort = 100, 128

var needsEpsilon = map[string]string{"epsilon": "without that the job is not private, so give it too"}

var atMostMaxPeers = atMost(MaxPeers, fmt.Sprintf("a job has at most %d trainers", MaxPeers))

// Job lists the settings of a job, in the order of the command line's help. Each
// is held by the field of federation.Config that has its name: min-peers by
// MinPeers.
var Job = Table{
	{
		Name: "peers", Kind: Int, Default: "2",
		Help:   "a new job waits for `N` trainers",
		Checks: []Check{atLeast(1, "a job needs at least 1 trainer"), atMostMaxPeers},
	},
	{
		Name: "wait", Kind: Duration, Default: "1h",
		Help:   "wait at most `D` for slow trainers once a quorum has offered",
		Checks: []Check{atLeast(time.Nanosecond, "give a time above zero, such as 10s")},
	},
	{
		Name: "min-peers", Kind: Int,
		Help:   "the quorum `M`; a new job also starts with M after `wait` (default: a majority of the roster)",
		Checks: []Check{atLeast(1, "give 1 or more, or leave it out for a majority"), atMostMaxPeers},
	},
	{
		Name: "rounds", Kind: Int,
		Help:   "the job's last round `R`, counted from its start",
		Checks: []Check{atLeast(1, "give the number of the job's last round")},
	},
	{
		Name: "timeout", Kind: Duration,
		Help:   "give up a wait after `D`, and say what was missing (default: never)",
		Checks: []Check{atLeast(time.Nanosecond, "give a time such as 10m, or leave it out")},
	},
	{
		Name: "strategy", Kind: Strategy, Default: "fedavg", Agreed: true,
		Help:  "the `RULE` that makes a model of the updates: " + strings.Join(strategy.Names(), ", ") + "; it may have parameters, as in fedadam:lr=0.03",
		Words: strategy.Names(),
	},
	{
		Name: "buffer", Kind: Int, Agreed: true,
		Help:     "wait for no slow trainer, and make a new model of every `K` updates (default: synchronous rounds)",
		Checks:   []Check{atLeast(1, "give the number of updates that make a model")},
		Excludes: map[string]string{"select": "with `buffer`, whoever is ready trains, so set only one of them"},
	},
	{
		Name: "max-staleness", Kind: Int, Agreed: true,
		Help:   "with `buffer`, drop an update that is more than `V` rounds old (default: no limit)",
		Checks: []Check{atLeast(0, "give 0 or more, or leave it out")},
		Needs:  map[string]string{"buffer": "in synchronous rounds no update is stale, so set buffer too or leave it out"},
	},
	{
		Name: "select", Kind: Int, Agreed: true,
		Help:   "have only `K` trainers, drawn anew, train in each round (default: all)",
		Checks: []Check{atLeast(1, "give the number of trainers that train in a round"), atMostMaxPeers},
	},
	{
		Name: "compress", Kind: Text, Default: "none", Agreed: true,
		Help:  "send each round's change in the `FORMAT` none, bf16 or int8",
		Words: []string{"none", "bf16", "int8"},
	},
	{
		Name: "buffers", Kind: List, Agreed: true,
		Help: "plainly average the tensors that match `GLOB`, whatever the mode; repeatable (default: BatchNorm's statistics)",
	},
	{
		Name: "secure", Kind: Bool, Default: "false", Agreed: true,
		Help: "mask every update, so that trainers learn only each round's result and other peers not even that; it takes 3 trainers",
		Excludes: map[string]string{
			"buffer":   "sums over changing sets of a few trainers give their updates away, so leave `buffer` out",
			"select":   "sums over changing sets of a few trainers give their updates away, so leave `select` out",
			"compress": "masked numbers do not compress, and no peer between may unpack them, so leave `compress` out",
		},
	},
	{
		Name: "epsilon", Kind: Float, Agreed: true, Nonzero: true,
		Help:   "make the whole job differentially private for each row, with the budget `E`; it implies `secure`",
		Checks: []Check{holds(func(v float64) bool { return v > 0 && v <= maxEpsilon }, fmt.Sprintf("give a number above 0 and up to %d, such as 1; lower is more private", maxEpsilon))},
	},
	{
		Name: "delta", Kind: Float, Default: "1e-5", Agreed: true, Nonzero: true, Needs: needsEpsilon,
		Help:   "with `epsilon`, the guarantee's `DELTA`; keep it below one in the number of rows",
		Checks: []Check{between(privacy.MinDelta, privacy.MaxDelta)},
	},
	{
		Name: "colluders", Kind: Int, Default: "1", Agreed: true, Nonzero: true, Needs: needsEpsilon,
		Help:   "with `epsilon`, how many sites `C` may pool what they know of the noise",
		Checks: []Check{atLeast(1, "each site knows its own share of the noise, so give 1 or more"), atMostMaxPeers},
	},
	{
		Name: "sampling-rate", Kind: Float, Agreed: true, Nonzero: true, Needs: needsEpsilon,
		Help:   "with `epsilon`, the `SHARE` of the rows in a step (default: the learner's choice)",
		Checks: []Check{between(privacy.MinRate, 1)},
	},
	{
		Name: "steps", Kind: Int, Agreed: true, Nonzero: true, Needs: needsEpsilon,
		Help:   "with `epsilon`, spread it over `N` steps (default: the learner's choice)",
		Checks: []Check{between(1, privacy.MaxSteps)},
	},
	{
		Name: "cohort", Kind: Text, Needs: needsEpsilon,
		Help:   "with `epsilon`, a `NAME` for the people in this table; jobs that name different cohorts are not added up",
		Checks: []Check{holds(func(v string) bool { return len(v) <= maxCohort && utf8.ValidString(v) }, fmt.Sprintf("give up to %d bytes of text", maxCohort))},
	},
}

// SumsOfTwo, as a key of a job's Settings, lets a secure job have two sites. They can then
// make only sums of every site. It is for analyses whose study says site-level: true.
const SumsOfTwo = "p2pnode/sums-of-two"
