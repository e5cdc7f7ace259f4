package service

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
)

// adder runs a job's machine of sums beside its engine, on the owner's goroutine. It reads
// the engine, and never changes it.
type adder struct {
	owner   *Owner
	machine *sums.Machine
	post    post
	files   sumsFiles
	saving  sync.WaitGroup

	// trainer is that of the session, if there is one, and held gives the round that it holds.
	trainer *engine.Trainer
	held    func() int
	seat    uint64
	// events have come since the last step.
	events []func()

	logged   string
	loggedAt time.Time
}

func newAdder(o *Owner, stored storedSums) *adder {
	return &adder{owner: o, post: post{owner: o}, machine: sums.New(o.engine.Self, o.engine.Timing, rand.Reader, stored.record, stored.totals)}
}

// withSums has the owner run event once the engine has taken its next step.
func (o *Owner) withSums(event func(*adder)) bool {
	return o.Do(func(*engine.Engine) { o.adder.events = append(o.adder.events, func() { event(o.adder) }) })
}

// OpenSums lets a trainer that has joined call sums. held does not wait for the owner.
func (o *Owner) OpenSums(t *engine.Trainer, held func() int) {
	o.withSums(func(a *adder) {
		if o.engine.Trains(t) {
			a.trainer, a.held = t, held
			a.machine.Open()
		}
	})
}

// Sum starts a call for a trainer that is in no other.
func (o *Owner) Sum(t *engine.Trainer, c *sums.Call) {
	closed := func() { c.Done(sums.Outcome{Err: engine.ErrClosed}) }
	taken := o.withSums(func(a *adder) {
		if a.trainer != t {
			closed()
			return
		}
		a.logged, a.loggedAt = "", time.Now()
		a.machine.Begin(c)
	})
	if !taken {
		closed()
	}
}

// CancelSum cuts a call short, unless it is over. The error says what it waited for.
func (o *Owner) CancelSum(c *sums.Call, cause error) {
	o.withSums(func(a *adder) {
		if waiting := a.machine.Waiting(); waiting != "" {
			cause = fmt.Errorf("%w, waiting for %s", cause, waiting)
		}
		a.machine.Cancel(c, cause)
	})
}

func (a *adder) step() {
	e, m := a.owner.engine, a.machine
	if a.trainer != nil && !e.Trains(a.trainer) {
		a.trainer, a.held = nil, nil
		m.Close(engine.ErrClosed)
	}
	events, pieces := a.events, a.post.take()
	a.events = nil
	if seat := e.Seat(); len(events)+len(pieces) > 0 || m.Busy() || seat != a.seat {
		a.look(seat)
	}
	for _, event := range events {
		event()
	}
	for _, p := range pieces {
		if msg := a.post.assemble(p); msg != nil {
			m.Receive(p.from, msg)
		}
	}
	for a.advance() {
	}
	if quiet := time.Since(a.loggedAt); quiet > 5*e.Timing.Beat {
		if waiting := m.Waiting(); waiting != "" && (waiting != a.logged || quiet > 30*e.Timing.Beat) {
			e.Log.Info().Msg("waiting for " + waiting)
			a.logged, a.loggedAt = waiting, time.Now()
		}
	}
}

// advance does what the machine says, and reports whether that has given it more to do.
func (a *adder) advance() (again bool) {
	e, m := a.owner.engine, a.machine
	acts := m.Advance(e.Host.Now())
	for _, out := range acts.Send {
		if tap := a.owner.service.env.Tap; tap != nil {
			tap(out)
		}
		if out.To == e.Self {
			m.Receive(e.Self, out.Message)
			again = true
		} else {
			a.post.send(out)
		}
	}
	if acts.Save != nil {
		a.saving.Go(func() {
			err := a.files.save(a.owner.service.folderOf(e.Job), acts.Save)
			a.owner.withSums(func(*adder) { m.Saved(err) })
		})
	}
	if acts.Keep != nil {
		a.files.newest.Store(acts.Keep)
		a.saving.Go(func() {
			if err := a.files.keep(a.owner.service.folderOf(e.Job)); err != nil {
				e.Log.Warn().Msg(err.Error())
			}
		})
	}
	return again
}

// look shows the machine the job as it is now.
func (a *adder) look(seat uint64) {
	e := a.owner.engine
	s := e.Roll()
	v := sums.View{Admitted: s.Trainers}
	if head := s.Head; head != nil {
		sp := e.Store.Spec(head.Spec)
		if v.Admitted = sp.Sites(); v.Admitted == nil {
			v.Admitted = slices.Compact(slices.Sorted(slices.Values(append(head.Trainers(), s.Trainers...))))
		}
		if a.seat = seat; seat != 0 && sp.Mode.Secure() {
			a.machine.SetSeat(seat)
		}
	}
	var members round.Members
	if seen := a.owner.seen; seen != nil {
		members = seen.Members
	}
	for _, p := range v.Admitted {
		_, member := members.Links[p]
		_, trains := slices.BinarySearch(s.Trainers, p)
		switch knows := members.Levels[p] >= round.Secure; {
		case member && knows && trains:
			v.Members, v.Trainers = append(v.Members, p), append(v.Trainers, p)
		case member && knows:
			v.Members = append(v.Members, p)
		case trains:
			v.Outdated = append(v.Outdated, p)
		}
	}
	// As for rounds: where all have left and one comes back, it waits for a majority.
	if seat != 0 {
		v.Left = slices.DeleteFunc(s.Leavers, func(p peer.ID) bool { return slices.Contains(s.Trainers, p) })
	}
	if v.Past = s.Offered; a.held != nil {
		v.Past = max(v.Past, a.held())
	}
	a.post.admit(v.Members)
	a.machine.SetView(v)
}

// close returns once nothing writes to the job's folder.
func (a *adder) close() {
	a.machine.Close(engine.ErrClosed)
	a.advance()
	a.saving.Wait()
}
