package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

func newWatchCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "watch",
		Short: "Print events as they happen, one a line",
		Example: `  p2pnode watch
  p2pnode watch --json | grep member_failed`,
		Args: needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		shown, asked := c.Names(ctx), time.Now()
		ready := func() { note("watching %s; Ctrl-C stops", shown.Of(c.Identity().ID)) }
		err = c.Watch(ctx, ready, func(e node.Event) error {
			if v.json {
				return printJSONLine(v.out, e)
			}
			if e.Kind == node.MemberJoined || time.Since(asked) > time.Second {
				shown, asked = c.Names(ctx), time.Now()
			}
			_, err := fmt.Fprintln(v.out, time.Now().Format(time.TimeOnly), printable(eventText(e, shown)))
			return err
		})
		if ctx.Err() != nil {
			return nil // the usual way to end
		}
		if err == nil {
			note("the peer has stopped")
		}
		return err
	})
}

func eventText(e node.Event, shown names.Shown) string {
	words := []string{fmt.Sprint(e.Kind)}
	if e.Name != "" {
		words = append(words, e.Name)
	}
	if e.Kind == node.RoundStarted || e.Kind == node.RoundCommitted {
		words = append(words, fmt.Sprintf("round %d", e.Round))
	}
	if e.Peer != "" {
		words = append(words, shown.Of(e.Peer))
	}
	if e.Reason != "" {
		words = append(words, "("+withFlags(e.Reason)+")")
	}
	if len(e.Payload) > 0 {
		words = append(words, fmt.Sprintf("%.200q", e.Payload))
	}
	return strings.Join(words, " ")
}
