package main

import (
	"context"

	"github.com/spf13/cobra"
)

func newDisconnectCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "disconnect PEER",
		Short: "Drop a neighbor, until the next connect",
		Long: `Drop a neighbor. Neither side dials the other again until the next connect.

PEER is a peer's name, its ID, the last characters of that, or its address.`,
		Example: "  p2pnode disconnect 12D3Koo...",
		Args:    needs("PEER"),
	}, func(ctx context.Context, v *verb, args []string) error {
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		id, err := c.Disconnect(ctx, args[0])
		if err != nil {
			return err
		}
		return printLink(v, "disconnected from", id)
	})
}
