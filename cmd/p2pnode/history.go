package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/audit"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/hub"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/stored"
)

func newHistoryCommand() *cobra.Command {
	var job string
	cmd := newVerb(&cobra.Command{
		Use:   "history --job NAME",
		Short: "List a job's manifests, oldest first",
		Long:  "List a job's manifests, oldest first, each with the local time at which the peer got it.\nIf the peer does not run, they are read from its folder.",
		Example: `  p2pnode history --job study
  p2pnode history --job study --json`,
		Args: needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		err := query(ctx, v, func(c *api.Client, ctx context.Context) ([]api.Round, error) { return c.Rounds(ctx, job) }, printHistory)
		if errors.Is(err, api.ErrNotRunning) {
			return printStoredHistory(v, job, err)
		}
		return err
	})
	cmd.Flags().StringVar(&job, "job", "", "the job's `NAME`")
	require(cmd, "job")
	return cmd
}

// printStoredHistory reads a stopped peer's folder: its own rounds, or else its record as a hub.
func printStoredHistory(v *verb, job string, notRunning error) error {
	dir, err := v.folder()
	if err != nil {
		return notRunning
	}
	var history []api.Round
	out := newColumns(v.out)
	chain, err := stored.Inspect[federation.Manifest](dir, job)
	switch {
	case err == nil:
		for _, r := range chain.Rounds {
			history = append(history, api.Round{Manifest: r.Manifest, Time: r.Time})
		}
		record, _ := egress.Read(dir, job) // without it, IDs are shown
		if out.names = audit.Names(record, chain); len(chain.Faults) > 0 {
			defer note("the folder has faults, which `p2pnode audit` lists: %s", chain.Faults[0])
		}
	case errors.Is(err, federation.ErrUnknownJob):
		var carried []hub.Round
		if carried, out.names, err = hub.Stored(dir, job); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s holds no job %q, and %w", shellWord(dir), job, notRunning)
		}
		for _, r := range carried {
			history = append(history, api.Round{Manifest: r.Manifest, Time: r.Time})
		}
	}
	if err != nil {
		return err
	} else if v.json {
		return printJSON(v.out, history)
	}
	printHistory(out, history)
	return out.flush()
}

func printHistory(out columns, history []api.Round) {
	heads := []any{"ROUND", "HASH", "CONTRIBUTORS", "SAMPLES", "METRICS"}
	if slices.ContainsFunc(history, func(m api.Round) bool { return m.Evaluation != nil }) {
		heads = append(heads, "EVALUATION")
	}
	out.row(append(slices.Clip(heads), "TIME")...)
	for _, m := range history {
		cells := []any{m.Round, orDash(shortHash(m.Hash)), contributorsText(m.Manifest, out.names), m.Samples, orDash(metricsText(m.Metrics)), orDash(metricsText(m.Evaluation))}
		out.row(append(cells[:len(heads)], localTime(m.Time))...)
	}
	// Any other job's rounds have a hash.
	if n := len(history); n > 0 && history[n-1].Round > 0 && history[n-1].Hash == "" {
		out.row("The job is secure, so only its trainers see hashes and metrics.")
	}
}

// contributorsText counts a round's contributors, and names the first that have names.
func contributorsText(m federation.Manifest, shown names.Shown) string {
	const most = 6
	var named []string
	for _, c := range m.Contributors {
		if name, ok := shown[c.ID]; ok {
			named = append(named, name)
		}
	}
	slices.Sort(named)
	text := fmt.Sprint(len(m.Contributors))
	if named = named[:min(len(named), most)]; len(named) > 0 {
		if text += ": " + strings.Join(named, ", "); len(named) < len(m.Contributors) {
			text += fmt.Sprintf(" and %d more", len(m.Contributors)-len(named))
		}
	}
	return text
}

func metricsText(metrics map[string]float64) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		words = append(words, fmt.Sprintf("%s=%.4g", name, metrics[name]))
	}
	return strings.Join(words, " ")
}
