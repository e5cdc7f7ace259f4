package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

func newDashboardCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "dashboard",
		Short: "Print the URL of the peer's dashboard",
		Long: `Print the URL of the peer's dashboard, to open in a browser on this machine.

The URL holds a token that is new at each start of the peer. With it, one can
watch the network and download its models, but change nothing.`,
		Example: `  p2pnode dashboard
  p2pnode dashboard --dir site-a`,
		Args: needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		url, err := api.DashboardURL(c.Identity().Dir)
		if err != nil {
			return err
		}
		if v.json {
			return printJSON(v.out, map[string]string{"url": url})
		}
		_, err = fmt.Fprintln(v.out, url)
		return err
	})
}
