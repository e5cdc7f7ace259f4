package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

func newPeersCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "peers",
		Short: "List the members of the network, and which are neighbors",
		Args:  needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		return query(ctx, v, (*api.Client).Members, printMembers)
	})
}

func printMembers(out columns, members []api.Member) {
	out.row("PEER", "IS", "ROLE", "NEIGHBORS", "ADDRESS")
	for _, m := range members {
		is, addr := "member", ""
		if m.Self {
			is = "self"
		} else if m.Neighbor {
			is = "neighbor"
		}
		if len(m.Addrs) > 0 {
			addr = m.Addrs[0]
		}
		out.row(m.ID, is, orDash(m.Role), len(m.Neighbors), orDash(addr))
	}
}
