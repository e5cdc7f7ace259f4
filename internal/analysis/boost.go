package analysis

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/analysis/boost"
	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	defaultDepth, defaultRate = 6, 0.1
	// A study that gives no number of trees has early stopping find it.
	defaultTrees, defaultPatience = 1000, 20
	maxClasses                    = 100
)

// Boosting describes a model of gradient-boosted trees.
type Boosting struct {
	Trees   int    `json:"trees"` // for each class, if there are more than two
	Depth   int    `json:"depth"`
	Rate    Number `json:"rate"`
	MinLeaf int    `json:"min_leaf"`
	// EarlyStopping is how many trees that did not help on held-out rows end boosting, or 0.
	EarlyStopping int          `json:"early_stopping"`
	Importance    []Importance `json:"importance"` // the greatest first
}

// An Importance is a column's share of all that the splits have gained.
type Importance struct {
	Column string `json:"column"`
	Gain   Number `json:"gain"`
	Splits int    `json:"splits"`
}

func (s *Site) boost(a study.Analysis) (*task, error) {
	model, err := s.parse(a.Formula)
	switch {
	case err != nil:
		return nil, err
	case model.Outcome < 0 || len(model.Terms) == 0:
		return nil, errors.New("boost needs an outcome and columns to predict it from, as in disease ~ age + sex")
	case len(model.Offsets) > 0 || !model.Intercept || len(model.Terms[len(model.Terms)-1]) > 1:
		return nil, errors.New("trees find interactions by themselves, and take no offset or - 1; join the columns with +")
	case len(model.Variables[model.Outcome].Levels) > maxClasses:
		return nil, fmt.Errorf("the outcome has more than %d levels; join some", maxClasses)
	}
	outcome := model.Variables[model.Outcome]
	t := &task{needs: []need{{Variable: outcome}}, reveals: []string{
		"The sites learn how many rows lie in narrow ranges of each column, and for each branch of each tree, the count and the summed residuals of its rows in each bin of each column. A bin of a branch may hold one row, of an unknown site.",
		fmt.Sprintf("The trees are published. Each leaf rests on %d rows or more.", max(a.MinLeaf, s.policy.minCount)),
	}}
	var features []formula.Variable
	for _, term := range model.Terms {
		v := model.Variables[term[0]]
		features, t.needs = append(features, v), append(t.needs, need{Variable: v, optional: true})
	}
	t.run = func(ctx context.Context, f *frame, r *Result) error {
		r.Formula = model.String()
		return s.growTrees(ctx, a, outcome, features, f, r)
	}
	return t, s.planValidation(a, t)
}

func (s *Site) growTrees(ctx context.Context, a study.Analysis, outcome formula.Variable, features []formula.Variable, f *frame, r *Result) error {
	d := &boost.Data{Outcome: take(f.columns[0], f.rows)}
	for i, v := range features {
		d.Features, d.Columns = append(d.Features, boost.Feature{Name: v.String(), Levels: v.Levels}), append(d.Columns, take(f.columns[i+1], f.rows))
	}
	classes, err := s.classesOf(ctx, outcome, d.Outcome, r)
	if err != nil {
		return err
	} else if err := s.checkGaps(ctx, d); err != nil {
		return err
	}
	if err := s.joinRareLevels(ctx, d, r); err != nil {
		return err
	}
	d.Classes, r.Notes = len(classes), append(r.Notes, notesForXGBoost(d.Features)...)

	o := boost.Options{
		Rounds: a.Trees, Patience: a.EarlyStopping, Depth: cmp.Or(a.Depth, defaultDepth), Rate: cmp.Or(a.Rate, defaultRate),
		MinLeaf: int64(max(a.MinLeaf, s.policy.minCount)), MinCount: int64(s.policy.minCount),
	}
	if o.Rounds == 0 {
		o.Rounds, o.Patience = defaultTrees, cmp.Or(o.Patience, defaultPatience)
	}
	o.Progress = func(round int) { s.progress(fmt.Sprintf("tree %d of up to %d", round, o.Rounds)) }
	parts := []func(row int) bool{func(int) bool { return true }}
	h, err := s.holdout(ctx, a, classes, d.Outcome, r)
	if err != nil {
		return err
	}
	for part := 0; h != nil && part < len(h.names); part++ {
		parts = append(parts, func(row int) bool { return h.part[row] != part })
	}
	models, err := boost.Fit(ctx, s.sum, d, o, parts)
	if err != nil {
		return err
	}

	m := models[0]
	r.Boosting = &Boosting{Trees: m.Rounds(), Depth: o.Depth, Rate: Number(o.Rate), MinLeaf: int(o.MinLeaf), EarlyStopping: o.Patience}
	shares, splits := m.Importance()
	if slices.Max(splits) == 0 {
		return fmt.Errorf("no column splits the rows into leaves of %d or more that differ in the outcome; add columns or rows", o.MinLeaf)
	}
	for i, feature := range d.Features {
		r.Importance = append(r.Importance, Importance{feature.Name, Number(shares[i]), splits[i]})
	}
	slices.SortStableFunc(r.Importance, func(a, b Importance) int { return cmp.Compare(b.Gain, a.Gain) })
	if o.Patience > 0 && o.Rounds-m.Rounds() < o.Patience {
		r.Notes = append(r.Notes, fmt.Sprintf("Boosting reached its limit of %d trees while held-out rows still gained from more.", o.Rounds))
	}
	columns := s.modelColumns(outcome, features)
	columns.Classes = classes
	if m.Notes, err = json.Marshal(columns); err != nil {
		return err
	}
	file, err := m.Marshal()
	if r.Files = map[string][]byte{".json": file}; err != nil || h == nil {
		return err
	}
	for row, part := range h.part {
		for class, p := range models[1+part].Predict(d.Columns, row) {
			h.predicted[class][row] = p
		}
	}
	return s.scoreHoldout(ctx, h, r)
}

// joinRareLevels gives the rows of a small level, or a small number that lack one, the commonest
// level. Otherwise they would be what remains once trees have split off each of the others.
func (s *Site) joinRareLevels(ctx context.Context, d *boost.Data, r *Result) error {
	var all []int64
	starts := make([]int, len(d.Features))
	place := func(feature int, v float64) int {
		if math.IsNaN(v) {
			return len(d.Features[feature].Levels)
		}
		return int(v)
	}
	for i, f := range d.Features {
		if starts[i] = len(all); f.Levels != nil {
			all = append(all, make([]int64, len(f.Levels)+1)...)
			for _, v := range d.Columns[i] {
				all[starts[i]+place(i, v)]++
			}
		}
	}
	if len(all) == 0 {
		return nil
	} else if err := s.sum(ctx, all, nil); err != nil {
		return err
	}
	for i, f := range d.Features {
		if f.Levels == nil {
			continue
		}
		counts := all[starts[i]:][:len(f.Levels)+1]
		if !slices.ContainsFunc(counts, s.policy.small) {
			continue
		}
		commonest := slices.Index(counts, slices.Max(counts[:len(f.Levels)]))
		d.Columns[i] = slices.Clone(d.Columns[i])
		for row, v := range d.Columns[i] {
			if s.policy.small(counts[place(i, v)]) {
				d.Columns[i][row] = float64(commonest)
			}
		}
		r.Notes = append(r.Notes, fmt.Sprintf("Where fewer than %d rows have a level of %s, or lack one, the trees were grown as if they had its commonest.", s.policy.minCount, spell.Quote(f.Name)))
	}
	return nil
}

// notesForXGBoost warns of names that XGBoost's Python package would misread or refuse.
func notesForXGBoost(features []boost.Feature) (notes []string) {
	if slices.ContainsFunc(features, func(f boost.Feature) bool { return !spell.IsASCII(strings.Join(f.Levels, "")) }) {
		notes = append(notes, "XGBoost cannot match levels by name, since some are not ASCII. Give it each column's categories in the study's order, or its predictions will be wrong.")
	}
	if slices.ContainsFunc(features, func(f boost.Feature) bool { return strings.ContainsAny(f.Name, "[]<") }) {
		notes = append(notes, "XGBoost refuses a data frame whose columns have [, ] or < in their names. To use the trees there, rename those in the study.")
	}
	return notes
}

// classesOf returns an outcome's classes, or nil for a quantity. Numbers that are all 0 or 1
// are two classes.
func (s *Site) classesOf(ctx context.Context, outcome formula.Variable, values []float64, r *Result) ([]string, error) {
	classes := eventClasses(outcome)
	if outcome.Levels == nil {
		others := []int64{0}
		if outcome.Log || slices.ContainsFunc(values, func(v float64) bool { return v != 0 && v != 1 }) {
			others[0] = 1
		}
		if err := s.sum(ctx, others, nil); err != nil || others[0] > 0 {
			return nil, err
		}
	}
	counts := make([]int64, len(classes))
	for _, v := range values {
		counts[int(v)]++
	}
	if err := s.sum(ctx, counts, nil); err != nil {
		return nil, err
	}
	for i, class := range classes {
		if counts[i] < int64(s.policy.minCount) {
			return nil, fmt.Errorf("fewer than %d rows have %s; join that level with another, or remove it", s.policy.minCount, spell.Quote(outcome.Column+"="+class))
		}
	}
	if len(classes) < 2 {
		return nil, fmt.Errorf("%s has one level; give it two or more", spell.Quote(outcome.Column))
	} else if len(classes) == 2 {
		r.Events, r.Event = new(Count(counts[1])), eventName(outcome)
	}
	return classes, nil
}

// checkGaps refuses a column whose gaps would set one site's sums apart in the histograms.
func (s *Site) checkGaps(ctx context.Context, d *boost.Data) error {
	if s.policy.siteLevel {
		return nil
	}
	sites := make([]int64, 3*len(d.Columns)) // with any value, with any gap, and with only gaps
	for i, column := range d.Columns {
		if slices.ContainsFunc(column, func(v float64) bool { return !math.IsNaN(v) }) {
			sites[3*i] = 1
		}
		if slices.ContainsFunc(column, math.IsNaN) {
			sites[3*i+1], sites[3*i+2] = 1, 1-sites[3*i]
		}
	}
	if err := s.sum(ctx, sites, nil); err != nil {
		return err
	}
	for i, feature := range d.Features {
		if filled, gapped, empty := sites[3*i], sites[3*i+1], sites[3*i+2]; empty > 0 && filled > 0 && min(filled, gapped) < minHidden {
			return fmt.Errorf("%s is empty at %d of the sites, so trees would reveal their sums or the others'; leave it out, or accept that with site-level: true", spell.Quote(feature.Name), empty)
		}
	}
	return nil
}

// OpenTrees returns the model in the file that boost wrote.
func OpenTrees(data []byte) (*Model, error) {
	trees, err := boost.Unmarshal(data)
	if err != nil {
		return nil, err
	}
	m := &Model{predict: trees.Predict}
	matches := func(v formula.Variable, f boost.Feature) bool {
		return v.String() == f.Name && slices.Equal(v.Levels, f.Levels)
	}
	if json.Unmarshal(trees.Notes, &m.modelColumns) != nil || len(m.Classes) != trees.Classes || !slices.EqualFunc(m.Variables, trees.Features, matches) {
		return nil, errDamaged
	}
	return m, nil
}
