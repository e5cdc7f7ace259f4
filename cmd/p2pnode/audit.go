package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/audit"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/weights"
)

func newAuditCommand() *cobra.Command {
	var job, modelPath string
	var entries bool
	var cmd *cobra.Command
	cmd = newVerb(&cobra.Command{
		Use:   "audit --job NAME",
		Short: "Show what a site sent in a job, and check the job's rounds and signatures",
		Long: `Show what a site sent in a job: when, to whom, and whether masked, noised or clear.
Check that no round has been changed or removed, and that its contributors signed it.
The peer need not run, and nothing in its folder changes. A fault exits with 1.`,
		Example: `  p2pnode audit --dir site-a --job heart
  p2pnode audit --dir site-a --job heart --model model.safetensors --entries`,
		Args: needs(),
	}, func(_ context.Context, v *verb, _ []string) (err error) {
		var model *weights.Model
		if cmd.Flags().Changed("model") {
			if model, err = weights.ReadFile(modelPath); err != nil {
				return fmt.Errorf("--model: %w", err)
			}
		}
		dir, err := v.folder()
		if err != nil {
			return err
		}
		// A study's analyses are a job of their own, which people know by the study's name.
		analyses := analysis.JobName(job)
		analyzed := slices.Contains(egress.Jobs(dir), analyses)
		r, err := audit.Run(dir, job, model)
		if analyzed && errors.Is(err, federation.ErrUnknownJob) {
			r, err = audit.Run(dir, analyses, model)
		} else if analyzed && err == nil {
			r.Caveats = append(r.Caveats, "this site has also run the study's analyses; to see what it sent there, give --job "+shellWord(analyses))
		}
		if err != nil {
			return err
		}
		if v.json {
			err = printJSON(v.out, r)
		} else {
			out := newColumns(v.out)
			out.names = r.Names
			printAudit(out, r, entries)
			err = out.flush()
		}
		if err == nil && !r.OK {
			err = fmt.Errorf("the audit has failed: %s", r.Faults[0])
		}
		return err
	})
	cmd.Flags().Lookup("dir").Usage = "the folder `DIR` of the site (default: the first slot in your data folder)"
	cmd.Flags().StringVar(&job, "job", "", "the job's `NAME`")
	cmd.Flags().StringVar(&modelPath, "model", "", "check that the model in `FILE` is the job's result")
	cmd.Flags().BoolVar(&entries, "entries", false, "list each thing that was sent, and not only the totals")
	require(cmd, "job")
	return cmd
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime + " MST")
}

func printAudit(out columns, r *audit.Report, entries bool) {
	site := r.Site.String()
	if name, ok := r.Names[r.Site]; ok {
		site = fmt.Sprintf("%s (%s)", name, site)
	}
	out.row(fmt.Sprintf("Job %s, at the site %s", r.Job, site))
	printSent(out, "Sent from this site's own data:", r.Totals, egress.What.Own)
	printSent(out, "Sent as sums over the sites, with this site's data in them wherever it contributed:", r.Totals, egress.What.Joint)
	printSent(out, "Sent besides:", r.Totals, func(w egress.What) bool { return !w.Own() && !w.Joint() })
	if entries && len(r.Entries) > 0 {
		out.row()
		out.row("TIME", "ROUND", "WHAT", "TO", "PROTECTION", "BYTES", "DETAIL")
		for _, e := range r.Entries {
			var round, bytes any = e.Round, e.Bytes
			if e.Unfinished {
				bytes = "unknown"
			} else if e.What == egress.Control {
				round = "-"
			}
			if !e.Since.IsZero() {
				e.Detail = "the total since " + localTime(e.Since)
			}
			out.row(localTime(e.Time), round, e.What, recipient(out, e.Item), protection(e.Item), bytes, e.Detail)
		}
	}
	if out.row(); len(r.Entries) > 0 {
		out.row(fmt.Sprintf("That is %s in all. Meanwhile the transport sent %s, with its encryption, heartbeats and any other job.", byteCount(r.SentBytes), byteCount(r.TransportBytes)))
		out.row("Any peer that passed on what is clear, such as a hub, could read it too.")
		out.row()
	}
	if r.Chain != nil {
		printChain(out, r)
	}
	for _, caveat := range r.Caveats {
		out.row("Note: " + caveat + ".")
	}
	for _, fault := range r.Faults {
		out.row("FAULT: " + fault + ".")
	}
	switch {
	case !r.OK:
	case r.Chain != nil && r.Chain.Signed < r.Chain.Manifests:
		out.row("No fault was found, but not every round is signed.")
	default:
		out.row("No fault was found.")
	}
}

func printSent(out columns, title string, totals []audit.Total, belongs func(egress.What) bool) {
	for _, t := range totals {
		if !belongs(t.What) {
			continue
		}
		if title != "" {
			out.row()
			out.row(title)
			out.row("  WHAT", "TO", "PROTECTION", "TIMES", "BYTES", "FIRST", "LAST")
			title = ""
		}
		var times any = t.Entries
		if t.What == egress.Control {
			times = "-"
		}
		out.row("  "+t.What, recipient(out, t.Item), protection(t.Item), times, byteCount(t.Bytes), localTime(t.First), localTime(t.Last))
	}
}

func recipient(out columns, item egress.Item) string {
	if item.To == "" {
		return "any member"
	}
	return out.names.Of(item.To)
}

func protection(item egress.Item) string {
	switch {
	case item.Noised && item.Protection == egress.Clear:
		return "noised"
	case item.Noised:
		return "noised, " + string(item.Protection)
	}
	return string(item.Protection)
}

func roundSpan(first, last int) string {
	if first == last {
		return fmt.Sprint("round ", first)
	}
	return fmt.Sprintf("rounds %d to %d", first, last)
}

func printChain(out columns, r *audit.Report) {
	c := r.Chain
	if rounds := c.LastRound + 1 - max(c.FirstRound, 1); rounds > 0 {
		out.row("SITE", "CONTRIBUTED TO")
		for _, site := range c.Contributors {
			out.row(site.ID, fmt.Sprintf("%d of %s", site.Rounds, counted(rounds, "round")))
		}
		out.row()
	}
	out.row(fmt.Sprintf("The folder holds %s, of %s. All who contributed have signed %d of them.", counted(c.Manifests, "manifest"), roundSpan(c.FirstRound, c.LastRound), c.Signed))
	for _, u := range c.Unsigned {
		var sites []string
		for _, id := range u.Sites {
			sites = append(sites, out.names.Of(id))
		}
		out.row(fmt.Sprintf("NOT SIGNED: %s, by %s: %s.", roundSpan(u.FirstRound, u.LastRound), strings.Join(sites, ", "), u.Reason))
	}
	if r.ModelRound != nil && *r.ModelRound == c.LastRound {
		out.row(fmt.Sprintf("The model is the result of round %d, the last.", c.LastRound))
	} else if r.ModelRound != nil {
		out.row(fmt.Sprintf("The model is the result of round %d, which this site has kept.", *r.ModelRound))
	}
}
