// Package engine runs one job on one peer. It feeds the round machine, carries out
// its actions, and takes a trainer's calls from offer to result.
//
// An Engine has one owner, which calls its methods one at a time, and Step after each
// batch of them. No method waits: whatever takes long, such as the disk, is work that
// goes to the Host, and comes back as one more event. Such work touches the store and
// what it was given, and never the Engine. The package starts no goroutine and reads no
// clock, so the simulator runs the very code that a node does.
//
// Streams, members and the table of jobs are left to package service.
package engine

import (
	"context"
	"io"
	"maps"
	"runtime"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// MaxJobs bounds the jobs that a peer trains or stores.
const MaxJobs = 64

// TicksPerBeat is how often the owner calls Tick.
const TicksPerBeat = 5

// Config is what stays the same for the life of an engine.
type Config struct {
	Self   peer.ID
	Job    string
	Timing round.Timing
	// Epoch should exceed that of any earlier process.
	Epoch uint64
	// MaxKept bounds, in bytes, a last round that is kept for trainers who missed it.
	MaxKept int64
	// Forgotten is the ID of a job of this name that the user has had this peer forget.
	Forgotten string
	Log       zerolog.Logger
	Store     *store.Store
	Host      Host
	// Entropy is the source of keys and seeds. It is safe for concurrent use.
	Entropy io.Reader
}

// Engine is one job on one peer. Only Inbox, Store and Check are safe for any but the owner.
type Engine struct {
	Config
	Inbox Inbox

	machine *round.Machine
	links   map[peer.ID][]peer.ID
	levels  map[peer.ID]round.Level
	// announces has the members whose announcement mentions the job.
	announces map[peer.ID]bool

	disk disk
	// resident is the policy of a trainer that stays one between calls, or nil.
	resident *round.Policy
	// trainer is nil unless the machine's role is that of a trainer.
	trainer  *Trainer
	delivery delivery
	// early has each member's last message about a sum other than that of opening.
	opening *opening
	early   map[peer.ID]*round.Opening

	calls     []*Call
	waiters   []*waiter
	transfers []*transfer
	// reads are downloads for callers of Model.
	reads []*progress
	// shunned says until when each link is avoided, as a download over it has failed.
	shunned map[[2]peer.ID]time.Duration
	// keepsNothing says that this peer has had no room for a last round.
	keepsNothing bool
	ledger       ledger
	rates        rates
	// alone counts the latest rounds in a row that had one contributor.
	alone int

	// closing says that no trainer is admitted any more, and forgotten that the files
	// are to go once the engine has stopped.
	closing, forgotten bool
	// ctx ends with Stop. working counts the work and sums that have yet to report.
	ctx     context.Context
	cancel  context.CancelFunc
	working int
	// idleTicks counts the ticks in a row at which nothing concerned the job.
	idleTicks int
}

// New returns an engine that takes up the job as it was found in the store.
func New(cfg Config, found store.Contents) *Engine {
	if seat, ok := found.History.Head().Seat(cfg.Self); ok && found.Saved.Term == 0 {
		found.Saved.Term = seat.Term // the record was lost
	}
	// With a clock that has jumped back, processes that could save nothing must still differ.
	cfg.Epoch = max(cfg.Epoch, found.Saved.Epoch+1+cfg.Host.Random()%1024)
	e := &Engine{
		Config: cfg, machine: round.New(cfg.Self, cfg.Job, cfg.Timing, cfg.Epoch, found.Record),
		announces: map[peer.ID]bool{}, shunned: map[[2]peer.ID]time.Duration{},
		disk: disk{saved: found}, resident: found.Resident, delivery: delivery{open: found.Open, lasting: true, delivered: found.Delivered},
	}
	e.machine.Decline(cfg.Forgotten)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if found.Resident != nil && found.History != nil {
		e.resume(*found.Resident)
	}
	return e
}

// SetMembers gives the members that take part in federation.
func (e *Engine) SetMembers(members round.Members) {
	e.links, e.levels = members.Links, members.Levels
	e.machine.SetMembers(members)
	maps.DeleteFunc(e.announces, func(p peer.ID, _ bool) bool { _, member := e.links[p]; return !member })
}

// Announced gives the status on a member's announcement, or nil if that has none.
func (e *Engine) Announced(p peer.ID, s *round.Status) {
	if s == nil {
		delete(e.announces, p)
		e.machine.Dropped(p)
		return
	}
	e.announces[p] = true
	e.machine.Announced(s)
}

// Tick lets time-outs run, and tells the machine how far its transfers have got.
func (e *Engine) Tick() {
	for _, t := range e.transfers {
		e.machine.Progress(t.task, t.moved(), t.waits())
	}
	for _, c := range e.calls {
		c.logWait()
	}
	e.explainRival()
	e.askForSeeds()
	if e.idleTicks++; e.needed() {
		e.idleTicks = 0
	}
}

// Step lets the machine see all that has happened, and does what it says.
//
// While a save is under way the machine stands still, so nothing leaves this peer that
// a restart would not find. For the same reason calls go on only from a step that has
// nothing to save.
func (e *Engine) Step() {
	for e.ctx.Err() == nil && !e.disk.saving {
		e.readInbox()
		acts := e.machine.Advance(e.Host.Now())
		for _, task := range acts.Stop {
			e.cancelTransfers(func(t *transfer) bool { return t.task == task })
		}
		if acts.Save != nil {
			e.save(acts)
			break
		}
		e.perform(acts)
		if e.maintainStore(); !e.wake(true) {
			return
		}
	}
	for e.wake(false) {
	}
}

func (e *Engine) readInbox() {
	for _, l := range e.Inbox.take() {
		if l.msg.Opening != nil {
			e.takeOpening(l.from, l.msg.Opening)
		}
		e.machine.Receive(l.from, l.msg)
		// A goodbye may come after the announcement that drops a forgotten job.
		if s := l.msg.Status; s != nil && s.Peer == l.from && s.Role != round.Trainer && !e.announces[l.from] {
			e.machine.Dropped(l.from)
		}
	}
}

// perform carries out actions whose Save, if any, is done.
func (e *Engine) perform(acts round.Actions) {
	if acts.Announce != nil {
		e.Host.Announce(acts.Announce)
	}
	for _, out := range acts.Send {
		e.Host.Send(out)
	}
	if acts.Commit != nil {
		e.reportCommit(acts.Commit, acts.Dropped)
	}
	for _, r := range acts.Refusals {
		e.Log.Warn().Msg(r.String())
	}
	for _, task := range acts.Start {
		if !task.Over() {
			e.startTransfer(task)
		}
	}
	if t := e.trainer; t != nil {
		e.inform(t, acts)
	}
}

// background has the host run work, which returns what the owner is to do next.
func (e *Engine) background(work func() (then func())) {
	e.working++
	e.Host.Go(func() func() {
		then := work()
		runtime.KeepAlive(work) // and so each heap.Block that it has been given
		return func() {
			e.working--
			then()
		}
	})
}

// attempt is background for work that gives only an error.
func (e *Engine) attempt(work func() error, then func(error)) {
	e.background(func() func() {
		err := work()
		return func() { then(err) }
	})
}
