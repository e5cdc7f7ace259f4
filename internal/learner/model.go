package learner

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/learner/mlp"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/weights"
)

// A Model is a trained network with the schema of its inputs.
type Model struct {
	Schema *schema.Schema
	net    *mlp.Net
}

// Open returns the model in weights that the built-in learner made.
func Open(m *weights.Model) (*Model, error) {
	s, err := schema.FromMetadata(m.Metadata)
	if err != nil {
		return nil, err
	}
	net, err := mlp.Open(m, s.Inputs(), s.Outputs())
	if err != nil {
		return nil, err
	}
	return &Model{Schema: s, net: net}, nil
}

// Predictions are a model's answers for a table.
type Predictions struct {
	Score  schema.Score // on the rows that have a label
	Counts schema.Counts

	schema                *schema.Schema
	values, probabilities []float32
}

// Predict predicts every row of a table, and if asked each class's probability.
func (m *Model) Predict(t *table.Table, probabilities bool) (*Predictions, error) {
	if probabilities && !m.Schema.Classifies() {
		return nil, fmt.Errorf("the model predicts a quantity, %q, which has no classes; leave out `probabilities`", m.Schema.Label.Name)
	}
	data, counts, err := m.Schema.Encode(t)
	if err != nil {
		return nil, err
	}
	p := &Predictions{Counts: counts, schema: m.Schema, values: m.net.Predict(data)}
	if probabilities {
		p.probabilities = m.net.Probabilities(data)
	}
	wild := func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }
	if slices.ContainsFunc(p.values, wild) || slices.ContainsFunc(p.probabilities, wild) {
		return nil, errors.New("the model's weights give no finite prediction; train it again with a smaller `lr`")
	}
	if p.Score = data.Score(p.values); probabilities {
		p.Score.AUC, p.Score.Brier = data.Rate(p.probabilities)
	}
	return p, nil
}

// Score returns the model's score on rows that its schema has encoded.
func (m *Model) Score(data *schema.Dataset) schema.Score {
	return data.Score(m.net.Predict(data))
}

// Cell returns a row's prediction, spelled as the label's column would have it.
func (p *Predictions) Cell(row int) string { return p.schema.Decode(p.values[row]) }

// Probability spells that of a class in a row.
func (p *Predictions) Probability(row, class int) string {
	return strconv.FormatFloat(float64(p.probabilities[row*p.schema.Outputs()+class]), 'g', -1, 32)
}
