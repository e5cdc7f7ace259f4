package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/names"
)

func newCallCommand() *cobra.Command {
	var req api.CallRequest
	cmd := &cobra.Command{
		Use:   "call {PEER | --all | --role NAME} COMMAND [ARG...]",
		Short: "Run a command on other peers and print the replies",
		Long: `Run a command on other peers and print the replies. The exit status is 1 if any
of them fails.

PEER is a peer's name, its ID, the last characters of that, or its address.`,
		Example: `  p2pnode call 12D3Koo... ping
  p2pnode call --all ping
  p2pnode call --role site say hello`,
	}
	newVerb(cmd, func(ctx context.Context, v *verb, args []string) error {
		group := req.All || req.Role != ""
		want := needs("PEER", "COMMAND", "ARG...")
		if group {
			want = needs("COMMAND", "ARG...")
		}
		if err := want(cmd, args); err != nil {
			return err
		}
		if !group {
			req.Peer, args = args[0], args[1:]
		}
		req.Command, req.Args = args[0], args[1:]
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		replies, err := c.Call(ctx, req)
		if err != nil {
			return err
		}
		if group {
			return printReplies(v, replies, c.Names(ctx))
		}
		return c.Names(ctx).InError(printReply(v, replies[0]))
	})
	cmd.Flags().BoolVar(&req.All, "all", false, "call every other member")
	cmd.Flags().StringVar(&req.Role, "role", "", "call every other member whose role is `NAME`")
	cmd.Flags().DurationVar((*time.Duration)(&req.Timeout), "timeout", api.CallTimeout, "give up on a peer after `D`")
	return cmd
}

func printReply(v *verb, r api.Reply) (err error) {
	if v.json {
		err = printJSON(v.out, r)
	} else if text := replyText(r); text != "" {
		_, err = fmt.Fprintln(v.out, printableLines(text))
	}
	if r.Error != nil {
		return fmt.Errorf("%s", printable(r.Error.Message))
	}
	return err
}

func printReplies(v *verb, replies []api.Reply, shown names.Shown) (err error) {
	failed, out := 0, newColumns(v.out)
	out.names = shown
	for _, r := range replies {
		text := replyText(r)
		if r.Error != nil {
			failed++
			text = "error: " + r.Error.Message
		}
		if !v.json {
			out.row(r.Peer, orDash(text))
		}
	}
	if v.json {
		err = printJSON(v.out, replies)
	} else {
		err = out.flush()
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s failed", failed, counted(len(replies), "call"))
	}
	return err
}

func replyText(r api.Reply) string {
	if r.Text != nil {
		return *r.Text
	}
	return string(r.Binary)
}
