package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/study/draft"
	"github.com/p2pnode/p2pnode/internal/table"
)

type studyInitFlags struct {
	read     table.Options
	output   string
	minCount int
}

func newStudyCommand() *cobra.Command {
	var f studyInitFlags
	verb := &cobra.Command{
		Use:   "init FILE",
		Short: "Draft a study file from a site's table",
		Long: `Draft a study file from a site's table, for the sites to correct and agree on.

The draft lists the columns and their levels. It holds no column that looks like
an identifier, and no value that fewer than --min-count rows have.`,
		Example: "  p2pnode study init site.csv -o study.yaml",
		Args:    needs("FILE"),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd.OutOrStdout(), args[0]) },
	}
	verb.Flags().SortFlags = false
	verb.Flags().StringVarP(&f.output, "output", "o", "", "write the draft to `FILE`, which must not exist (default: standard output)")
	verb.Flags().IntVar(&f.minCount, "min-count", schema.DefaultMinCount, "show no value that fewer than `N` rows have")
	addReadFlags(verb.Flags(), &f.read)

	cmd := &cobra.Command{
		Use:     "study",
		Short:   "Draft a study file",
		Example: verb.Example,
		Args:    needs(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(verb)
	return cmd
}

func (f *studyInitFlags) run(stdout io.Writer, path string) error {
	switch err := f.read.Check(); {
	case err != nil:
		return usagef("%w", err)
	case path == "":
		return usagef("FILE is empty; name a table")
	case f.minCount < 1:
		return usagef("--min-count is %d; give 1 or more", f.minCount)
	}
	if info, err := os.Stat(f.output); err == nil && info.Mode().IsRegular() {
		return fmt.Errorf("%s exists, and may have been edited; name another file with -o, or delete it", f.output)
	}
	t, err := table.Open(path, f.read)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; FILE is a table to draft the study from, and -o names the draft", err)
	} else if err != nil {
		return err
	}
	text, leftOut, err := draft.Write(t, f.minCount)
	if err != nil {
		return err
	}
	for _, why := range leftOut {
		note("Left out %s.", why)
	}
	if repeated := t.RepeatedPeople(); repeated != "" {
		note("Warning: %s.", withFlags(repeated))
	}
	return writeTo(f.output, stdout, func(w io.Writer) error { _, err := io.WriteString(w, text); return err })
}

// writeTo fills the file at path, or stdout if there is none.
func writeTo(path string, stdout io.Writer, fill func(io.Writer) error) error {
	if path == "" {
		return fill(stdout)
	}
	out, err := checkOutput(path)
	if err != nil {
		return err
	}
	return out.write(fill)
}
