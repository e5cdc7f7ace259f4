package sim

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// clock is virtual time, and the one source of chance.
type clock struct {
	rng *rand.Rand
	now time.Duration
	// agenda is a binary heap, with the next event first.
	agenda []event
	serial int
	// err is the first check that failed, which ends the run.
	err error
}

type event struct {
	at     time.Duration
	serial int
	// on is the process that the event happens in, or nil.
	on *process
	do func()
}

func (e *event) before(o *event) bool { return e.at < o.at || e.at == o.at && e.serial < o.serial }

func (c *clock) after(d time.Duration, do func()) { c.schedule(d, nil, do) }

// schedule and next do without container/heap, which would allocate for each event.
func (c *clock) schedule(d time.Duration, on *process, do func()) {
	c.serial++
	a := append(c.agenda, event{c.now + d, c.serial, on, do})
	for i := len(a) - 1; i > 0 && a[i].before(&a[(i-1)/2]); i = (i - 1) / 2 {
		a[i], a[(i-1)/2] = a[(i-1)/2], a[i]
	}
	c.agenda = a
}

func (c *clock) next() event {
	a := c.agenda
	first := a[0]
	a[0], a = a[len(a)-1], a[:len(a)-1]
	for i, child := 0, 1; child < len(a); i, child = child, 2*child+1 {
		if child+1 < len(a) && a[child+1].before(&a[child]) {
			child++
		}
		if !a[child].before(&a[i]) {
			break
		}
		a[i], a[child] = a[child], a[i]
	}
	c.agenda = a
	return first
}

// run goes on until done, a failed check or the deadline, and reports done.
func (c *clock) run(deadline time.Duration, done func() bool) bool {
	for c.err == nil && len(c.agenda) > 0 && c.agenda[0].at <= deadline {
		e := c.next()
		if c.now = e.at; e.on != nil {
			e.on.handle(e.do)
		} else {
			e.do()
		}
		if done() {
			return true
		}
	}
	if c.err == nil {
		c.now = deadline
	}
	return false
}

func (c *clock) between(lo, hi time.Duration) time.Duration {
	return lo + time.Duration(c.rng.Int64N(int64(hi-lo)+1))
}

func (c *clock) chance(p float64) bool { return p > 0 && c.rng.Float64() < p }

func pick[T any](c *clock, options ...T) T { return options[c.rng.IntN(len(options))] }

func (c *clock) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}
