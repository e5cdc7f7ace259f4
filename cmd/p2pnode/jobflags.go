package main

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// jobFlags say when a job's rounds start and end, and what they compute.
type jobFlags struct {
	cfg          federation.Config
	initFile     string
	strategy     string
	maxStaleness int
	set          *pflag.FlagSet
}

func (f *jobFlags) add(fs *pflag.FlagSet) {
	c := &f.cfg
	f.set = fs
	fs.StringVar(&c.Name, "job", "", "the job's `NAME`; a name that has run before is resumed")
	fs.IntVar(&c.Peers, "peers", 2, "a new job waits for `N` trainers")
	fs.DurationVar(&c.Wait, "wait", time.Hour, "wait at most `D` for slow trainers once a quorum has offered")
	fs.IntVar(&c.MinPeers, "min-peers", 0, "the quorum `M`; a new job also starts with M after --wait (default: a majority of the roster)")
	fs.IntVar(&c.Rounds, "rounds", 20, "the job's last round `R`, counted from its start")
	fs.StringVar(&f.initFile, "init", "", "start from the weights in the safetensors `FILE`")
	fs.DurationVar(&c.Timeout, "timeout", 0, "give up a wait after `D`, and say what was missing (default: never)")
	fs.StringVar(&f.strategy, "strategy", "fedavg", "the `RULE` that makes a model of the updates: "+strings.Join(strategy.Names(), ", ")+"; it may have parameters, as in fedadam:lr=0.03")
	fs.IntVar(&c.Buffer, "buffer", 0, "wait for no slow trainer, and make a new model of every `K` updates (default: synchronous rounds)")
	fs.IntVar(&f.maxStaleness, "max-staleness", 0, "with --buffer, drop an update that is more than `V` rounds old (default: no limit)")
	fs.IntVar(&c.Select, "select", 0, "have only `K` trainers, drawn anew, train in each round (default: all)")
	fs.StringVar(&c.Compress, "compress", "none", "send each round's change in the `FORMAT` none, bf16 or int8")
	fs.StringSliceVar(&c.Buffers, "buffers", nil, "plainly average the tensors that match `GLOB`, whatever the mode; repeatable (default: BatchNorm's statistics)")
}

// config leaves Name empty if --job was not given.
func (f *jobFlags) config() (federation.Config, error) {
	c := f.cfg
	c.Init = f.initFile != ""
	switch {
	case c.Peers < 1:
		return c, usagef("--peers is %d; a job needs at least 1 trainer", c.Peers)
	case c.MinPeers < 0:
		return c, usagef("--min-peers is %d; give 1 or more, or leave it out for a majority", c.MinPeers)
	case c.Rounds < 0:
		return c, usagef("--rounds is %d; give the number of the job's last round", c.Rounds)
	case c.Wait <= 0:
		return c, usagef("--wait is %v; give a time above zero, such as 10s", c.Wait)
	case c.Timeout < 0:
		return c, usagef("--timeout is %v; give a time such as 10m, or leave it out", c.Timeout)
	}
	return f.withMode(c)
}

func (f *jobFlags) withMode(c federation.Config) (_ federation.Config, err error) {
	if f.set.Changed("max-staleness") {
		c.MaxStaleness = new(f.maxStaleness)
	}
	switch {
	case c.Buffer < 0:
		return c, usagef("--buffer is %d; give the number of updates that make a model", c.Buffer)
	case c.Select < 0:
		return c, usagef("--select is %d; give the number of trainers that train in a round", c.Select)
	case c.Buffer > 0 && c.Select > 0:
		return c, usagef("--buffer and --select do not go together; with --buffer, whoever is ready trains")
	case c.MaxStaleness != nil && c.Buffer == 0:
		return c, usagef("--max-staleness needs --buffer K; in synchronous rounds no update is stale")
	case f.maxStaleness < 0:
		return c, usagef("--max-staleness is %d; give 0 or more, or leave it out", f.maxStaleness)
	case !slices.Contains([]string{"none", "bf16", "int8"}, c.Compress):
		return c, usagef("--compress is %.40q; give none, bf16 or int8", c.Compress)
	}
	for _, glob := range c.Buffers {
		if _, err := path.Match(glob, ""); err != nil {
			return c, usagef("--buffers is %q, which is no pattern; close each [ with a ]", glob)
		}
	}
	if c.Strategy, err = strategy.Parse(f.strategy); err != nil {
		return c, usagef("--strategy: %w", err)
	}
	return c, nil
}

// initial reads the --init file. Without that flag it returns nil.
func (f *jobFlags) initial() (*weights.Model, error) {
	if f.initFile == "" {
		return nil, nil
	}
	return weights.ReadFile(f.initFile)
}
