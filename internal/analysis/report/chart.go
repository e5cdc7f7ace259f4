package report

import (
	"fmt"
	"math"
	"strings"
)

// styles is the number of colors and dashes that the page has for curves.
const styles = 7

// A chart is a figure with two axes, in the units of its SVG.
type chart struct {
	Caption, XLabel, YLabel                 string
	Width, Height, Left, Right, Top, Bottom float64
	XTicks, YTicks                          []tick
	Diagonal                                bool
	Curves                                  []curve
	Under                                   []strip // rows of text below the axis

	x, y axis
}

type tick struct {
	At   float64
	Text string
}

// A curve is one group's marks, with paths for its line and for what shows its uncertainty.
type curve struct {
	Label                string
	Style                int
	Line, Band, Whiskers string
	Dots                 []point
}

type point struct{ X, Y float64 }

type strip struct {
	Y     float64
	Style int
	Cells []tick
}

// An axis runs between two round numbers.
type axis struct{ low, high, step float64 }

var unitAxis = axis{0, 1, 0.2}

func axisOver(low, high float64) axis {
	if !(high > low) {
		low, high = low-1, low+1
	}
	step := math.Pow(10, math.Floor(math.Log10((high-low)/6)))
	for _, factor := range []float64{2, 2.5, 2} {
		if (high-low)/step > 6 {
			step *= factor
		}
	}
	return axis{math.Floor(low/step) * step, math.Ceil(high/step) * step, step}
}

func (a axis) share(v float64) float64 { return min(max((v-a.low)/(a.high-a.low), 0), 1) }

func (a axis) ticks(place func(float64) float64) (ticks []tick) {
	for i := range int(math.Round((a.high-a.low)/a.step)) + 1 {
		v := a.low + float64(i)*a.step
		ticks = append(ticks, tick{place(v), fixed(number(v), decimalsFor(number(a.step*1.01))-1)})
	}
	return ticks
}

func tenths(v float64) float64 { return math.Round(10*v) / 10 }

func newChart(width, height float64, x, y axis) *chart {
	c := &chart{Width: width, Height: height, Left: 62, Right: width - 18, Top: 10, Bottom: height - 46, x: x, y: y}
	c.XTicks, c.YTicks = x.ticks(c.placeX), y.ticks(c.placeY)
	return c
}

func (c *chart) placeX(v float64) float64 { return tenths(c.Left + c.x.share(v)*(c.Right-c.Left)) }
func (c *chart) placeY(v float64) float64 { return tenths(c.Bottom - c.y.share(v)*(c.Bottom-c.Top)) }

func (c *chart) at(x, y number) point { return point{c.placeX(float64(x)), c.placeY(float64(y))} }

// Middle is the center of the plot, for the axes' labels.
func (c *chart) Middle() point { return point{(c.Left + c.Right) / 2, (c.Top + c.Bottom) / 2} }

func (c *chart) add(k curve) {
	k.Style = len(c.Curves) % styles
	c.Curves = append(c.Curves, k)
}

// path joins points with straight lines.
func path(points ...point) string {
	var text strings.Builder
	verb := 'M'
	for i, p := range points {
		if i == 0 || p != points[i-1] {
			fmt.Fprintf(&text, "%c%g %g", verb, p.X, p.Y)
			verb = 'L'
		}
	}
	return text.String()
}
