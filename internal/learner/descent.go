package learner

import (
	"context"
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/learner/mlp"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/weights"
)

// Beside its gradient, a row adds three numbers to a step: 1, whether it was predicted
// right, and its loss up to maxLoss. Each is scaled to at most tallyUnit, so they share the
// gradient's noise and lengthen the clip by 1%.
const (
	tallyUnit = mlp.Unit / 12
	maxLoss   = 5
)

const (
	gradientClip = 3
	// maxDrift, times the learning rate, bounds the deviation of all the noise in a weight.
	maxDrift = 0.04
)

// stepClip bounds what a row adds to a step.
var stepClip = math.Ceil(math.Sqrt(mlp.Unit*mlp.Unit + 3*tallyUnit*tallyUnit))

// A descent is DP-SGD, whose steps are the same at every site. It keeps nothing from round
// to round but the model, so a site that restarts or comes late needs no more than that.
type descent struct {
	Plan
	rate float64 // of learning
	// sum is [federation.Job.NoisySum].
	sum func(ctx context.Context, values map[string]weights.Tensor) (map[string]weights.Tensor, error)
}

// round takes the steps of a round on m, in place. The metrics are those of the rows that all
// sites drew. After an error, m has the steps that were taken.
func (d *descent) round(ctx context.Context, m *weights.Model, data *share, round int) (metrics map[string]float64, err error) {
	net, err := mlp.Open(m, data.schema.Inputs(), data.schema.Outputs())
	if err != nil {
		return nil, err
	}
	gradients, tallies := net.Clipped(), make([]float64, 3)
	first, end := d.Steps*(round-1)/d.Rounds, d.Steps*round/d.Rounds
	for step := first; step < end; step++ {
		total, err := d.sum(ctx, partOf(gradients, data.train, privacy.Sample(data.train.Len(), d.SamplingRate)))
		if err != nil {
			return nil, err
		}
		gradient, _ := weights.Values[float64](total["gradient"])
		tally, _ := weights.Values[float64](total["tally"])
		floats.AddScaled(tallies, 1.0/tallyUnit, tally)
		net.Move(-d.pace(step, tallies[0]/float64(step-first+1))/mlp.Unit, gradient)
	}
	// With fewer rows than this, the noise in an accuracy would have a deviation of over 4 points.
	rows, noise := tallies[0], d.Noise*stepClip/tallyUnit*math.Sqrt(float64(end-first))
	if rows < 40*noise {
		return nil, nil
	}
	metrics = map[string]float64{"loss": max(maxLoss*tallies[2]/rows, 0)}
	if data.schema.Classifies() {
		metrics["accuracy"] = min(max(tallies[1]/rows, 0), 1)
	} else {
		metrics["mse"] = 2 * metrics["loss"] * data.schema.Label.Scale * data.schema.Label.Scale
	}
	return metrics, nil
}

// partOf returns what a site's sample adds to a step, before the noise.
func partOf(gradients *mlp.Clipped, data *schema.Dataset, sample []int) map[string]weights.Tensor {
	tally := make([]float64, 3)
	gradients.Take(data, sample, gradientClip, func(loss float64, right bool) {
		if tally[0] += tallyUnit; right {
			tally[1] += tallyUnit
		}
		if loss > 0 { // which NaN is not
			tally[2] += math.Floor(min(loss/maxLoss, 1) * tallyUnit)
		}
	})
	return map[string]weights.Tensor{"gradient": weights.Of(gradients.Sum), "tally": weights.Of(tally)}
}

// pace is the factor on a step's sum of gradients, given the noised number of rows in it. It
// takes their mean, unless they are so few that the noise would carry the weights away. Over
// the second half of the steps it falls to zero, which averages the last noise out.
func (d *descent) pace(step int, rows float64) float64 {
	full := d.rate * min(1/max(rows, 1), maxDrift/(d.Noise*math.Sqrt(float64(d.Steps))))
	return full * min(1, 2*float64(d.Steps-step)/float64(d.Steps))
}
