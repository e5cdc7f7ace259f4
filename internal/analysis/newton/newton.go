// Package newton maximizes a concave likelihood by Newton's method, and tells a maximum from
// estimates that grow without end. Given the same totals, every processor takes the same steps.
package newton

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	// MaxTries is the most points that one fit looks at.
	MaxTries = 100
	// Singular is the share of a column below which what is left of it counts as rounding.
	Singular = 1e-13
	// A fit ends with a step whose squared length, in standard errors, is below flat. The
	// error that this leaves is about as small. If such a step still moves the predictors
	// of the rows, whose squared changes add up to more than moving, the likelihood has no
	// maximum. Steps then change some row's predictor by about 1, for ever.
	flat   = 1e-9
	moving = 1e-3
)

// A Point is what the rows say of some coefficients.
type Point struct {
	Loss        float64 // minus the log-likelihood, plus any constant
	Score       []float64
	Information Matrix
}

// ErrTooFar is what a likelihood returns where it overflows. The step is then halved.
var ErrTooFar = errors.New("the likelihood overflows")

// A Failure is a fit that found no maximum.
type Failure struct {
	// Unbounded says that there is none, as opposed to none within MaxTries.
	Unbounded bool
	// Direction is the last step. It is nil if the information was singular at the start,
	// and Column is then the first that has none of its own.
	Direction []float64
	Column    int
}

func (f *Failure) Error() string { return fmt.Sprintf("no maximum was found in %d steps", MaxTries) }

// A Likelihood returns the point of some coefficients.
type Likelihood func(coefficients []float64) (Point, error)

// Once takes one step, which is all that a quadratic likelihood needs. See [Maximize].
func Once(start []float64, gram Matrix, at Likelihood) ([]float64, error) {
	p, err := at(start)
	if err != nil {
		return nil, err
	}
	l, _ := Cholesky(p.Information, gram, Singular)
	if len(l) < len(start) {
		return nil, &Failure{Column: len(l)}
	}
	return plus(start, l.Solve(p.Score)), nil
}

// Maximize returns the best coefficients, or else a [Failure] or the likelihood's error.
// gram is the design matrix's transpose times itself, with any weights of about 1 or more.
func Maximize(start []float64, gram Matrix, at Likelihood) ([]float64, error) {
	var step []float64
	best, loss := start, math.Inf(1)
	for range MaxTries {
		next := plus(best, step)
		p, err := at(next)
		// The slack is for the rounding of the loss, which near the end is more than its fall.
		if step != nil && (errors.Is(err, ErrTooFar) || err == nil && p.Loss > loss+float64(1e-7*(math.Abs(loss)+1))) {
			for i := range step {
				step[i] /= 2
			}
			continue
		} else if err != nil {
			return nil, err
		}
		l, _ := Cholesky(p.Information, gram, Singular)
		if len(l) < len(start) {
			return nil, &Failure{Unbounded: true, Direction: step, Column: len(l)}
		}
		if best, loss, step = next, p.Loss, l.Solve(p.Score); Dot(step, p.Score) < flat {
			if Dot(step, gram.Times(step)) > moving {
				return nil, &Failure{Unbounded: true, Direction: step}
			}
			return plus(best, step), nil
		}
	}
	return nil, &Failure{Direction: step}
}

func plus(a, b []float64) []float64 {
	sum := slices.Clone(a)
	for i, v := range b {
		sum[i] += v
	}
	return sum
}
