package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/testnet"
)

func addTrialFlags(fs *pflag.FlagSet, t *testnet.Trial) {
	fs.IntVar(&t.Slow, "slow", 0, "make `N` of the peers slow")
	fs.Float64Var(&t.Slowdown, "slowdown", 10, "a slow peer trains `TIMES` as long")
	fs.DurationVar(&t.Pace, "pace", 0, "stretch each round's training to `D`, as if every peer had a machine to itself")
	fs.IntVar(&t.Poisoned, "poisoned", 0, fmt.Sprintf("have `N` of the peers send %d times their change, reversed", testnet.PoisonScale))
	fs.Float64Var(&t.Target, "target", 0, "say how long it took to reach `ACCURACY`, from 0 to 1, on the test rows")
}

func trialVerb(part testnet.Part) []string {
	text, _ := json.Marshal(part) // its numbers have been checked to be finite
	return []string{"testnet", "trial-peer", string(text)}
}

// newTrialPeerCommand is how the testnet starts a peer that has a part to play.
// It is hidden, and can change at any release.
func newTrialPeerCommand() *cobra.Command {
	var (
		peer  peerFlags
		job   jobFlags
		train trainFlags
	)
	cmd := &cobra.Command{
		Use:    "trial-peer PART",
		Hidden: true,
		Args:   needs("PART"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var part testnet.Part
			err := json.Unmarshal([]byte(args[0]), &part)
			if err != nil {
				return err
			}
			if train.hooks, err = part.Hooks(cmd.OutOrStdout()); err != nil {
				return err
			}
			work, done, err := train.prepare(cmd, &job, peer.node)
			if err != nil || done {
				return err
			}
			return peer.run(cmd.Context(), work)
		},
	}
	peer.add(cmd.Flags())
	job.add(cmd.Flags())
	train.add(cmd.Flags())
	return cmd
}
