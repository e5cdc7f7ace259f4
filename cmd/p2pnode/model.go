package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
)

func newModelCommand() *cobra.Command {
	var job, output string
	var round int
	var cmd *cobra.Command
	cmd = newVerb(&cobra.Command{
		Use:     "model --job NAME -o OUT",
		Short:   "Write the network's newest model of a job, fetching it if need be",
		Example: "  p2pnode model --job study -o model.safetensors\n  p2pnode model --job study --round 17 -o best.safetensors",
		Args:    needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		out, err := checkOutput(output)
		if err != nil {
			return err
		}
		c, err := v.dial(ctx)
		if err != nil {
			return err
		}
		report, err := receiveModel(ctx, c, job, out, func(w io.Writer) (api.Report, error) {
			if cmd.Flags().Changed("round") {
				return c.ModelAt(ctx, job, round, w)
			}
			return c.Model(ctx, job, w)
		})
		if err != nil {
			return err
		}
		return printReport(v, report, output)
	})
	cmd.Flags().StringVar(&job, "job", "", "the job's `NAME`")
	cmd.Flags().IntVar(&round, "round", 0, "write the model of round `R`, which a trainer has kept (default: the newest)")
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the model to `FILE`")
	require(cmd, "job", "output")
	return cmd
}

// printReport describes the model that was written to path.
func printReport(v *verb, r api.Report, path string) error {
	m := r.Manifest
	if v.json {
		return printJSON(v.out, struct {
			federation.Manifest
			*api.Outcome
		}{m, r.Outcome})
	}
	line := fmt.Sprintf("%s: job %s, round %d, %s, %s, hash %s", path, m.Job, m.Round,
		counted(len(m.Contributors), "contributor"), counted(m.Samples, "sample"), shortHash(m.Hash))
	if len(m.Metrics) > 0 {
		line += ", " + metricsText(m.Metrics)
	}
	if r.Outcome != nil && r.Forked {
		line += ", forked"
	}
	_, err := fmt.Fprintln(v.out, printable(line))
	return err
}
