package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// modelColumns says how a model reads a table. Its JSON is stored with the model.
type modelColumns struct {
	Outcome   formula.Variable   `json:"outcome"`
	Classes   []string           `json:"classes,omitempty"` // nil for a quantity
	Variables []formula.Variable `json:"variables"`
	// Codebook has the columns of those. A variable that it lacks is the site.
	Codebook codebook.Codebook `json:"codebook"`
}

func (s *Site) modelColumns(outcome formula.Variable, variables []formula.Variable) modelColumns {
	used := append([]formula.Variable{outcome}, variables...)
	return modelColumns{Outcome: outcome, Variables: variables, Codebook: slices.DeleteFunc(slices.Clone(s.book), func(c codebook.Column) bool {
		return !slices.ContainsFunc(used, func(v formula.Variable) bool { return v.Column == c.Name })
	})}
}

// A Model is one that an analysis has fitted, as its file has it.
type Model struct {
	modelColumns
	// predict returns a row's quantity or the probability of each class, given a column for
	// each variable. It returns nil if the row lacks a value that it needs.
	predict func(columns [][]float64, row int) []float64
}

var errDamaged = errors.New("the model does not match its columns; its file is damaged, so copy it again")

// Predictions are a model's answers for a table.
type Predictions struct {
	Score   schema.Score // on the rows that have an outcome and a prediction
	Skipped int          // rows that lack a value which the model needs

	classes []string
	rows    [][]float64
}

// Predict predicts every row of a table, which is that of the named site if that matters.
func (m *Model) Predict(ctx context.Context, t *table.Table, site string) (*Predictions, error) {
	columns, outcome, err := m.read(t, site)
	if err != nil {
		return nil, err
	}
	p := &Predictions{classes: m.Classes, rows: make([][]float64, t.Rows)}
	var observed []float64
	predicted, right := make([][]float64, max(len(m.Classes), 1)), 0.0
	for row := range p.rows {
		answer := m.predict(columns, row)
		if p.rows[row] = answer; answer == nil {
			p.Skipped++
			continue
		} else if !Number(floats.Sum(answer)).Shown() {
			return nil, fmt.Errorf("%s: row %d: the model predicts no finite number; check the row's values and their units", t.Name, t.RowNumber(row))
		} else if outcome == nil || math.IsNaN(outcome[row]) {
			continue
		}
		observed = append(observed, outcome[row])
		for i, v := range answer {
			predicted[i] = append(predicted[i], v)
		}
		if float64(likeliest(answer)) == outcome[row] {
			right++
		}
	}
	if p.Score.Rows = len(observed); len(observed) == 0 {
		return p, nil
	}
	score, err := scorer{alone, policy{minCount: 1}}.score(ctx, m.Classes, observed, predicted)
	if m.Classes == nil {
		p.Score.RMSE, p.Score.R2 = ifShown(score.RMSE), ifShown(score.R2)
	} else {
		p.Score.Accuracy, p.Score.AUC, p.Score.Brier = new(right/float64(len(observed))), ifShown(score.AUC), ifShown(score.Brier)
	}
	return p, err
}

func ifShown(n Number) *float64 {
	if !n.Shown() {
		return nil
	}
	return new(float64(n))
}

// read returns the values of each variable, and of the outcome if the table has it.
func (m *Model) read(t *table.Table, site string) (columns [][]float64, outcome []float64, err error) {
	book, err := m.Codebook.At(site)
	if err != nil {
		return nil, nil, err
	}
	book = slices.DeleteFunc(slices.Clone(book), func(c codebook.Column) bool { return c.Name == m.Outcome.Column && t.Source(c) == nil })
	values, err := t.Values(book)
	if err != nil {
		return nil, nil, err
	}
	for _, v := range append(slices.Clip(m.Variables), m.Outcome) {
		c, column := m.Codebook.Find(v.Column), transformed(v, values[v.Column])
		switch level := slices.Index(v.Levels, site); {
		case c == nil && v.Column == siteColumn && level >= 0:
			column = slices.Repeat([]float64{float64(level)}, t.Rows)
		case c == nil && v.Column == siteColumn:
			return nil, nil, fmt.Errorf("the model has the site as a term; say with `name` whose rows these are, of %s", spell.List(v.Levels, 30))
		case c == nil || c.Name != v.Column || !slices.Equal(c.LevelNames(), v.Levels):
			return nil, nil, errDamaged
		}
		if row := slices.Index(column, math.Inf(-1)); row >= 0 {
			return nil, nil, fmt.Errorf("%s: row %d: %s must be above 0 to have a log; correct or empty the cell", t.Name, t.RowNumber(row), spell.Quote(v.Column))
		}
		columns = append(columns, column)
	}
	columns, outcome = columns[:len(m.Variables)], columns[len(m.Variables)]
	if row := slices.IndexFunc(outcome, func(v float64) bool { return v > 1 || v < 1 && v != 0 }); row >= 0 && m.Classes != nil && m.Outcome.Levels == nil {
		return nil, nil, fmt.Errorf("%s: row %d: %s must be 0 or 1; correct or empty the cell", t.Name, t.RowNumber(row), spell.Quote(m.Outcome.Column))
	}
	if len(outcome) == 0 {
		outcome = nil
	}
	return columns, outcome, nil
}

func likeliest(probabilities []float64) int {
	return slices.Index(probabilities, slices.Max(probabilities))
}

// Cell spells a row's quantity or its likeliest class.
func (p *Predictions) Cell(row int) string {
	if p.classes == nil || p.rows[row] == nil {
		return p.Probability(row, 0)
	}
	return p.classes[likeliest(p.rows[row])]
}

// Probability spells that of a class in a row.
func (p *Predictions) Probability(row, class int) string {
	if p.rows[row] == nil {
		return ""
	}
	return strconv.FormatFloat(p.rows[row][class], 'g', -1, 64)
}
