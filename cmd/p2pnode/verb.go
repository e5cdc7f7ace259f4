package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/api"
)

// verb is what the verbs that talk to a running peer have in common.
type verb struct {
	dir  string
	json bool
	out  io.Writer
}

// newVerb gives cmd the flags --dir and --json, and run as its work.
func newVerb(cmd *cobra.Command, run func(context.Context, *verb, []string) error) *cobra.Command {
	v := &verb{}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&v.dir, "dir", "", "the folder `DIR` of the peer (default: the only one that runs)")
	cmd.Flags().BoolVar(&v.json, "json", false, "print the result as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		v.out = cmd.OutOrStdout()
		return run(cmd.Context(), v, args)
	}
	return cmd
}

// dial comes after a verb's own checks, so that wrong usage is reported as such
// whether or not a peer runs.
func (v *verb) dial(ctx context.Context) (*api.Client, error) {
	return findPeer(ctx, v.dir)
}

// folder is that of the peer, for a verb that reads it.
func (v *verb) folder() (string, error) {
	if v.dir != "" {
		return v.dir, nil
	}
	return slot(1)
}

// query makes one request, and prints its result as JSON or by asText.
func query[T any](ctx context.Context, v *verb, ask func(*api.Client, context.Context) (T, error), asText func(columns, T)) error {
	c, err := v.dial(ctx)
	if err != nil {
		return err
	}
	result, err := ask(c, ctx)
	if err != nil {
		return err
	}
	if v.json {
		return printJSON(v.out, result)
	}
	out := newColumns(v.out)
	out.names = c.Names(ctx)
	asText(out, result)
	return out.flush()
}

// require makes flags obligatory. Unlike cobra's own check, it also refuses an
// empty value, as an unset shell variable gives.
func require(cmd *cobra.Command, names ...string) {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range names {
			if f := cmd.Flags().Lookup(name); !f.Changed || f.Value.String() == "" {
				return usagef("--%s is missing; the form is: %s", name, cmd.UseLine())
			}
		}
		return nil
	}
}
