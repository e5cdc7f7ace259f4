package main

import (
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/weights"
)

type predictFlags struct {
	read   table.Options
	output string
	json   bool
}

func newPredictCommand() *cobra.Command {
	var f predictFlags
	cmd := &cobra.Command{
		Use:   "predict MODEL DATA",
		Short: "Apply a trained model to a table",
		Long: `Apply a model that p2pnode trained to a CSV or IDX file.

The rows come out as CSV with one more column, "prediction". Where they have
labels, the score is reported too. In a folder of IDX files, the test images
are the ones read.`,
		Example: `  p2pnode predict model.safetensors new.csv -o predictions.csv
  p2pnode predict model.safetensors labeled.csv --json`,
		Args: needs("MODEL", "DATA"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.OutOrStdout(), args[0], args[1]) },
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the CSV to `FILE` (default: standard output)")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the score as JSON; the CSV then goes only to -o")
	addReadFlags(cmd.Flags(), &f.read)
	return cmd
}

func (f *predictFlags) run(stdout io.Writer, modelPath, dataPath string) error {
	switch err := f.read.Check(); {
	case err != nil:
		return usagef("%w", err)
	case dataPath == "":
		return usagef("DATA is empty; name a file")
	case sameFile(f.output, modelPath), sameFile(f.output, dataPath):
		return usagef("-o names a file that is being read; name another")
	}
	file, err := weights.ReadFile(modelPath)
	if err != nil {
		return err
	}
	model, err := learner.Open(file)
	if err != nil {
		return fmt.Errorf("%s: %w", modelPath, err)
	}
	if test, ok := table.TestFile(dataPath); ok {
		dataPath = test
	}
	t, err := table.Open(dataPath, f.read)
	if err != nil {
		return err
	}
	p, err := model.Predict(t)
	if err != nil {
		return err
	}

	name := "prediction"
	for i := 2; t.Find(name) != nil; i++ {
		name = "prediction_" + strconv.Itoa(i)
	}
	write := func(w io.Writer) error { return t.WriteCSV(w, name, p.Cell) }
	if f.output != "" {
		var out outFile
		if out, err = checkOutput(f.output); err == nil {
			err = out.write(write)
		}
	} else if !f.json {
		err = write(stdout)
	}
	if err != nil {
		return err
	}
	notePredictions(t, p, name)
	if f.json {
		return printJSON(stdout, p.Score)
	}
	return nil
}

func notePredictions(t *table.Table, p *learner.Predictions, column string) {
	for _, skipped := range t.Skipped {
		note("Skipped %s.", skipped)
	}
	if n := p.Counts.Filled; n > 0 {
		note("Filled in %s.", counted(n, "empty cell"))
	}
	if n := p.Counts.Unknown; n > 0 {
		note("Took as empty %s with a category that the model does not know.", counted(n, "cell"))
	}
	if n := p.Counts.Clipped; n > 0 && !t.Images() {
		note("Capped %s at ten standard deviations from the mean in training; check the units.", counted(n, "number"))
	}
	if p.Score.Rows > 0 {
		note("Predicted %s in column %q: %v.", counted(t.Rows, "row"), column, p.Score)
	} else {
		note("Predicted %s in column %q.", counted(t.Rows, "row"), column)
	}
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && infoA.Mode().IsRegular() && os.SameFile(infoA, infoB)
}
