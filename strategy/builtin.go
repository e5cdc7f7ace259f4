package strategy

import (
	"math"
	"slices"
)

type named string

func (n named) Name() string { return string(n) }

// momentum is FedAvgM or, with Nesterov's look ahead, DiLoCo's outer optimizer.
type momentum struct {
	named
	rate, decay float64
	nesterov    bool
}

func (momentum) Slots() int { return 1 }

func (o momentum) Step(_ int, model, mean []float64, state [][]float64) {
	m := state[0]
	for i := range model {
		d := mean[i] - model[i]
		m[i] = float64(o.decay*m[i]) + d
		step := m[i]
		if o.nesterov {
			step = d + float64(o.decay*m[i])
		}
		model[i] += float64(o.rate * step)
	}
}

// adaptive is FedAdam or FedYogi, which have no bias correction.
type adaptive struct {
	named
	rate, beta1, beta2, tau float64
	yogi                    bool
}

func (adaptive) Slots() int { return 2 }

func (o adaptive) Step(_ int, model, mean []float64, state [][]float64) {
	m, v := state[0], state[1]
	for i := range model {
		d := mean[i] - model[i]
		square := float64(d * d)
		m[i] = float64(o.beta1*m[i]) + float64((1-o.beta1)*d)
		switch gain := float64((1 - o.beta2) * square); {
		case !o.yogi:
			v[i] = float64(o.beta2*v[i]) + gain
		case v[i] < square:
			v[i] += gain
		case v[i] > square:
			v[i] -= gain
		}
		model[i] += o.rate * m[i] / (math.Sqrt(v[i]) + o.tau)
	}
}

// trimmed drops a share of the values at each end, but never the middle one or
// two. So a share of one half gives the median.
type trimmed struct {
	named
	share float64
}

func (t trimmed) Combine(values []float64) float64 {
	slices.Sort(values)
	// The margin keeps a product such as 0.29*100 from falling short of 29.
	drop := min(int(t.share*float64(len(values))+1e-9), (len(values)-1)/2)
	kept := values[drop : len(values)-drop]
	var mean float64
	for _, v := range kept {
		mean += v / float64(len(kept))
	}
	return mean
}
