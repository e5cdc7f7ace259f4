package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rs/zerolog"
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
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.data, "data", "", "this site's CSV `FILE`, workbook or Parquet file")
	flags.StringVarP(&f.output, "output", "o", "", "write the report, the results and the models into the folder `DIR`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print how the data is read and what each analysis reveals, then exit")
	flags.StringVar(&f.job, "job", "", "run under `NAME` (default: the study's name)")
	flags.IntVar(&f.sites, "peers", 0, "wait for `N` sites, where the study file does not say")
	flags.BoolVar(&f.secure, "secure", true, "mask all sums, as analyses always do")
	addReadFlags(flags, &f.read)
	f.peer.add(flags)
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
	if err := checkReportFolder(f.output, st, f.data, studyFile); err != nil {
		return err
	} else if err := os.MkdirAll(f.output, 0o777); err != nil {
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
			return f.write(stdout, n.Logger().With().Str("job", analysis.JobName(name)).Logger(), r)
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

// ofReport reports whether a file's name is one that the results of these analyses may have.
func ofReport(file string, analyses []string) bool {
	stem, _, _ := strings.Cut(file, ".")
	return file == resultsFile || file == report.Page ||
		slices.Contains([]string{".csv", ".json", ".safetensors"}, filepath.Ext(file)) && slices.Contains(analyses, stem)
}

// checkReportFolder refuses one in which the results could replace a file that is read.
func checkReportFolder(dir string, st *study.Study, read ...string) error {
	var analyses []string
	for _, a := range st.Analyses {
		analyses = append(analyses, strings.ToLower(a.Name)) // as some file systems ignore case
	}
	entries, _ := os.ReadDir(dir) // one that cannot be read cannot be written either
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if ofReport(strings.ToLower(e.Name()), analyses) && slices.ContainsFunc(read, func(file string) bool { return sameFile(path, file) }) {
			return usagef("the results could replace %s, which is being read; give -o a folder of its own", path)
		}
	}
	return nil
}

// write takes an earlier results.json away first and puts the new one last, so that a folder
// which has it is whole.
func (f *analyzeFlags) write(stdout io.Writer, log zerolog.Logger, results *analysis.Results) error {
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
	if err := os.Remove(filepath.Join(f.output, resultsFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range written {
		if name != filepath.Base(name) || !ofReport(name, results.Order) { // another site may have named it
			return fmt.Errorf("the results have a file %q, which no analysis writes; give all sites the same version", name)
		} else if err := disk.WriteFile(filepath.Join(f.output, name), files[name], disk.ForUser); err != nil {
			return err
		}
	}
	entries, _ := os.ReadDir(f.output) // it has just been written to
	for _, e := range entries {
		if files[e.Name()] == nil && ofReport(e.Name(), results.Order) {
			log.Warn().Msg(filepath.Join(f.output, e.Name()) + " is not from this run, and could pass for one of its results; remove it")
		}
	}
	if f.peer.json {
		return printJSONLine(stdout, results)
	}
	out := newColumns(stdout)
	printResults(out, results)
	out.row(fmt.Sprintf("Wrote %s. Open %s in a browser.", counted(len(written), "file"), filepath.Join(f.output, "report.html")))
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
