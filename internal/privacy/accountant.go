package privacy

import (
	"fmt"
	"math"
	"math/cmplx"
	"sort"
	"strconv"

	"gonum.org/v1/gonum/dsp/fourier"
)

// The settings for which the accountant's numerical errors are covered.
const (
	MinDelta, MaxDelta = 1e-8, 1e-3
	MinRate            = 1e-4
	MaxSteps           = 100_000
	// A noise multiplier has three digits, and lies between these.
	minNoise, maxNoise = 0.3, 999
)

const (
	// reach is how many deviations of the noise are followed. Beyond lies a mass of 2e-23.
	reach = 10
	// fineness is the number of grid points to a deviation of one step's loss.
	fineness = 12
	// maxPoints bounds the grid, for one step and for all. A coarser one errs upwards.
	maxPoints = 1 << 21
	// logTail is the log of the mass that the sum of all losses may have on either side of its grid.
	logTail = -35
)

// Epsilon returns an ε that holds at delta for so many steps of the Gaussian mechanism with
// the multiplier noise, each on a Poisson sample at the rate, if a row is added or removed.
//
// It composes privacy-loss distributions by FFT. Every approximation errs upwards.
func Epsilon(noise, rate float64, steps int, delta float64) float64 {
	if steps == 0 {
		return 0
	}
	// This covers the masses beyond reach and logTail, and the rounding in the FFT's power.
	delta -= 1e-13 + 1e-15*float64(steps)
	g := gaussian{noise, rate}
	width := max(g.spread()/fineness, (g.loss(1+reach*noise)-g.loss(-reach*noise))/maxPoints)
	for ; ; width *= 2 {
		removed := g.losses(width)
		one, fits := removed.compose(steps)
		other, fitsToo := removed.reversed().compose(steps)
		if fits && fitsToo {
			return max(one.epsilon(delta), other.epsilon(delta))
		}
	}
}

// Calibrate returns the least noise multiplier for which [Epsilon] is at most epsilon.
func Calibrate(epsilon, rate float64, steps int, delta float64) (float64, error) {
	// The candidates are 0.300 to 0.999, 1.00 to 9.99, and so on.
	const first, count = 200, 4*900 - 200
	noise := func(i int) float64 {
		v, _ := strconv.ParseFloat(fmt.Sprintf("%de%d", 100+(first+i)%900, (first+i)/900-3), 64)
		return v
	}
	at := sort.Search(count, func(i int) bool { return Epsilon(noise(i), rate, steps, delta) <= epsilon })
	if at == count {
		return 0, fmt.Errorf("`epsilon` %v would take noise of over %d times the clip; raise it, or lower `steps` or `sampling-rate`", epsilon, maxNoise)
	}
	return noise(at), nil
}

// Shown rounds an ε up to three decimals.
func Shown(epsilon float64) float64 { return math.Ceil(epsilon*1000-1e-9) / 1000 }

// gaussian is one step at its worst: N(0, noise²) without the row, and with it that
// distribution moved by 1 if the row is drawn.
type gaussian struct{ noise, rate float64 }

// loss is the log of how much likelier the output x is with the row. It grows with x.
func (g gaussian) loss(x float64) float64 {
	return math.Log(1 - g.rate + g.rate*math.Exp((x-0.5)/(g.noise*g.noise)))
}

// output is the inverse of loss.
func (g gaussian) output(loss float64) float64 {
	return 0.5 + g.noise*g.noise*math.Log(max(math.Exp(loss)-(1-g.rate), 0)/g.rate)
}

// between is the chance of an output from a to b, with the row and without it.
func (g gaussian) between(a, b float64) (with, without float64) {
	normal := func(a, b float64) float64 {
		if a, b = a/g.noise/math.Sqrt2, b/g.noise/math.Sqrt2; b < 0 {
			a, b = -b, -a // the small tail keeps its digits
		}
		return (math.Erfc(a) - math.Erfc(b)) / 2
	}
	without = normal(a, b)
	return (1-g.rate)*without + g.rate*normal(a-1, b-1), without
}

// spread is about the standard deviation of the loss.
func (g gaussian) spread() float64 {
	var mean, square float64
	for x, step := -reach*g.noise, g.noise/8; x < 1+reach*g.noise; x += step {
		p, _ := g.between(x, x+step)
		loss := g.loss(x + step/2)
		mean, square = mean+p*loss, square+p*loss*loss
	}
	return math.Sqrt(square - mean*mean)
}

// losses is a distribution in which (first+i)·width has the chance mass[i].
type losses struct {
	width float64
	first int
	mass  []float64
}

func (d losses) at(i int) float64 { return float64(d.first+i) * d.width }

// losses puts the step on a grid. It splits the mass between two points among them, so that
// the chances with the row and without it both stay. The true outputs can be had from such
// ones by merging, so they tell no more (Doroshenko and others, "Connect the dots", 2022).
func (g gaussian) losses(width float64) losses {
	d := losses{width: width, first: int(math.Floor(g.loss(-reach*g.noise) / width))}
	d.mass = make([]float64, int(math.Ceil(g.loss(1+reach*g.noise)/width))-d.first+1)
	from := g.output(d.at(0))
	for i := range len(d.mass) - 1 {
		to := g.output(d.at(i + 1))
		with, without := g.between(from, to)
		upper := min(max((with-without*math.Exp(d.at(i)))/-math.Expm1(-width), 0), with)
		d.mass[i] += with - upper
		d.mass[i+1], from = upper, to
	}
	return d
}

// reversed is the distribution for the two tables in the other order.
func (d losses) reversed() losses {
	last := len(d.mass) - 1
	r := losses{d.width, -d.first - last, make([]float64, last+1)}
	for i, p := range d.mass {
		r.mass[last-i] = p * math.Exp(-d.at(i))
	}
	return r
}

// compose returns the distribution of a sum of n losses, unless that takes too many points.
func (d losses) compose(n int) (losses, bool) {
	low, high := d.bound(n, -1), d.bound(n, 1)
	size := 2
	for ; float64(size) <= high-low+2; size *= 2 {
		if size == maxPoints {
			return losses{}, false
		}
	}
	// The transform adds modulo its size, which does no harm where all the mass fits.
	wrap := func(point int) int { return point & (size - 1) }
	circle := make([]complex128, size)
	for i, p := range d.mass {
		circle[wrap(d.first+i)] += complex(p, 0)
	}
	fft := fourier.NewCmplxFFT(size)
	for i, c := range fft.Coefficients(circle, circle) {
		circle[i] = cmplx.Pow(c, complex(float64(n), 0))
	}
	fft.Sequence(circle, circle)
	sum := losses{d.width, int(math.Floor(low)), make([]float64, size)}
	for i := range sum.mass {
		sum.mass[i] = max(real(circle[wrap(sum.first+i)])/float64(size), 0)
	}
	return sum, true
}

// bound returns, by Chernoff's inequality, a point that a sum of n losses almost never
// passes, upwards if side is 1 and downwards if it is -1.
func (d losses) bound(n int, side float64) float64 {
	end := float64(d.first)
	if side > 0 {
		end += float64(len(d.mass) - 1)
	}
	best := side * end * float64(n)
	for t := 1.0; t*maxPoints > 1; t /= 2 {
		// With the end taken out, no term overflows. Adding the least float errs outwards.
		moment := 0.0
		for i, p := range d.mass {
			moment += p * math.Exp(t*side*(float64(d.first+i)-end))
		}
		best = min(best, float64(n)*side*end+(float64(n)*math.Log(moment+1e-300)-logTail)/t)
	}
	return side * best
}

// epsilon solves δ = E[1 - exp(ε - loss)], taken over the losses above ε.
func (d losses) epsilon(delta float64) float64 {
	// For an ε just below point i, that is above - scaled·exp(ε - loss at i).
	var above, scaled float64
	shrink := math.Exp(-d.width)
	for i := len(d.mass) - 1; ; i-- {
		above, scaled = above+d.mass[i], scaled*shrink+d.mass[i]
		if i == 0 || above-scaled*shrink > delta {
			return max(d.at(i)+math.Log((above-delta)/scaled), 0)
		}
	}
}
