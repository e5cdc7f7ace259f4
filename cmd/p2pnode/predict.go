package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
	"github.com/p2pnode/p2pnode/weights"
)

type predictFlags struct {
	read                table.Options
	output, site        string
	json, probabilities bool
}

func newPredictCommand() *cobra.Command {
	var f predictFlags
	cmd := &cobra.Command{
		Use:   "predict MODEL DATA",
		Short: "Apply a trained model to a table",
		Long: `Apply a model that p2pnode trained, or that an analysis wrote, to a table or
to images.

The rows come out as CSV with one more column, "prediction". Where they have
labels, the score is reported too. In a folder of IDX files, the test images
are the ones read.`,
		Example: `  p2pnode predict model.safetensors new.csv -o predictions.csv
  p2pnode predict model.safetensors labeled.csv --probabilities --json
  p2pnode predict report/trees.json new.csv --probabilities`,
		Args: needs("MODEL", "DATA"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.run(cmd.Context(), cmd.OutOrStdout(), args[0], args[1])
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the CSV to `FILE` (default: standard output)")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the score as JSON; the CSV then goes only to -o")
	cmd.Flags().BoolVar(&f.probabilities, "probabilities", false, "add a column probability_CLASS for each class, and the AUC and Brier score")
	cmd.Flags().StringVar(&f.site, "name", "", "read DATA in the codes and units of the study's `SITE`")
	addReadFlags(cmd.Flags(), &f.read)
	return cmd
}

func (f *predictFlags) run(ctx context.Context, stdout io.Writer, modelPath, dataPath string) error {
	switch err := f.read.Check(); {
	case err != nil:
		return usagef("%w", err)
	case dataPath == "":
		return usagef("DATA is empty; name a file")
	case sameFile(f.output, modelPath), sameFile(f.output, dataPath):
		return usagef("-o names a file that is being read; name another")
	}
	p, err := f.predict(ctx, modelPath, dataPath)
	if err != nil {
		return err
	}

	t := p.table
	added := []table.Added{{Name: freeName(t, "prediction"), Cell: p.Cell}}
	for i, class := range p.classes {
		if f.probabilities {
			added = append(added, table.Added{Name: freeName(t, "probability_"+class), Cell: func(row int) string { return p.Probability(row, i) }})
		}
	}
	if f.output != "" || !f.json {
		if err := writeTo(f.output, stdout, func(w io.Writer) error { return t.WriteCSV(w, added...) }); err != nil {
			return err
		}
	}
	notePredictions(p, added[0].Name)
	if f.json {
		return printJSON(stdout, struct {
			schema.Score
			Unknown []schema.Unknown `json:"unknown,omitempty"`
		}{p.Score, p.Counts.Unknown})
	}
	return nil
}

// predictions are any model's answers for a table.
type predictions struct {
	answers
	Score   schema.Score
	Counts  schema.Counts
	table   *table.Table
	classes []string
}

type answers interface {
	Cell(row int) string
	Probability(row, class int) string
}

func (f *predictFlags) predict(ctx context.Context, modelPath, dataPath string) (*predictions, error) {
	var fitted *analysis.Model
	var learned *learner.Model
	var fault error
	if strings.EqualFold(filepath.Ext(modelPath), ".json") {
		data, err := os.ReadFile(modelPath)
		if err != nil {
			return nil, fmt.Errorf("cannot read the model: %w", err)
		}
		fitted, fault = analysis.OpenTrees(data)
	} else if file, err := weights.ReadFile(modelPath); err != nil {
		return nil, err
	} else if fitted, fault = analysis.OpenGLM(file); fitted == nil && fault == nil {
		learned, fault = learner.Open(file)
	}
	if fault != nil {
		return nil, fmt.Errorf("%s: %w", modelPath, fault)
	} else if fitted != nil {
		return f.byAnalysis(ctx, fitted, dataPath)
	}
	return f.byLearner(learned, dataPath)
}

func (f *predictFlags) byLearner(model *learner.Model, dataPath string) (_ *predictions, err error) {
	if test, ok := table.TestFile(dataPath); ok {
		dataPath = test
	}
	if model.Schema, err = model.Schema.At(f.site); err != nil {
		return nil, err
	}
	f.read.Names = model.Schema.Codebook.Header()
	t, err := table.Open(dataPath, f.read)
	if err != nil {
		return nil, err
	}
	p, err := model.Predict(t, f.probabilities)
	if err != nil {
		return nil, err
	}
	return &predictions{p, p.Score, p.Counts, t, model.Schema.Label.Categories}, nil
}

func (f *predictFlags) byAnalysis(ctx context.Context, model *analysis.Model, dataPath string) (*predictions, error) {
	if f.probabilities && model.Classes == nil {
		return nil, fmt.Errorf("the model predicts a quantity, %q, which has no classes; leave out `probabilities`", model.Outcome)
	}
	t, err := table.Open(dataPath, f.read)
	if err != nil {
		return nil, err
	}
	p, err := model.Predict(ctx, t, f.site)
	if err != nil {
		return nil, err
	}
	if p.Skipped > 0 {
		note("Left the prediction empty in %s without a value that the model needs.", counted(p.Skipped, "row"))
	}
	if model.Outcome.Log {
		note("The predictions are of %s.", model.Outcome)
	}
	if !f.probabilities {
		p.Score.AUC, p.Score.Brier = nil, nil
	}
	return &predictions{answers: p, Score: p.Score, table: t, classes: model.Classes}, nil
}

// freeName numbers a new column's name if the table has it already.
func freeName(t *table.Table, name string) string {
	free := name
	for i := 2; t.Find(free) != nil; i++ {
		free = name + "_" + strconv.Itoa(i)
	}
	return free
}

func notePredictions(p *predictions, column string) {
	t := p.table
	for _, skipped := range t.Skipped {
		note("Skipped %s.", skipped)
	}
	if n := p.Counts.Filled; n > 0 {
		note("Filled in %s.", counted(n, "empty cell"))
	}
	for _, u := range p.Counts.Unknown {
		outcome := "They count as empty"
		if u.Label {
			outcome = "The score leaves them out"
		}
		note("In %s, column %s has values that the model does not know, such as %s; it knows %s. %s.",
			counted(u.Cells, "row"), spell.Quote(u.Column), spell.List(u.Values, len(u.Values)), spell.List(u.Known, 10), outcome)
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
