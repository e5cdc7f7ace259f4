package testnet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/weights"
)

// PoisonScale is how many times its true change a poisoned peer moves the
// weights, in the opposite direction.
const PoisonScale = 10

const (
	maxSlowdown = 1000
	maxPace     = time.Hour
)

// A Trial makes some peers slow or poisoned, and times the way to an accuracy,
// so that modes can be compared. The first peer is neither, and keeps the time.
// The poisoned ones follow it, and the slow ones come last.
type Trial struct {
	Slow     int
	Slowdown float64
	// Pace is how long a round's training takes at a peer that is not slow. A
	// peer waits out the rest, as if it had a machine to itself. Zero leaves
	// each peer the time that it does take.
	Pace     time.Duration
	Poisoned int
	Target   float64 // an accuracy, or zero
}

func (t Trial) check(peers int) error {
	switch {
	case t.Slow < 0 || t.Slow >= peers:
		return fmt.Errorf("`slow` is %d; with `peers` %d give 0 to %d", t.Slow, peers, peers-1)
	case t.Poisoned < 0 || t.Poisoned >= peers:
		return fmt.Errorf("`poisoned` is %d; with `peers` %d give 0 to %d", t.Poisoned, peers, peers-1)
	case t.Slow > 0 && !(t.Slowdown >= 1 && t.Slowdown <= maxSlowdown):
		return fmt.Errorf("`slowdown` is %v; give a factor from 1 to %d", t.Slowdown, maxSlowdown)
	case t.Pace < 0 || t.Pace > maxPace:
		return fmt.Errorf("`pace` is %v; give a time up to %v, such as 100ms", t.Pace, maxPace)
	case !(t.Target >= 0 && t.Target <= 1):
		return fmt.Errorf("`target` is %v; give an accuracy from 0 to 1, such as 0.93", t.Target)
	}
	return nil
}

// A Part is what one peer does in a trial. The zero Part is a plain peer's.
type Part struct {
	Pace     time.Duration
	Slowdown float64
	Poisoned bool
	Target   float64
	Test     string // the file of rows on which to reach Target
}

func (t Trial) part(i, peers int, test string) Part {
	p := Part{Pace: t.Pace, Poisoned: i >= 1 && i <= t.Poisoned}
	if i >= peers-t.Slow {
		p.Slowdown = t.Slowdown
	}
	if i == 0 && t.Target > 0 {
		p.Target, p.Test = t.Target, test
	}
	return p
}

// Reached tells of the first model with the target's accuracy.
type Reached struct {
	Round   int     `json:"round"`
	Seconds float64 `json:"seconds"` // since the starting model
}

// An outcome is a line of a training peer's standard output: word that it has
// reached the target, or else its summary.
type outcome struct {
	Reached   *Reached `json:"reached"`
	BytesSent uint64   `json:"bytes_sent,omitempty"`
	*federation.Privacy
}

// Hooks make a site play the part. It reports on out when it reaches the target.
func (p Part) Hooks(out io.Writer) (learner.Hooks, error) {
	hooks := learner.Hooks{Train: p.train}
	if p.Target == 0 {
		return hooks, nil
	}
	rows, err := table.Open(p.Test, table.Options{})
	hooks.Handed = (&stopwatch{target: p.Target, rows: rows, out: out}).handed
	return hooks, err
}

func (p Part) train(ctx context.Context, m *weights.Model, train func() error) error {
	began := time.Now()
	var base *weights.Model
	if p.Poisoned {
		base = m.Clone()
	}
	if err := train(); err != nil {
		return err
	}
	if p.Poisoned {
		if err := poison(m, base); err != nil {
			return err
		}
	}
	lasts := float64(cmp.Or(p.Pace, time.Since(began))) * max(p.Slowdown, 1)
	select {
	case <-time.After(time.Until(began.Add(time.Duration(lasts)))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func poison(update, base *weights.Model) error {
	for name, tensor := range update.Tensors {
		values, err := weights.Values[float32](tensor)
		if err != nil {
			return err
		}
		before, err := weights.Values[float32](base.Tensors[name])
		if err != nil {
			return err
		}
		for i, was := range before {
			values[i] = was - PoisonScale*(values[i]-was)
		}
	}
	return nil
}

// A stopwatch scores each model until one is good enough.
type stopwatch struct {
	target  float64
	rows    *table.Table
	out     io.Writer
	test    *schema.Dataset
	began   time.Time
	stopped bool
}

func (s *stopwatch) handed(round int, m *weights.Model) error {
	if s.stopped {
		return nil
	}
	now := time.Now()
	model, err := learner.Open(m)
	if err != nil {
		return err
	}
	if s.test == nil {
		if s.test, _, err = model.Schema.Encode(s.rows); err != nil {
			return err
		}
		s.began = now
	}
	if score := model.Score(s.test); score.Accuracy == nil || *score.Accuracy < s.target {
		return nil
	}
	s.stopped = true
	return json.NewEncoder(s.out).Encode(outcome{Reached: &Reached{round, now.Sub(s.began).Seconds()}})
}
