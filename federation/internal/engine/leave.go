package engine

import (
	"fmt"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// maxLinger bounds the whole of a linger, however steadily peers download.
const maxLinger = 10 * time.Minute

// Leave says goodbye for t, if that is still this peer's trainer, and then calls done.
func (e *Engine) Leave(t *Trainer, done func()) {
	if t == e.trainer {
		e.resident = nil
	}
	e.sayGoodbye(t, done)
}

func (e *Engine) sayGoodbye(t *Trainer, done func()) {
	if t == nil || t != e.trainer {
		done()
		return
	}
	// A goodbye that shows an unsettled vote cannot lower the quorum for those
	// who lack that model, and a vote is usually settled at once.
	e.await(2*e.Timing.Beat, func() bool { return e.machine.Accepted() == nil }, func() {
		if t == e.trainer {
			e.dismiss(ErrClosed)
			e.machine.Leave()
		}
		e.await(e.Timing.Stall, always, done)
	})
}

// Abandon ends t's part with no goodbye, as a crash would.
func (e *Engine) Abandon(t *Trainer) {
	if t == e.trainer {
		e.dismiss(ErrClosed)
		e.machine.Halt()
	}
}

// Linger calls done once no other peer needs this one to get the model. It waits for
// as long as bytes move, or for a stall's time while none do.
func (e *Engine) Linger(done func()) {
	began := e.Host.Now()
	_, moved := e.Host.Serving()
	movedAt, logged := began, false
	e.machine.Leaving(true)
	e.await(maxLinger, func() bool {
		now, o := e.Host.Now(), e.machine.Outlook()
		sessions, total := e.Host.Serving()
		if total != moved {
			moved, movedAt = total, now
		}
		needed := len(o.Needy) > 0 || sessions > 0 || o.Busy && now-began < e.Timing.Stall
		if needed && !logged && now-began > e.Timing.Beat {
			e.Log.Info().Msg("waiting for other peers to get the model before leaving")
			logged = true
		}
		return !needed || now-movedAt > e.Timing.Stall
	}, func() {
		e.machine.Leaving(false)
		done()
	})
}

// Close says goodbye, lingers and stops. A resident trainer comes back at the next start.
func (e *Engine) Close() {
	e.closing = true
	e.sayGoodbye(e.trainer, func() { e.Linger(e.stop) })
}

// Forget says goodbye and stops, after which the job's files are to be deleted. It
// returns the job's ID, if it has one yet.
func (e *Engine) Forget() (jobID string, err error) {
	if !e.machine.Outlook().Known && !Worth(e.disk.saved.Record) {
		return "", ErrNoPart
	}
	if e.trainer != nil && e.trainer.owned {
		return "", fmt.Errorf("%w: stop its trainer first", ErrBusy)
	}
	e.closing, e.forgotten = true, true
	e.Leave(e.trainer, e.stop)
	return e.machine.Outlook().Newest.JobID, nil
}

// IsForgotten reports whether Release is to delete the job's files.
func (e *Engine) IsForgotten() bool { return e.forgotten }

// Retire forgets a job that concerns nobody, and reports whether it did. That rests on
// the present state alone. The wait before it only saves making the engine again.
func (e *Engine) Retire() bool {
	patience := int(6 * e.Timing.Stall / (e.Timing.Beat / TicksPerBeat))
	if e.idleTicks < patience && !e.machine.Superfluous() || e.closing || e.needed() {
		return false
	}
	e.closing, e.forgotten = true, true
	e.stop()
	return true
}

// needed reports whether anything, here or on any member, concerns the job.
func (e *Engine) needed() bool {
	if e.trainer != nil || len(e.calls) > 0 || len(e.waiters) > 0 || e.working > 0 {
		return true
	}
	if e.machine.Superfluous() {
		sessions, _ := e.Host.Serving()
		return sessions > 0
	}
	return Worth(e.disk.saved.Record) || e.machine.Outlook().Known
}

// Worth reports whether a record has anything to keep: a round, a vote, word of a lost one,
// or a key, which the others may have given a seat.
func Worth(r round.Record) bool {
	return r.Reached() >= 0 || r.Saved.ForgotBefore > 0 || r.Saved.Key != secure.PrivateKey{}
}

func (e *Engine) stop() {
	e.dismiss(ErrClosed)
	for _, c := range e.calls {
		e.Cancel(c, ErrClosed)
	}
	e.cancelTransfers(func(*transfer) bool { return true })
	e.cancel()
}

// Stopped reports whether the engine has ended, with all its calls and work. Its owner
// then calls Release, and nothing else.
func (e *Engine) Stopped() bool {
	return e.ctx.Err() != nil && e.working == 0 && len(e.calls) == 0 && len(e.waiters) == 0
}

// Release closes the store of a stopped engine, or deletes its files if the job is
// forgotten. It waits for the disk.
func (e *Engine) Release() error {
	if e.forgotten {
		e.Host.Announce(nil)
		return e.Store.Destroy()
	}
	release(e.disk.unnamed)
	e.delivery.first.set(holding{})
	return e.Store.Close()
}
