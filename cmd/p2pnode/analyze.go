package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/analysis/report"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
	"github.com/p2pnode/p2pnode/node"
)

const resultsFile = "results.json"

type analyzeFlags struct {
	peer              peerFlags
	read              table.Options
	data, output, job string
	sites             int
	dryRun, secure    bool
}

func newAnalyzeCommand() *cobra.Command {
	var f analyzeFlags
	cmd := &cobra.Command{
		Use:   "analyze STUDY --data FILE -o DIR",
		Short: "Run a study's analyses together with the other sites",
		Long: `Run the analyses of a study file on the rows of all its sites.

Each site runs this command with the same study file and its own data. Only
masked sums leave a site, and every site is needed: one that stops is waited
for, and the study goes on when it is run again. All get the same results.

The exit status is 1 if an analysis has failed. The others are still written.`,
		Example: `  p2pnode analyze heart.yaml --data site.csv --dry-run
  p2pnode analyze heart.yaml --data site.csv --bootstrap ADDR -o report`,
		Args: needs("STUDY"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), stderr.beside(cmd.OutOrStdout()), args[0])
		},
	}
	require(cmd, "data")
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.StringVar(&f.data, "data", "", "this site's CSV `FILE`, workbook or Parquet file")
	fs.StringVarP(&f.output, "output", "o", "", "write the report, the results and the models into the folder `DIR`")
	fs.BoolVar(&f.dryRun, "dry-run", false, "print how the data is read and what each analysis reveals, then exit")
	fs.StringVar(&f.job, "job", "", "run under `NAME` (default: the study's name)")
	fs.IntVar(&f.sites, "peers", 0, "wait for `N` sites, where the study file does not say")
	fs.BoolVar(&f.secure, "secure", true, "mask all sums, as analyses always do")
	addReadFlags(fs, &f.read)
	f.peer.add(fs)
	return cmd
}

func (f *analyzeFlags) run(ctx context.Context, stdout io.Writer, studyFile string) error {
	switch err := f.read.Check(); {
	case err != nil:
		return usageError{err}
	case !f.secure:
		return usagef("analyses are always secure; leave out --secure")
	case f.output == "" && !f.dryRun:
		return usagef("-o is missing; name a folder for the results, or give --dry-run")
	}
	st, err := study.Read(studyFile)
	if err != nil {
		return usageError{err}
	}
	name := cmp.Or(f.job, st.Name, defaultJob)
	site, err := analysis.Plan(st, name, cmp.Or(f.sites, st.Size))
	if err != nil {
		return usagef("%s: %w", studyFile, err)
	}
	// A dry run may be of any site's file, on any machine.
	if !f.dryRun || f.peer.node.Name == "" {
		if err := f.peer.takeStudy(st, true); err != nil {
			return err
		}
	}
	preview, err := site.Read(f.data, f.peer.node.Name, f.read)
	if err != nil {
		return err
	} else if f.dryRun {
		return printPreview(stdout, preview, f.peer.json)
	}
	if err := os.MkdirAll(f.output, 0o777); err != nil {
		return disk.Explain(f.output, err)
	} else if _, err := checkOutput(filepath.Join(f.output, resultsFile)); err != nil {
		return err
	}

	var results *analysis.Results
	err = f.peer.run(ctx, func(ctx context.Context, n *node.Node) error {
		for _, skipped := range preview.Skipped {
			n.Logger().Info().Msg("skipped " + skipped)
		}
		for _, warning := range preview.Warnings {
			n.Logger().Warn().Str("job", analysis.JobName(name)).Msg(warning)
		}
		if isTerminal(os.Stderr) && f.peer.log.format == "text" {
			defer showProgress(ctx, func(context.Context) progress { return studyProgress(n, analysis.JobName(name)) })()
		}
		err := site.Run(ctx, n, func(r *analysis.Results) error {
			results = r
			return f.write(stdout, r, studyFile)
		})
		if err != nil && ctx.Err() != nil {
			return errors.New(context.Cause(ctx).Error() + " before the study's end; the other sites wait until the same command is run again")
		}
		return err
	})
	if err != nil {
		return err
	}
	return failures(results)
}

func failures(results *analysis.Results) error {
	if failed := slices.DeleteFunc(slices.Clone(results.Order), func(name string) bool { return results.Analyses[name].Error == "" }); len(failed) > 0 {
		for i, name := range failed {
			failed[i] = fmt.Sprintf("%q failed: %s", name, results.Analyses[name].Error)
		}
		return errors.New(strings.Join(failed, "\n"))
	}
	return nil
}

func studyProgress(n *node.Node, job string) progress {
	note := jobnote.Get(n, job)
	parts := []string{note.Step}
	for _, status := range federation.Jobs(n) {
		// Each sum waits for a moment, which is no news.
		if status.Job == job && (status.Hash == "" || len(status.Trainers) < len(status.Roster)) {
			parts = append(parts, activity(status))
		}
	}
	return progress{strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; "), int64(note.Done), int64(note.Total)}
}

// write puts results.json last, so that a folder which has it is whole.
func (f *analyzeFlags) write(stdout io.Writer, results *analysis.Results, studyFile string) error {
	var text bytes.Buffer
	if err := printJSON(&text, results); err != nil {
		return err
	}
	files, err := report.Files(results, version())
	if err != nil {
		return err
	}
	for name, r := range results.Analyses {
		for extension, data := range r.Files {
			files[name+extension] = data
		}
	}
	written := append(slices.Sorted(maps.Keys(files)), resultsFile)
	files[resultsFile] = text.Bytes()
	for _, name := range written {
		path := filepath.Join(f.output, name)
		if !filepath.IsLocal(name) || sameFile(path, f.data) || sameFile(path, studyFile) {
			return fmt.Errorf("%s would replace a file that is being read; give -o a folder of its own", path)
		} else if err := disk.WriteFile(path, files[name], disk.ForUser); err != nil {
			return err
		}
	}
	if f.peer.json {
		return printJSONLine(stdout, results)
	}
	out := newColumns(stdout)
	printResults(out, results)
	out.row(fmt.Sprintf("Wrote %s. Open %s in a browser.", counted(len(written), "file"), filepath.Join(f.output, "report.html")))
	// Whatever an earlier run has left there could pass for this one's.
	if entries, _ := os.ReadDir(f.output); len(entries) > len(written) {
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
			return files[e.Name()] != nil || !slices.ContainsFunc(results.Order, func(name string) bool { return strings.HasPrefix(e.Name(), name) })
		})
		for _, e := range entries {
			out.row(fmt.Sprintf("%s is not from this run.", filepath.Join(f.output, e.Name())))
		}
	}
	return out.flush()
}

func printResults(out columns, results *analysis.Results) {
	out.row(fmt.Sprintf("The study has ended, with %s: %s.", counted(len(results.Sites), "site"), strings.Join(results.Sites, ", ")))
	out.row()
	out.row("ANALYSIS", "METHOD", "ROWS", "DROPPED")
	for _, name := range results.Order {
		if r := results.Analyses[name]; r.Error != "" {
			out.row(name, r.Method, "failed", "-")
		} else if r.Dropped.Shown() {
			out.row(name, r.Method, *r.Rows, *r.Dropped)
		} else {
			out.row(name, r.Method, *r.Rows, fmt.Sprint("under ", results.MinCount))
		}
	}
	out.row()
	for _, name := range results.Order {
		for _, note := range results.Analyses[name].Notes {
			out.row(name + ": " + note)
		}
	}
}

func printPreview(w io.Writer, p *analysis.Preview, asJSON bool) error {
	if asJSON {
		return printJSON(w, p)
	}
	out := newColumns(w)
	out.row(fmt.Sprintf("Read %s: %s, %s.", p.File, p.Format, counted(p.Rows, "row")))
	for _, skipped := range p.Skipped {
		out.row("Skipped " + skipped + ".")
	}
	out.row()
	out.row("COLUMN", "FROM", "MISSING", "READ AS")
	for _, c := range p.Columns {
		kind := "numbers"
		if c.Levels != nil {
			kind = "the levels " + spell.List(c.Levels, 10)
		} else if c.Scale != 0 || c.Offset != 0 {
			kind = fmt.Sprintf("numbers, times %v plus %v", cmp.Or(c.Scale, 1), c.Offset)
		}
		out.row(c.Name, orDash(c.From), c.Missing, kind)
	}
	printWarnings(out, p.Warnings)
	list := func(title string, sentences []string) {
		out.row()
		out.row(title)
		for _, s := range sentences {
			out.row("  " + s)
		}
	}
	for _, a := range p.Analyses {
		list(fmt.Sprintf("%s (%s) would use %d of these rows.", a.Name, a.Method, a.Rows), a.Reveals)
	}
	list("In the whole study:", p.Reveals)
	out.row()
	out.row("Nothing was sent.")
	return out.flush()
}
