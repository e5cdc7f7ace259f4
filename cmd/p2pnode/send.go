package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

func newSendCommand() *cobra.Command {
	var ttl int
	cmd := &cobra.Command{
		Use:   "send [--ttl N] COMMAND [ARG...]",
		Short: "Gossip a command to the other peers",
		Example: `  p2pnode send say hello
  p2pnode send --ttl 0 say "only my neighbors"
  p2pnode send say -- --an-argument-with-dashes`,
		Args: needs("COMMAND", "ARG..."),
	}
	newVerb(cmd, func(ctx context.Context, v *verb, args []string) error {
		req := api.SendRequest{Message: api.Message{Command: args[0], Args: args[1:]}}
		if cmd.Flags().Changed("ttl") {
			req.TTL = &ttl
		}
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		result, err := c.Send(ctx, req)
		if err != nil {
			return err
		}
		if result.Serving == 0 {
			note("sent, but no other member is known to serve %q", args[0])
		}
		if v.json {
			return printJSON(v.out, result)
		}
		return nil
	})
	cmd.Flags().IntVar(&ttl, "ttl", 0, "regossip `N` times: 0 reaches the neighbors (default: the whole network)")
	return cmd
}
