package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/edge"
)

func newDeviceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "device",
		Short: "Issue and revoke the credentials of a gateway's devices",
		Long: `Issue and revoke the credentials of a gateway's devices. This works on the
gateway's folder, whether or not it runs, once it has been started there.`,
		Example: `  p2pnode device issue phone-17
  p2pnode device revoke phone-17`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say what to do: device issue, or device revoke") },
	}
	cmd.AddCommand(newVerb(&cobra.Command{
		Use:   "issue ID...",
		Short: "Print a credential for each device",
		Long: `Print a credential for each device, one a line. An ID is 1 to 64 letters, digits
and characters of -_.:@, and gives the same credential until it is revoked.
A credential allows only the device routes of this gateway. Hand it over privately.`,
		Example: `  p2pnode device issue phone-17
  p2pnode device issue --dir gateway --json meter-1 meter-2`,
		Args: needs("ID", "ID..."),
	}, issueCredentials), newVerb(&cobra.Command{
		Use:   "revoke ID...",
		Short: "Void the credentials of devices",
		Long: `Void the credentials of devices. A running gateway refuses their next request.
Issuing for the same ID afterwards gives a new credential.`,
		Example: `  p2pnode device revoke phone-17`,
		Args:    needs("ID", "ID..."),
	}, revokeCredentials))
	return cmd
}

func openKeyring(ctx context.Context, v *verb) (*edge.Keyring, error) {
	if v.dir != "" {
		return edge.OpenKeyring(v.dir)
	}
	c, err := v.dial(ctx)
	if err != nil {
		return nil, err
	}
	return edge.OpenKeyring(c.Identity().Dir)
}

func issueCredentials(ctx context.Context, v *verb, ids []string) error {
	keyring, err := openKeyring(ctx, v)
	if err != nil {
		return err
	}
	credentials := map[string]string{}
	for _, id := range ids {
		if credentials[id], err = keyring.Issue(id); err != nil {
			return err
		}
	}
	if v.json {
		return printJSON(v.out, credentials)
	}
	for _, id := range ids {
		if _, err := fmt.Fprintln(v.out, credentials[id]); err != nil {
			return err
		}
	}
	return nil
}

func revokeCredentials(ctx context.Context, v *verb, ids []string) error {
	keyring, err := openKeyring(ctx, v)
	if err != nil {
		return err
	}
	if err := keyring.Revoke(ids...); err != nil {
		return err
	}
	if v.json {
		return printJSON(v.out, map[string][]string{"revoked": ids})
	}
	// A gateway keeps no list of what it has issued, so it cannot catch a typing error.
	for _, id := range ids {
		note("any credential issued for %s is now void", id)
	}
	return nil
}
