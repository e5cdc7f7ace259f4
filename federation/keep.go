package federation

import (
	"context"
	"fmt"
	"maps"
	"math"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Evaluate returns each score's mean over the sites, weighted by the samples that it was
// taken on. It is a [Job.Sum], so every site makes the same call and gets the same result,
// and in a secure job none sees another's scores. [History] shows the result with [Job.Round].
func (j *Job) Evaluate(ctx context.Context, scores map[string]float64, samples int64) (map[string]float64, error) {
	switch err := round.CheckMetrics(scores); {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
	case len(scores) == 0 || samples < 0:
		return nil, fmt.Errorf("%w: an evaluation takes at least one score, and a sample count that is not negative", ErrBadUpdate)
	case samples == 0 && j.cfg.Secure:
		return nil, fmt.Errorf("%w: in a secure job each site must score some samples, or the mean could give away the scores of those that do", ErrBadUpdate)
	}
	const prefix = "score "
	parts := map[string]weights.Tensor{"samples": weights.Of([]int64{samples})}
	for name, v := range scores {
		if parts[prefix+name] = weights.Of([]float64{v * float64(samples)}); math.IsInf(v*float64(samples), 0) {
			return nil, fmt.Errorf("%w: score %q is %v, which is too large to weigh by its samples", ErrBadUpdate, name, v)
		}
	}
	of := j.latest().Round
	total, err := j.Sum(ctx, parts)
	if err != nil {
		return nil, err
	}
	all, _ := weights.Values[int64](total.Values["samples"])
	if all[0] == 0 {
		return nil, fmt.Errorf("the evaluation of round %d: %w", of.Round, ErrNoSamples)
	}
	means := map[string]float64{}
	for name := range scores {
		sum, _ := weights.Values[float64](total.Values[prefix+name])
		means[name] = sum[0] / float64(all[0])
	}
	// The sum is spent, so an error here would have the caller repeat it out of step.
	if err := j.do(context.WithoutCancel(ctx), func(e *engine.Engine, done func(error)) { e.Score(of, maps.Clone(means), done) }); err != nil {
		j.node.Logger().Warn().Str("job", j.cfg.Name).Msgf("the evaluation of round %d is not in the history: %v", of.Round, err)
	}
	return means, nil
}

// Keep has a round's model stay on this peer's disk until the job is forgotten. [ModelAt]
// then gives it to any trainer. The peer must still store it, as it does [Job.Round] and, if
// it took part, the round before. It keeps up to 256 rounds.
func (j *Job) Keep(ctx context.Context, round int) error { return j.keep(ctx, round, false) }

// KeepOnly is Keep, and lets go of the rounds that this peer has kept before.
func (j *Job) KeepOnly(ctx context.Context, round int) error { return j.keep(ctx, round, true) }

func (j *Job) keep(ctx context.Context, at int, only bool) error {
	held := j.latest().Round
	return j.do(ctx, func(e *engine.Engine, done func(error)) { e.Keep(j.trainer, held, at, only, done) })
}

// Load is [ModelAt] for this job. It leaves [Job.Model] and [Job.Round] as they are.
func (j *Job) Load(ctx context.Context, round int) (*weights.Model, error) {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	model, _, err := ModelAt(ctx, j.node, j.cfg.Name, round)
	return model, err
}

// Finish ends the job for every site, at its newest round. Their calls of Average then give
// [ErrFinished], also after a restart, and whatever Config.Rounds says. Sums still work.
func (j *Job) Finish(ctx context.Context) error {
	return j.do(ctx, func(e *engine.Engine, done func(error)) { e.Finish(j.trainer, done) })
}

// do has the job's owner start on something, and waits until it is done.
func (j *Job) do(ctx context.Context, start func(e *engine.Engine, done func(error))) error {
	ctx, cancel := j.cfg.limit(ctx)
	defer cancel()
	done := make(chan error, 1)
	if !j.owner.Do(func(e *engine.Engine) { start(e, func(err error) { done <- err }) }) {
		return ErrClosed
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ModelAt is [Model] for one round. Members store the last two, and those that a trainer has
// had them keep. For any other the error is [ErrNotKept].
func ModelAt(ctx context.Context, n *node.Node, name string, at int) (*weights.Model, Manifest, error) {
	var model *weights.Model
	var of *round.Manifest
	err := query(ctx, n, name, func(e *engine.Engine, done func(error)) {
		e.ModelAt(ctx, at, func(m *weights.Model, manifest *round.Manifest, err error) {
			model, of = m, manifest
			done(err)
		})
	})
	if err != nil {
		return nil, Manifest{}, err
	}
	return model, public(of), nil
}
