package testnet

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat/distuv"
)

// minShare is the fewest rows that a peer gets, however skewed the split.
const minShare = 10

// A split says how unevenly the classes fall to the peers. The zero value
// deals them evenly.
type split struct {
	alpha  float64 // of a Dirichlet distribution
	labels int     // classes for each peer
}

func parseSplit(text string) (s split, err error) {
	switch kind, arg, _ := strings.Cut(text, ":"); {
	case text == "iid":
		return s, nil
	case kind == "dirichlet":
		if s.alpha, err = strconv.ParseFloat(arg, 64); err == nil && s.alpha > 0 && s.alpha <= 1e9 {
			return s, nil
		}
	case kind == "labels":
		if s.labels, err = strconv.Atoi(arg); err == nil && s.labels > 0 {
			return s, nil
		}
	}
	return s, fmt.Errorf("`split` is iid, dirichlet:A or labels:K, with A and K above 0, not %q", text)
}

// deal gives each row to one peer. The rows come grouped by class.
func (s split) deal(classes [][]int, peers int, rng *rand.Rand) ([][]int, error) {
	if n := len(classes); s.labels > n || s.labels > 0 && s.labels*peers < n {
		return nil, fmt.Errorf("%d peers cannot hold %d classes with %d each; use a `split` from labels:%d to labels:%d", peers, n, s.labels, (n+peers-1)/peers, n)
	}
	shares := make([][]int, peers)
	total := 0
	for class, rows := range classes {
		total += len(rows)
		bounds := floats.CumSum(make([]float64, peers), s.weights(class, len(classes), peers, rng))
		first := 0
		for i, bound := range bounds {
			end := int(math.Round(bound / bounds[peers-1] * float64(len(rows))))
			shares[i] = append(shares[i], rows[first:end]...)
			first = end
		}
	}
	if total < minShare*peers {
		return nil, fmt.Errorf("%d training rows are too few for %d peers, which need %d each; lower `peers`", total, peers, minShare)
	}
	for i := range shares {
		for len(shares[i]) < minShare {
			largest := 0
			for j := range shares {
				if len(shares[j]) > len(shares[largest]) {
					largest = j
				}
			}
			last := len(shares[largest]) - 1
			shares[i], shares[largest] = append(shares[i], shares[largest][last]), shares[largest][:last]
		}
	}
	for _, rows := range shares {
		slices.Sort(rows)
	}
	return shares, nil
}

// weights returns each peer's part of one class. At least one is above zero.
func (s split) weights(class, classes, peers int, rng *rand.Rand) []float64 {
	w := make([]float64, peers)
	for i := range w {
		switch {
		case s.alpha > 0:
			w[i] = distuv.Gamma{Alpha: s.alpha, Beta: 1, Src: rng}.Rand()
		case s.labels == 0, (class+classes-i*s.labels%classes)%classes < s.labels:
			w[i] = 1
		}
	}
	if floats.Sum(w) == 0 { // a tiny alpha underflows
		w[rng.IntN(peers)] = 1
	}
	return w
}
