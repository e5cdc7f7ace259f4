package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/weights"
)

// tolerance is the promised error of an F32 mean, relative to the largest
// input at its position. In a secure job it is relative to the largest change in
// the tensor, and the result's rounding comes on top.
const tolerance = 1e-6

// A checker holds the trainers' receipts to the promises. It shares no
// arithmetic with the rounds that it checks.
type checker struct {
	dir         string          // where the trainers leave copies
	rounds      map[int]receipt // the first for each
	secure      bool
	checked     int       // rounds below this are known to be exact
	base        []float32 // the model of round checked-1
	contributed map[peer.ID]int
	jobID       string          // of the first receipt
	newest      map[peer.ID]int // the round of each peer's last receipt
}

func newChecker(dir string) *checker {
	return &checker{dir: dir, rounds: map[int]receipt{}, contributed: map[peer.ID]int{}, newest: map[peer.ID]int{}}
}

// checkNothingLost holds a receipt against the earlier ones of its peer.
func (c *checker) checkNothingLost(r receipt) error {
	m, had := r.Manifest, c.newest[r.Peer]
	if len(c.newest) == 0 {
		c.jobID = m.JobID
	}
	c.newest[r.Peer] = m.Round
	switch {
	case m.JobID != c.jobID:
		return fmt.Errorf("%s has changed its job ID from %s to %s, at round %d", r.Peer, c.jobID, m.JobID, m.Round)
	case m.Round < had:
		return fmt.Errorf("%s has gone back from round %d to round %d", r.Peer, had, m.Round)
	case r.Found == nil:
		return nil
	case *r.Found == "" && had > 0:
		return fmt.Errorf("%s had round %d, and found no model in its folder when it started again", r.Peer, had)
	}
	for round, earlier := range c.rounds {
		if round < had && earlier.Manifest.Hash == *r.Found {
			return fmt.Errorf("%s had round %d, and found only round %d in its folder when it started again", r.Peer, had, round)
		}
	}
	return nil
}

// add takes each peer's receipts in order, and those of different peers in any.
// Each round is checked once its parent has been.
func (c *checker) add(r receipt) error {
	if err := c.checkNothingLost(r); err != nil {
		return err
	}
	m := r.Manifest
	first, ok := c.rounds[m.Round]
	if !ok {
		first, c.rounds[m.Round] = r, r
	}
	if r.Digest != first.Digest || m.Hash != first.Manifest.Hash {
		return fmt.Errorf("round %d: %s was handed model %s, and %s model %s", m.Round, first.Peer, first.Digest, r.Peer, r.Digest)
	}
	if !slices.Equal(m.Contributors, first.Manifest.Contributors) {
		return fmt.Errorf("round %d: %s and %s were told of different contributors", m.Round, first.Peer, r.Peer)
	}
	if m.Round < c.checked {
		return c.discard(r)
	}
	for next, ok := c.rounds[c.checked]; ok; next, ok = c.rounds[c.checked] {
		if err := c.check(next); err != nil {
			return fmt.Errorf("round %d: %w", c.checked, err)
		}
		c.checked++
		if err := c.discard(next); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) discard(r receipt) error {
	if err := os.Remove(filepath.Join(c.dir, r.Digest)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (c *checker) check(r receipt) error {
	model, err := weights.ReadFile(filepath.Join(c.dir, r.Digest))
	if err != nil {
		return err
	}
	got, err := weights.Values[float32](model.Tensors[chaosTensor])
	if err != nil {
		return err
	}
	m, base := r.Manifest, c.base
	if c.base = got; m.Round == 0 {
		return nil
	}
	if parent := c.rounds[m.Round-1].Manifest.Hash; m.Parent != parent || len(got) != len(base) {
		return fmt.Errorf("its parent is %s, not the model of the round before, %s", m.Parent, parent)
	}
	var recipes []recipe
	var samples []float64
	var total int64
	for i, who := range m.Contributors {
		recipe := recipeOf(who.ID, m.Round)
		if slices.ContainsFunc(m.Contributors[:i], func(o weights.Contributor) bool { return o.ID == who.ID }) {
			return fmt.Errorf("%s is counted twice", who.ID)
		}
		if who.Samples != recipe.samples() {
			return fmt.Errorf("%s is listed with %d samples, and offered %d", who.ID, who.Samples, recipe.samples())
		}
		recipes, samples, total = append(recipes, recipe), append(samples, float64(who.Samples)), total+who.Samples
		c.contributed[who.ID]++
	}
	if total == 0 || total != m.Samples {
		return fmt.Errorf("its manifest claims %d samples, and its contributors have %d", m.Samples, total)
	}
	var largestChange float64
	for i := 0; c.secure && i < len(base); i++ {
		for _, recipe := range recipes {
			largestChange = max(largestChange, math.Abs(float64(recipe.value(i, base[i]))-float64(base[i])))
		}
	}
	for i, b := range base {
		var sum, largest float64
		for j, recipe := range recipes {
			v := float64(recipe.value(i, b))
			sum += v * samples[j]
			if v = math.Abs(v); v > largest {
				largest = v
			}
		}
		want, allowed := sum/float64(total), tolerance*largest
		if c.secure {
			allowed = tolerance*largestChange + math.Abs(want)/(1<<24)
		}
		if !(math.Abs(float64(got[i])-want) <= allowed) {
			return fmt.Errorf("value %d is %v, and the mean of its %d contributors is %v", i, got[i], len(recipes), want)
		}
	}
	return nil
}
