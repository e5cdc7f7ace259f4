package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

func newRevokeCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "revoke SITE",
		Short: "Put an invited site out for good, or take its invitation back",
		Long: `Put an invited site out for good, by its name or ID, or take back its unused
invitation. Every member drops the site: at once, or when it next links to one
that has heard. The site keeps the models that it already has.

With a second hub go the sites that it has invited, until they are invited again.`,
		Example: "  p2pnode revoke zurich",
		Args:    needs("SITE"),
	}, func(ctx context.Context, v *verb, args []string) error {
		revoke := func(c *api.Client, ctx context.Context) (api.Revoked, error) { return c.Revoke(ctx, args[0]) }
		return query(ctx, v, revoke, func(out columns, r api.Revoked) {
			for _, name := range r.Names {
				out.row(name + " is out")
			}
		})
	})
}
