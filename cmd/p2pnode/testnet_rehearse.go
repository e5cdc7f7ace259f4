package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/analysis/report"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/testnet"
)

type rehearsalFlags struct {
	sites  []string
	output string
}

func (f *rehearsalFlags) add(fs *pflag.FlagSet) {
	fs.StringArrayVar(&f.sites, "site", nil, "rehearse the analyses of --study, with a site's `FILE` or NAME=FILE; repeat it for each")
	fs.StringVarP(&f.output, "output", "o", "", "write the rehearsal's report into the folder `DIR`")
}

// rehearse runs a study's analyses with a process for each site.
func (f *testnetFlags) rehearse(cmd *cobra.Command) (err error) {
	fs, args := cmd.Flags(), f.rehearsal.sites
	cfg := testnet.Rehearsal{Network: testnet.Network{Topology: f.topology}, Output: f.rehearsal.output}
	fs.Visit(func(flag *pflag.Flag) {
		if slices.Contains([]string{"decimal", "encoding", "sheet"}, flag.Name) {
			cfg.Flags = append(cfg.Flags, "--"+flag.Name+"="+flag.Value.String())
		} else if !slices.Contains([]string{"study", "site", "output", "topology", "secure", "json"}, flag.Name) {
			err = usagef("--%s does not apply to a rehearsal, which --site and -o are for", flag.Name)
		}
	})
	path := fs.Lookup("study").Value.String()
	if err != nil {
		return err
	} else if path == "" || len(args) == 0 || cfg.Output == "" {
		return usagef("a rehearsal needs --study FILE, a --site FILE for each site, and -o DIR")
	}
	if cfg.Study, err = study.Read(path); err != nil {
		return usageError{err}
	} else if cfg.Sites, err = testnet.SitesOf(cfg.Study, args); err != nil {
		return usageError{err}
	}
	read := []string{path}
	for _, site := range cfg.Sites {
		read = append(read, site.File)
	}
	if err := checkReportFolder(cfg.Output, cfg.Study, read...); err != nil {
		return err
	}
	cfg.Job = cmp.Or(cfg.Study.Name, defaultJob)
	if _, err := analysis.Plan(cfg.Study, cfg.Job, len(args)); err != nil {
		return usagef("%s: %w", path, err)
	} else if cfg.Binary, err = os.Executable(); err != nil {
		return err
	}

	note("Rehearsing %s with a process for each site:", path)
	for _, site := range cfg.Sites {
		note("  %s reads %s", site.Name, site.File)
	}
	printed, err := testnet.Rehearse(cmd.Context(), cfg, func(text string) { note("%s", text) })
	if err != nil {
		return err
	}
	results := &analysis.Results{}
	if err := json.Unmarshal(printed, results); err != nil {
		return err
	}
	for _, a := range cfg.Study.Analyses {
		results.Order = append(results.Order, a.Name)
	}
	if f.json {
		return cmp.Or(printJSON(cmd.OutOrStdout(), results), failures(results))
	}
	out := newColumns(cmd.OutOrStdout())
	printResults(out, results)
	out.row(fmt.Sprintf("All sites have the same results. Open %s in a browser.", filepath.Join(cfg.Output, report.Page)))
	return cmp.Or(out.flush(), failures(results))
}
