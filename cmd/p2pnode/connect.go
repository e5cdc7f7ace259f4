package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func newConnectCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:     "connect ADDR",
		Short:   "Make the peer at ADDR a neighbor",
		Example: "  p2pnode connect /ip4/127.0.0.1/tcp/4001/p2p/12D3Koo...",
		Args:    needs("ADDR"),
	}, func(ctx context.Context, v *verb, args []string) error {
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		id, err := c.Connect(ctx, args[0])
		if err != nil {
			return err
		}
		return printLink(v, "connected to", id)
	})
}

func printLink(v *verb, did, id string) error {
	if v.json {
		return printJSON(v.out, map[string]string{"peer": id})
	}
	_, err := fmt.Fprintln(v.out, did, id)
	return err
}
