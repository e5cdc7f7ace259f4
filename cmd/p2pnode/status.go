package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/node"
)

func newStatusCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:     "status",
		Short:   "Show who the peer is, whom it sees, and what each job waits for",
		Example: "  p2pnode status\n  p2pnode status --dir site-a --json",
		Args:    needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		return query(ctx, v, (*api.Client).Status, printStatus)
	})
}

func printStatus(out columns, s api.Status) {
	out.row("peer", s.ID.String())
	if s.Name != "" {
		out.row("name", s.Name)
	}
	for _, addr := range s.Addrs {
		out.row("address", addr)
	}
	if s.Role != "" {
		out.row("role", s.Role)
	}
	out.row("folder", s.Dir)
	out.row("network", counted(len(s.Members), "member")+", "+counted(len(s.Neighbors), "neighbor"))
	for _, l := range s.Links {
		out.row("neighbor", fmt.Sprintf("%s: %s", out.names.Of(l.Peer), reached(l)))
	}
	out.row("traffic", fmt.Sprintf("%s sent, %s received", byteCount(int64(s.BytesSent)), byteCount(int64(s.BytesReceived))))
	for _, name := range slices.Sorted(maps.Keys(s.Commands)) {
		if c := s.Commands[name]; c.Executed > 0 {
			out.row("command", fmt.Sprintf("%s: %d executed, %d failed", name, c.Executed, c.Failed))
		}
	}
	for _, job := range s.Jobs {
		printJobStatus(out, job)
	}
}

// reached says how a link came about.
func reached(l node.Link) string {
	switch {
	case l.Punched:
		return fmt.Sprintf("through a punched hole, at %s", l.Addr)
	case l.Inbound:
		return fmt.Sprintf("dialed in from %s", l.Addr)
	}
	return fmt.Sprintf("dialed at %s", l.Addr)
}

func printJobStatus(out columns, job federation.Status) {
	line := fmt.Sprintf("%s: %s, round %d, %s", job.Job, job.State, job.Round, counted(trainersOf(job), "trainer"))
	if job.Progress != nil && job.Round == 0 {
		line = fmt.Sprintf("%s: %s, %s", job.Job, job.State, counted(trainersOf(job), "site"))
	}
	if job.Secure {
		line += ", secure"
	}
	if job.Epsilon > 0 {
		line += fmt.Sprintf(", ε = %g (δ = %g)", job.Epsilon, job.Delta)
	}
	out.row("job", line)
	if p := job.Progress; p != nil && job.State != federation.Finished {
		out.row("", strings.TrimRight(fmt.Sprintf("  step %d of %d: %s", min(p.Done+1, p.Total), p.Total, p.Step), ": "))
	}
	if p := job.Privacy; p != nil && job.Hash == "" { // the word of some trainer, whose total is its own
		out.row("", "  "+spent(p))
	} else if p != nil {
		out.row("", "  "+spent(p)+spentInAll(p))
	}
	if doing := activity(job); doing != "" {
		out.row("", "  "+doing)
	}
	for _, id := range slices.Sorted(maps.Keys(job.Absent)) {
		out.row("", fmt.Sprintf("  %s has missed %s in a row", out.names.Of(id), counted(job.Absent[id], "round")))
	}
	for _, e := range job.Excluded {
		if !strings.Contains(job.Waiting, e.Reason) {
			out.row("", fmt.Sprintf("  %s is out: %s", out.names.Of(e.ID), withFlags(e.Reason)))
		}
	}
}

// spent says what a private job has cost this site's rows.
func spent(p *federation.Privacy) string {
	return fmt.Sprintf("spent ε %v of %v at δ %v, in %d of %d steps", privacy.Shown(p.Epsilon), p.MaxEpsilon, p.Delta, p.Steps, p.MaxSteps)
}

func spentInAll(p *federation.Privacy) string {
	return fmt.Sprintf("; this site's private jobs on these rows come to at most ε %v", privacy.Shown(p.TotalEpsilon))
}

// trainersOf counts the roster or, on a peer that stores none, the trainers that are alive.
func trainersOf(job federation.Status) int { return cmp.Or(len(job.Roster), len(job.Trainers)) }
