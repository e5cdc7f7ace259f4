package analysis

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/weights"
)

// A glm's file has one tensor, and says in its metadata what that multiplies.
const glmKey, glmTensor = "p2pnode.glm", "coefficients"

// A storedGLM names variables by their place among its Variables, which lack the outcome.
type storedGLM struct {
	Version int    `json:"version"`
	Family  string `json:"family"`
	modelColumns
	Regressors []formula.Regressor `json:"regressors"`
	Offsets    []int               `json:"offsets,omitempty"`
}

// file returns a fitted model as safetensors.
func (m *linearModel) file(d *design, coefficients []float64) ([]byte, error) {
	outcome, variables := d.Variables[d.Outcome], slices.Delete(slices.Clone(d.Variables), d.Outcome, d.Outcome+1)
	place := func(v int) int {
		if v > d.Outcome {
			return v - 1
		}
		return v
	}
	stored := storedGLM{Version: 1, Family: m.family, modelColumns: m.modelColumns(outcome, variables), Regressors: d.Regressors()}
	if m.family == "binomial" {
		stored.Classes = eventClasses(outcome)
	}
	for _, r := range stored.Regressors {
		for i := range r.Parts {
			r.Parts[i].Variable = place(r.Parts[i].Variable)
		}
	}
	for _, v := range d.Offsets {
		stored.Offsets = append(stored.Offsets, place(v))
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	model := &weights.Model{Tensors: map[string]weights.Tensor{glmTensor: weights.Of(d.original(coefficients))}, Metadata: map[string]string{glmKey: string(text)}}
	_, err = model.WriteTo(&out)
	return out.Bytes(), err
}

// OpenGLM returns the model in a glm's file, or nil and no error for any other.
func OpenGLM(file *weights.Model) (*Model, error) {
	text, ok := file.Metadata[glmKey]
	if !ok {
		return nil, nil
	}
	var stored storedGLM
	err := json.Unmarshal([]byte(text), &stored)
	if stored.Version > 1 {
		return nil, fmt.Errorf("its model is stored in version %d, which this release cannot read; upgrade p2pnode", stored.Version)
	}
	used, mean := slices.Clone(stored.Offsets), families[stored.Family].mean
	for _, r := range stored.Regressors {
		for _, part := range r.Parts {
			used = append(used, part.Variable)
		}
	}
	coefficients, _ := weights.Values[float64](file.Tensors[glmTensor]) // none, if it fails
	if err != nil || mean == nil || len(coefficients) == 0 || len(coefficients) != len(stored.Regressors) || (len(stored.Classes) == 2) != (stored.Family == "binomial") ||
		slices.ContainsFunc(used, func(v int) bool { return v < 0 || v >= len(stored.Variables) }) {
		return nil, errDamaged
	}
	return &Model{stored.modelColumns, func(columns [][]float64, row int) []float64 {
		if slices.ContainsFunc(columns, func(c []float64) bool { return math.IsNaN(c[row]) }) {
			return nil
		}
		var eta float64
		var x [1]float64
		for j, r := range stored.Regressors {
			regress(x[:], r, columns, []int{row})
			eta += coefficients[j] * x[0]
		}
		for _, v := range stored.Offsets {
			eta += columns[v][row]
		}
		if stored.Family == "binomial" {
			return []float64{mean(-eta), mean(eta)}
		}
		return []float64{mean(eta)}
	}}, nil
}
