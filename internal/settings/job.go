package settings

import (
	"fmt"
	"strings"
	"time"

	"github.com/p2pnode/p2pnode/strategy"
)

// MaxPeers is the most trainers that a job can have.
const MaxPeers = 4096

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
}

// SumsOfTwo, as a key of a job's Settings, lets a secure job have two sites. They can then
// make only sums of every site. It is for analyses whose study says site-level: true.
const SumsOfTwo = "p2pnode/sums-of-two"
