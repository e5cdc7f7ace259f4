package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/names"
)

func newHistoryCommand() *cobra.Command {
	var job string
	cmd := newVerb(&cobra.Command{
		Use:   "history --job NAME",
		Short: "List a job's manifests, oldest first",
		Example: `  p2pnode history --job study
  p2pnode history --job study --json`,
		Args: needs(),
	}, func(ctx context.Context, v *verb, _ []string) error {
		return query(ctx, v, func(c *api.Client, ctx context.Context) ([]federation.Manifest, error) {
			return c.History(ctx, job)
		}, printHistory)
	})
	cmd.Flags().StringVar(&job, "job", "", "the job's `NAME`")
	require(cmd, "job")
	return cmd
}

func printHistory(out columns, history []federation.Manifest) {
	heads := []any{"ROUND", "HASH", "CONTRIBUTORS", "SAMPLES", "METRICS"}
	if slices.ContainsFunc(history, func(m federation.Manifest) bool { return m.Evaluation != nil }) {
		heads = append(heads, "EVALUATION")
	}
	out.row(heads...)
	for _, m := range history {
		cells := []any{m.Round, orDash(shortHash(m.Hash)), contributorsText(m, out.names), m.Samples, orDash(metricsText(m.Metrics)), orDash(metricsText(m.Evaluation))}
		out.row(cells[:len(heads)]...)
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
