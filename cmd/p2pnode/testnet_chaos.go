package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/testnet"
)

type chaosFlags struct {
	on  bool
	cfg testnet.ChaosConfig
}

func (f *chaosFlags) add(fs *pflag.FlagSet) {
	fs.BoolVar(&f.on, "chaos", false, "kill, freeze and restart the peers, and check every model that they commit")
	fs.DurationVar(&f.cfg.Duration, "duration", time.Minute, "with --chaos, go on for `D`")
	fs.DurationVar(&f.cfg.Gap, "fault-every", 5*time.Second, "with --chaos, the mean time `D` between faults")
	fs.DurationVar(&f.cfg.MaxPause, "max-pause", 0, "with --chaos, also freeze all peers at once, and then one, for `D` (default: no fault lasts over 2.5 times --fault-every)")
	fs.Float64Var(&f.cfg.Megabytes, "model-mb", 4, "with --chaos, the model's size in `MB`")
}

// refuseStrays refuses a flag that the chosen kind of run would not heed.
func (f *chaosFlags) refuseStrays(fs *pflag.FlagSet) (err error) {
	chaosOnly := []string{"duration", "fault-every", "max-pause", "model-mb"}
	both := []string{"chaos", "peers", "topology", "seed", "job", "wait", "secure", "json"}
	fs.Visit(func(flag *pflag.Flag) {
		switch {
		case slices.Contains(both, flag.Name), f.on == slices.Contains(chaosOnly, flag.Name):
		case f.on:
			err = usagef("--%s does not apply to --chaos", flag.Name)
		default:
			err = usagef("--%s needs --chaos", flag.Name)
		}
	})
	return err
}

func (f *chaosFlags) run(ctx context.Context, s *testnetScreen) error {
	cfg := f.cfg
	cfg.Network = s.cfg.Network
	cfg.Verb = func(values int, dir string) []string {
		return []string{"testnet", "chaos-peer", "--values=" + strconv.Itoa(values), "--copies=" + dir}
	}
	if err := cfg.Check(); err != nil {
		return usagef("%w", err)
	}
	s.say("Chaos with seed %d: %s, topology %s, a model of %v MB, a fault every %v for %v.",
		cfg.Seed, counted(cfg.Peers, "peer"), cfg.Topology, cfg.Megabytes, cfg.Gap, cfg.Duration)
	if cfg.MaxPause > 0 {
		s.say("All peers at once and a single one are frozen for %v, by turns.", cfg.MaxPause)
	}
	r, err := testnet.Chaos(ctx, cfg, func(step testnet.Step, round int) {
		s.say("%7.1f s  round %-5d  %s peer %d", step.At.Seconds(), round, step.Action, step.Peer+1)
	})
	if err != nil {
		return err
	}
	s.say("\n%s committed through %s, each exact and the same for every trainer. The longest pause was %.1f s.",
		counted(r.Rounds, "round"), counted(r.Faults, "fault"), r.LongestPause)
	for i, rounds := range r.Contributed {
		s.say("  peer %-3d in %d (%s)", i+1, rounds, percent(float64(rounds)/float64(r.Rounds)))
	}
	s.say("Every peer held model %s, %.1f s after the faults stopped.", shortHash(r.Hashes[0]), r.SettleSeconds)
	if s.json {
		return printJSON(s.out, r)
	}
	return nil
}

// newChaosPeerCommand is how a chaos run starts its processes. It is hidden, and
// can change at any release.
func newChaosPeerCommand() *cobra.Command {
	var (
		peer   peerFlags
		job    jobFlags
		values int
		copies string
	)
	cmd := &cobra.Command{
		Use:    "chaos-peer",
		Hidden: true,
		Args:   needs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := job.config()
			if err != nil {
				return err
			}
			return peer.run(cmd.Context(), func(ctx context.Context, n *node.Node) error {
				return testnet.ChaosPeer(ctx, n, cfg, max(values, 1), copies, cmd.OutOrStdout())
			})
		},
	}
	peer.add(cmd.Flags())
	job.add(cmd.Flags())
	cmd.Flags().IntVar(&values, "values", 1, "the model's size")
	cmd.Flags().StringVar(&copies, "copies", "", "the folder for copies of the models")
	require(cmd, "copies")
	return cmd
}
