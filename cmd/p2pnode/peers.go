package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

func newPeersCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:     "peers",
		Short:   "List the members of the network, and how each is reached",
		Example: "  p2pnode peers\n  p2pnode peers --json",
		Args:    needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		return query(ctx, v, (*api.Client).Members, printMembers)
	})
}

func printMembers(out columns, members []api.Member) {
	row := func(name string, cells ...any) {
		if len(out.names) > 0 {
			cells = slices.Insert(cells, 1, any(name))
		}
		out.row(cells...)
	}
	row("NAME", "PEER", "IS", "ROLE", "NEIGHBORS", "REACHED", "ADDRESS")
	for _, m := range members {
		is, how, addr := "member", "through neighbors", ""
		if m.Self {
			is, how = "self", ""
		} else if m.Link != nil {
			if is, how = "neighbor", m.Link.Transport; m.Link.Punched {
				how += ", punched"
			}
		}
		if len(m.Addrs) > 0 {
			addr = m.Addrs[0]
		}
		row(orDash(m.Name), m.ID.String(), is, orDash(m.Role), len(m.Neighbors), orDash(how), orDash(addr))
	}
}
