package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
)

func newJobsCommand() *cobra.Command {
	cmd := newVerb(&cobra.Command{
		Use:   "jobs",
		Short: "List the jobs that the peer trains, stores or hears of",
		Example: `  p2pnode jobs
  p2pnode jobs forget study`,
		Args: needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		return query(ctx, v, (*api.Client).Jobs, printJobs)
	})
	cmd.AddCommand(newVerb(&cobra.Command{
		Use:   "forget NAME",
		Short: "Drop the peer's copy of a job, so that its name can start afresh",
		Long: `Drop the peer's copy of a job: its checkpoints, its manifests and its place in
the roster. The name starts afresh once every peer that holds the job has
forgotten it.`,
		Example: "  p2pnode jobs forget study",
		Args:    needs("NAME"),
	}, func(ctx context.Context, v *verb, args []string) error {
		return query(ctx, v, func(c *api.Client, ctx context.Context) (api.Forgotten, error) {
			return c.Forget(ctx, args[0])
		}, printForgotten)
	}))
	return cmd
}

func printJobs(out columns, jobs []federation.Status) {
	out.row("JOB", "STATE", "ROUND", "HASH", "TRAINERS", "TRAINED HERE", "NOW")
	for _, job := range jobs {
		here := "no"
		if job.Trainer {
			here = "yes"
		}
		out.row(job.Job, job.State, job.Round, orDash(shortHash(job.Hash)), trainersOf(job), here, orDash(activity(job)))
	}
}

func printForgotten(out columns, f api.Forgotten) {
	out.row("forgot " + f.Job)
	if len(f.Holders) > 0 {
		out.row("it would resume from these peers, until they forget it too:")
	}
	for _, id := range f.Holders {
		out.row("  " + out.names.In(id))
	}
}
