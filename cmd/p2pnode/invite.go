package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/names"
)

// minuteFormat is for a time that people plan by.
const minuteFormat = "2006-01-02 15:04 MST"

func newInviteCommand() *cobra.Command {
	var (
		output    string
		expires   time.Duration
		mayInvite bool
	)
	cmd := newVerb(&cobra.Command{
		Use:   "invite NAME",
		Short: "Make an invitation that admits one site, once",
		Long: `Make an invitation that admits one site, once, under that name. Run this on a peer
that the site can reach: the invitation holds its addresses.

Whoever has the invitation can use it, so send it over a private channel. It
replaces any unused one of that name.`,
		Example: `  p2pnode invite zurich -o zurich.invite
  p2pnode --invite zurich.invite
  p2pnode invite hub2 --may-invite -o hub2.invite`,
		Args: needs("NAME"),
	}, func(ctx context.Context, v *verb, args []string) (err error) {
		if err := names.Check(args[0]); err != nil {
			return usagef("%w", err)
		} else if expires <= 0 {
			return usagef("--expires is %v; give a time to come, such as 48h", expires)
		}
		var out outFile
		if output != "" {
			if out, err = checkOutput(output); err != nil {
				return err
			}
		}
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		inv, err := c.Invite(ctx, api.InviteRequest{Name: args[0], Expires: api.Duration(expires), MayInvite: mayInvite})
		if err != nil {
			return err
		}
		fill := func(w io.Writer) error { _, err := fmt.Fprintln(w, inv.Line); return err }
		switch {
		case out.stream:
			err = out.write(fill)
		case output != "":
			err = disk.Write(out.path, 0o600, fill)
		case !v.json:
			err = fill(v.out)
		}
		if err != nil {
			return err
		} else if v.json {
			return printJSON(v.out, inv)
		}
		describeInvitation(inv)
		return nil
	})
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the invitation to `FILE`, for its owner alone to read (default: standard output)")
	cmd.Flags().DurationVar(&expires, "expires", 7*24*time.Hour, "the time `D` within which it must be used")
	cmd.Flags().BoolVar(&mayInvite, "may-invite", false, "invite a second hub, which can invite and revoke sites too")
	return cmd
}

func describeInvitation(inv api.Invitation) {
	note("this admits %s once, until %s. Send it over a private channel; the site starts with --invite FILE", inv.Name, inv.Expires.Local().Format(minuteFormat))
	note("it leads to %s", strings.Join(inv.Addrs, ", "))
	every := func(is func(multiaddr.Multiaddr) bool) bool {
		return !slices.ContainsFunc(inv.Addrs, func(text string) bool {
			addr, err := multiaddr.NewMultiaddr(text)
			return err != nil || !is(addr)
		})
	}
	if every(manet.IsIPLoopback) {
		note("that works on this machine only. For others, start the peer with --listen, and invite again")
	} else if every(manet.IsPrivateAddr) {
		note("that works within this network only. For others, start the peer with --announce and its public address, and invite again")
	}
}
