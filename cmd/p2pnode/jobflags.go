package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/weights"
)

// jobFlags say when a job's rounds start and end.
type jobFlags struct {
	cfg      federation.Config
	initFile string
}

func (f *jobFlags) add(fs *pflag.FlagSet) {
	c := &f.cfg
	fs.StringVar(&c.Name, "job", "", "the job's `NAME`; a name that has run before is resumed")
	fs.IntVar(&c.Peers, "peers", 2, "a new job waits for `N` trainers")
	fs.DurationVar(&c.Wait, "wait", time.Hour, "wait at most `D` for slow trainers once a quorum has offered")
	fs.IntVar(&c.MinPeers, "min-peers", 0, "the quorum `M`; a new job also starts with M after --wait (default: a majority of the roster)")
	fs.IntVar(&c.Rounds, "rounds", 20, "the job's last round `R`, counted from its start")
	fs.StringVar(&f.initFile, "init", "", "start from the weights in the safetensors `FILE`")
	fs.DurationVar(&c.Timeout, "timeout", 0, "give up a wait after `D`, and say what was missing (default: never)")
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
	return c, nil
}

// initial reads the --init file. Without that flag it returns nil.
func (f *jobFlags) initial() (*weights.Model, error) {
	if f.initFile == "" {
		return nil, nil
	}
	return weights.ReadFile(f.initFile)
}
