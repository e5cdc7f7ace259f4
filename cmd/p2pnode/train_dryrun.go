package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
)

// eachRound is what leaves a site besides its profile and its settings.
var eachRound = []string{
	"the model's weights after training on this site's rows, and the number of those rows",
	"the mean loss on them, and the accuracy or mean squared error on the rows held out",
}

var eachSecureRound = []string{
	"masked: the model's weights after training on this site's rows",
	"masked: the mean loss on them, and the accuracy or mean squared error on the rows held out",
	"the number of those rows",
}

func printDryRun(w io.Writer, site *learner.Site, secure, asJSON bool) error {
	eachRound := eachRound
	plan, described := site.Privacy()
	if plan != nil {
		eachRound = eachPrivateStep
	} else if secure {
		eachRound = eachSecureRound
	}
	t, findings := site.Table, slices.Clone(site.Findings)
	for i := range findings {
		findings[i].Detail = withFlags(findings[i].Detail)
	}
	warnings := allWithFlags(site.Warnings)
	if asJSON {
		report := map[string]any{
			"format": t.Format, "rows": t.Rows, "skipped": append([]string{}, t.Skipped...), "columns": findings, "warnings": warnings,
			"shared": map[string]any{"profile": site.Profile, "settings": site.Settings(), "each_round": eachRound},
		}
		if plan != nil {
			report["privacy"] = plan
		}
		return printJSON(w, report)
	}
	out := newColumns(w)
	out.row(fmt.Sprintf("Read %s: %s, %s and %s.", t.Name, t.Format, counted(t.Rows, "row"), counted(len(t.Columns), "column")))
	for _, skipped := range t.Skipped {
		out.row("Skipped " + skipped + ".")
	}
	out.row()
	out.row("COLUMN", "READ AS", "NOTES")
	for _, f := range findings {
		out.row(f.Column, f.Role, orDash(findingNotes(f)))
	}
	printWarnings(out, warnings)

	if out.row(); plan != nil {
		printPrivateShares(out, site, described)
		return out.flush()
	}
	out.row("All that would leave this site. Once, to any member of the network that asks, or any site if the study lists them:")
	out.row()
	out.row("  rows with a label", site.Profile.Rows)
	settings := site.Settings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		out.row("  --"+name, settings[name])
	}
	for _, c := range slices.Concat([]schema.Summary{site.Profile.Label}, site.Profile.Columns) {
		out.row("  "+strconv.Quote(c.Name), sharedOf(c))
	}
	if site.Profile.Codebook != nil {
		out.row("  the study file", "as it is; the levels above come from it, and not from the table")
	}
	out.row()
	out.row("In each round:")
	out.row()
	for _, line := range eachRound {
		out.row("  " + line)
	}
	return out.flush()
}

func allWithFlags(texts []string) []string {
	spelled := []string{}
	for _, text := range texts {
		spelled = append(spelled, withFlags(text))
	}
	return spelled
}

func printWarnings(out columns, warnings []string) {
	for _, w := range warnings {
		out.row()
		out.row("Warning: " + w)
	}
}

func findingNotes(f schema.Finding) string {
	var notes []string
	if f.Detail != "" {
		notes = append(notes, f.Detail)
	}
	if f.Missing > 0 && f.Role == schema.Label {
		notes = append(notes, counted(f.Missing, "row")+" with no label left out")
	} else if f.Missing > 0 {
		notes = append(notes, counted(f.Missing, "empty cell")+" filled in")
	}
	if f.Rare > 0 {
		notes = append(notes, counted(f.Rare, "rare value")+" not shared")
	}
	return strings.Join(notes, "; ")
}

func sharedOf(c schema.Summary) string {
	var parts []string
	if len(c.Categories) > 0 {
		parts = append(parts, fmt.Sprintf("%q", c.Categories))
	}
	if m := c.Numbers; m != nil {
		parts = append(parts, fmt.Sprintf("count %d, mean %.10g, sum of squares about the mean %.10g", m.Count, m.Mean, m.Squares))
	}
	if c.Masked {
		parts = append(parts, "masked: the count, sum and sum of squares")
	}
	if len(parts) == 0 {
		return "only the name"
	}
	return strings.Join(parts, "; ")
}
