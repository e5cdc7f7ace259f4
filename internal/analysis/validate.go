package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/internal/analysis/formula"
	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const foldSeed = 1

// A Validation scores each row's prediction by a model that was fitted without it.
type Validation struct {
	Folds int `json:"folds,omitempty"` // or else one site at a time was left out
	Score     // of all rows
	// Sites has the score of each site's rows, if sites were left out.
	Sites []Score `json:"sites,omitempty"`
}

// revealsRanks is for the dry run.
const revealsRanks = "To rank the predictions, the sites learn how many rows and events lie in narrow ranges of them. A range may hold one row, of an unknown site."

// planValidation adds to a model's task what its validation asks for and reveals.
func (s *Site) planValidation(a study.Analysis, t *task) error {
	switch {
	case a.LeaveSiteOut && slices.ContainsFunc(t.needs, func(n need) bool { return s.isSite(n.Variable) }):
		return errors.New("a model that has site as a term cannot predict a site that it has not seen; remove the term, or give validate a number of folds")
	case a.LeaveSiteOut:
		t.siteLevel = "validate: sites"
		t.reveals = append(t.reveals, "The same sums are made without each site in turn, which reveals that site's. Each site's scores are published.", revealsRanks)
	case a.Folds > 0:
		t.reveals = append(t.reveals, fmt.Sprintf("The same sums are made without each of %d folds in turn, and each fold has rows of all sites.", a.Folds), revealsRanks)
	}
	return nil
}

// A holdout is this site's rows in a validation. Those of each part are predicted by a model
// that is fitted to the others.
type holdout struct {
	folds   int      // 0 for sites
	names   []string // of the parts, for messages
	classes []string // nil for a quantity
	outcome []float64
	part    []int
	// predicted has the quantity, or the probability of each class, of every row.
	predicted [][]float64
}

// holdout returns nil for an analysis with no validation, or with a note for one in which
// some model would have rows of only one class.
func (s *Site) holdout(ctx context.Context, a study.Analysis, classes []string, outcome []float64, r *Result) (*holdout, error) {
	if !a.LeaveSiteOut && a.Folds == 0 {
		return nil, nil
	}
	h := s.divide(a, classes, outcome)
	if len(classes) != 2 {
		return h, nil
	}
	own := make([]int64, 2*len(h.names))
	for row, part := range h.part {
		own[2*part+int(outcome[row])] = 1
	}
	if err := s.sum(ctx, own, nil); err != nil {
		return nil, err
	}
	for class, name := range classes {
		var holders []string
		for part := range h.names {
			if own[2*part+class] > 0 {
				holders = append(holders, h.names[part])
			}
		}
		if len(holders) == 1 {
			r.Notes = append(r.Notes, fmt.Sprintf("The model could not be validated. Without %s, no row has the outcome %s; validate by folds, or by fewer.", holders[0], spell.Quote(name)))
			return nil, nil
		}
	}
	return h, nil
}

func (s *Site) divide(a study.Analysis, classes []string, outcome []float64) *holdout {
	h := &holdout{folds: a.Folds, classes: classes, outcome: outcome, part: slices.Repeat([]int{s.index}, len(outcome))}
	for range max(len(classes), 1) {
		h.predicted = append(h.predicted, make([]float64, len(outcome)))
	}
	if a.LeaveSiteOut {
		h.names = s.names
		return h
	}
	for row, fold := range pool.Folds(outcome, len(classes), a.Folds, foldSeed) {
		h.part[row] = int(fold)
	}
	for fold := range a.Folds {
		h.names = append(h.names, fmt.Sprint("fold ", fold+1))
	}
	return h
}

// validate rates a fitted model, and fits it again for each part of a validation. If one of
// those fits fails, the model stands, with a note.
func (m *linearModel) validate(ctx context.Context, a study.Analysis, f *frame, d *design, coefficients []float64, r *Result) error {
	outcome := take(m.columns[d.Outcome], f.rows)
	var classes []string
	if m.family == "binomial" {
		classes = eventClasses(d.Variables[d.Outcome])
		auc, err := scorer{m.sum, m.policy}.auc(ctx, outcome, m.predict(d, f.rows, coefficients), f.total)
		if r.AUC = &auc; err != nil {
			return err
		}
	}
	h, err := m.holdout(ctx, a, classes, outcome, r)
	if h == nil {
		return err
	}
	for part, name := range h.names {
		m.progress(fmt.Sprintf("validation %d of %d", part+1, len(h.names)))
		var kept, held []int
		for i, row := range f.rows {
			if h.part[i] == part {
				held = append(held, row)
			} else {
				kept = append(kept, row)
			}
		}
		d, coefficients, _, err := m.fit(ctx, kept, func(string) {})
		if _, stopped := errors.AsType[interruption](err); stopped {
			return err
		} else if err != nil {
			r.Notes = append(r.Notes, fmt.Sprintf("The model could not be validated. Without %s, %v.", name, err))
			return nil
		}
		predicted := m.predict(d, held, coefficients)
		for i := range f.rows {
			if h.part[i] == part {
				h.predicted[len(h.predicted)-1][i], predicted = predicted[0], predicted[1:]
			}
		}
	}
	err = m.scoreHoldout(ctx, h, r)
	if errors.Is(err, errNotFinite) {
		r.Validation, r.Notes, err = nil, append(r.Notes, "The model could not be validated, since it predicts no finite number for some held-out rows."), nil
	}
	return err
}

// eventClasses names no event and an event.
func eventClasses(outcome formula.Variable) []string {
	if outcome.Levels == nil {
		return []string{"0", "1"}
	}
	return outcome.Levels
}

func take(column []float64, rows []int) []float64 {
	if len(rows) == len(column) {
		return column
	}
	taken := make([]float64, len(rows))
	for i, row := range rows {
		taken[i] = column[row]
	}
	return taken
}

// scoreHoldout scores a holdout whose rows have all been predicted.
func (s *Site) scoreHoldout(ctx context.Context, h *holdout, r *Result) (err error) {
	s.progress("scores")
	v := &Validation{Folds: h.folds}
	if v.Score, err = (scorer{s.sum, s.policy}).score(ctx, h.classes, h.outcome, h.predicted); err == nil && h.folds == 0 {
		v.Sites, err = s.scoreSites(ctx, h)
	}
	r.Validation = v
	return err
}

func alone(context.Context, []int64, []float64) error { return nil }

// scoreSites has each site score its own rows, and tell the others only what may be published.
func (s *Site) scoreSites(ctx context.Context, h *holdout) ([]Score, error) {
	own, err := scorer{alone, s.policy}.score(ctx, h.classes, h.outcome, h.predicted)
	if err != nil {
		return nil, err
	}
	scores, counts, numbers := make([]Score, len(s.names)), []*Count{}, []*Number{}
	for i, name := range s.names {
		score := &scores[i]
		if *score = noScore(len(h.classes)); i == s.index {
			*score = own
		}
		score.Site, score.Calibration, score.Classes = name, nil, nil
		counts, numbers = append(counts, &score.Rows), append(numbers, &score.Observed, &score.Predicted, &score.Intercept, &score.Slope)
		if score.Ranking != nil {
			score.ROC = nil
			counts, numbers = append(counts, &score.Events), append(numbers, &score.AUC, &score.AUCLow, &score.AUCHigh, &score.Brier)
		} else {
			numbers = append(numbers, &score.RMSE, &score.MAE, &score.R2)
		}
	}
	// What is not shown travels as zeros, and so does all that is another site's.
	ints, floats := make([]int64, len(counts)+len(numbers)), make([]float64, len(numbers))
	for i, c := range counts {
		ints[i] = int64(*c - Suppressed)
	}
	for i, n := range numbers {
		if n.Shown() {
			ints[len(counts)+i], floats[i] = 1, float64(*n)
		}
	}
	if err := s.sum(ctx, ints, floats); err != nil {
		return nil, err
	}
	for i, c := range counts {
		*c = Count(ints[i]) + Suppressed
	}
	for i, n := range numbers {
		if *n = None(); ints[len(counts)+i] > 0 {
			*n = Number(floats[i])
		}
	}
	hideRemainder(scores, s.policy)
	return scores, nil
}

// hideRemainder keeps a site's suppressed score from being had as the total less the other
// sites'. It takes the scores from the smallest of those, until they have enough of each
// kind of row between them.
func hideRemainder(scores []Score, p policy) {
	rowsHidden := slices.ContainsFunc(scores, func(s Score) bool { return !s.Rows.Shown() })
	var shown []*Score
	hidden := false
	for i := range scores {
		if s := &scores[i]; s.Predicted.Shown() || s.Ranking != nil && s.Brier.Shown() {
			shown = append(shown, s)
		} else if s.Rows != 0 {
			hidden = true
		}
	}
	slices.SortStableFunc(shown, func(a, b *Score) int { return cmp.Compare(a.Rows, b.Rows) })
	var events, others Count
	for _, s := range shown {
		if enough := Count(p.minCount); !hidden || events >= enough && others >= enough {
			return
		}
		if s.Ranking != nil && s.Events.Shown() {
			events, others = events+s.Events, others+s.Rows-s.Events
		} else {
			events, others = s.Rows, s.Rows
		}
		// An AUC is a fraction of the pairs, and so gives the number of events back.
		if s.Observed, s.Predicted, s.Intercept, s.Slope = None(), None(), None(), None(); s.Ranking != nil {
			s.Ranking = noScore(2).Ranking
		} else {
			s.Errors = noScore(0).Errors
		}
		if rowsHidden {
			s.Rows = Suppressed
		}
	}
}
