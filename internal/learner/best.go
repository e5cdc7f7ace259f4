package learner

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/node"
)

// scoreWait bounds the wait for the other sites' scores of the last model, which is not
// worth holding that model back for.
const scoreWait = 10 * time.Second

// metricsOf gives the one figure by which rounds are compared, or none.
func metricsOf(score schema.Score) map[string]float64 {
	switch {
	case score.Accuracy != nil:
		return map[string]float64{"accuracy": *score.Accuracy}
	case score.RMSE != nil:
		return map[string]float64{"mse": *score.RMSE * *score.RMSE} // means of squares combine, and their roots do not
	}
	return map[string]float64{}
}

// A Pooled is a model's score on the held-out rows of all sites.
type Pooled struct {
	Accuracy *float64 `json:"accuracy,omitempty"`
	RMSE     *float64 `json:"rmse,omitempty"`
}

// pooledOf is the inverse of metricsOf, or nil.
func pooledOf(metrics map[string]float64) *Pooled {
	if v, ok := metrics["accuracy"]; ok {
		return &Pooled{Accuracy: &v}
	} else if v, ok := metrics["mse"]; ok && v >= 0 {
		return &Pooled{RMSE: new(math.Sqrt(v))}
	}
	return nil
}

func (p *Pooled) beats(other *Pooled) bool {
	return p != nil && (other == nil || p.Accuracy != nil && other.Accuracy != nil && *p.Accuracy > *other.Accuracy ||
		p.RMSE != nil && other.RMSE != nil && *p.RMSE < *other.RMSE)
}

// bestRound goes by the manifests, which all sites share. Each has the score of the model
// before it. The score is nil if no round has one yet.
func bestRound(history []federation.Manifest) (round int, score *Pooled) {
	for _, m := range history {
		if p := pooledOf(m.Metrics); m.Round > 1 && p.beats(score) {
			round, score = m.Round-1, p
		}
	}
	return round, score
}

// stopEarly keeps the best round, and ends the job once its patience has run out.
func (s *Site) stopEarly(ctx context.Context, n *node.Node, job *federation.Job) error {
	history, err := federation.History(ctx, n, job.Manifest().Job)
	if err != nil {
		return err
	}
	best, score := bestRound(history)
	switch since := job.Round() - 1 - best; {
	case score == nil:
	case since == 0:
		// A site that has skipped the round leaves that to those who contributed to the next.
		if err := job.KeepOnly(ctx, best); !errors.Is(err, federation.ErrNotKept) {
			return err
		}
	case since >= s.cfg.Patience:
		return job.Finish(ctx)
	}
	return nil
}

// conclude gives a summary its model and scores. fresh says that the last round has only
// just ended, with this site in its roster, so that the others wait for its score.
func (s *Site) conclude(ctx context.Context, n *node.Node, job *federation.Job, data *share, sum *Summary, fresh bool, log zerolog.Logger) error {
	history, err := federation.History(ctx, n, sum.Job)
	if err != nil {
		return err
	}
	sum.Model, sum.AllSites = job.Model(), pooledOf(history[len(history)-1].Evaluation)
	// If the model was still getting better at the end, the last is taken for the best.
	if best, score := bestRound(history); s.cfg.Patience > 0 && score != nil && best < sum.Round-1 {
		if sum.Model, err = job.Load(ctx, best); err != nil {
			return err
		}
		sum.Best, sum.AllSites, fresh = best, score, false
	}
	model, err := Open(sum.Model)
	if err != nil {
		return err
	}
	if sum.HeldOut = model.Score(data.held); !fresh || s.cfg.Holdout == 0 {
		return nil
	}

	scores, rows := metricsOf(sum.HeldOut), int64(sum.HeldOut.Rows)
	switch {
	case rows > 0:
	case s.cfg.Columns.Masked:
		// A masked mean needs every site's score. With another name, all learn so at once.
		scores, rows = map[string]float64{"no held-out rows": 0}, 1
	case data.schema.Classifies():
		scores["accuracy"] = 0
	default:
		scores["mse"] = 0
	}
	waiting, cancel := context.WithTimeoutCause(ctx, scoreWait, federation.ErrTimeout)
	defer cancel()
	if means, err := job.Evaluate(waiting, scores, rows); err == nil {
		sum.AllSites = pooledOf(means)
	} else if ctx.Err() == nil && !errors.Is(err, federation.ErrNoSamples) {
		log.Info().Msg("the last model has no score over all sites: " + err.Error())
	}
	return nil
}
