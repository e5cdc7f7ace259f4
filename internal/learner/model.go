package learner

import (
	"errors"
	"math"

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

	schema *schema.Schema
	values []float32
}

// Predict predicts every row of a table.
func (m *Model) Predict(t *table.Table) (*Predictions, error) {
	data, counts, err := m.Schema.Encode(t)
	if err != nil {
		return nil, err
	}
	values := m.net.Predict(data)
	for _, v := range values {
		if v := float64(v); math.IsNaN(v) || math.IsInf(v, 0) {
			return nil, errors.New("the model's weights give no finite prediction; train it again with a smaller `lr`")
		}
	}
	return &Predictions{Score: data.Score(values), Counts: counts, schema: m.Schema, values: values}, nil
}

// Score returns the model's score on rows that its schema has encoded.
func (m *Model) Score(data *schema.Dataset) schema.Score {
	return data.Score(m.net.Predict(data))
}

// Cell returns a row's prediction, spelled as the label's column would have it.
func (p *Predictions) Cell(row int) string { return p.schema.Decode(p.values[row]) }
