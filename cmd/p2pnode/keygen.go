package main

import (
	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/node"
)

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen FILE",
		Short: "Write a new network key",
		Long: `Write a new network key. Whoever holds it can join the network, so hand it to
each site over a private channel. An existing file is never overwritten.`,
		Example: `  p2pnode keygen study.key
  p2pnode --listen /ip4/0.0.0.0/tcp/4001 --network-key study.key`,
		Args: needs("FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := node.WriteKey(args[0]); err != nil {
				return err
			}
			note("wrote %s; hand it to each site, and start every peer with --network-key %s", args[0], shellWord(args[0]))
			return nil
		},
	}
}
