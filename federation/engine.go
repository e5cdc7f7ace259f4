package federation

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

// engine drives one job's state machine: it feeds it messages, members and
// time, and carries out its actions.
type engine struct {
	*service
	name  string
	log   zerolog.Logger
	store *store.Store
	// life ends when the engine retires, and work counts its goroutines.
	life       context.Context
	end        context.CancelFunc
	work       sync.WaitGroup
	woken      chan struct{}
	inbox      []delivery
	inboxBytes int
	inboxM     sync.Mutex
	// introducer is the member that first spoke of the job. The service's lock guards it.
	introducer peer.ID

	// lock guards all below. Whoever changes the machine calls step before unlocking.
	lock      sync.Mutex
	machine   *round.Machine
	seen      *view
	announced map[peer.ID][]byte // each member's status, as last announced
	stored    store.Found        // what the state file holds
	resident  *round.Policy
	trainer   *trainer
	transfers map[*round.Task]*transfer
	reads     map[*transfer]bool // downloads for callers of Model
	sources   sources
	fresh     fresh
	handed    handed
	cut       cutShort
	ledger    ledger
	// stepped is closed, and replaced, after each step.
	stepped chan struct{}
	retired bool
}

type delivery struct {
	from peer.ID
	msg  round.Message
}

func (s *service) newEngine(name string, st *store.Store, found store.Found) *engine {
	e := &engine{
		service: s, name: name, store: st, log: s.node.Logger().With().Str("job", name).Logger(),
		woken: make(chan struct{}, 1), stepped: make(chan struct{}), transfers: map[*round.Task]*transfer{},
		stored: found, resident: found.Resident, sources: sources{}, reads: map[*transfer]bool{},
	}
	e.life, e.end = context.WithCancel(s.ctx)
	if seat, ok := found.Head.Seat(s.node.ID()); ok && found.Saved.Life == 0 {
		found.Saved.Life = seat.Life // the state file was lost
	}
	e.machine = round.New(s.node.ID(), name, s.timing, uint64(time.Now().UnixMicro()), found.Saved, st.History(), found.Accepted)
	if found.Resident != nil && found.Head != nil {
		e.resume(*found.Resident)
	}
	e.work.Go(e.run)
	e.wake()
	return e
}

func (e *engine) wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

// post queues a message. It never waits, not even for the disk.
func (e *engine) post(from peer.ID, msg round.Message, size int) {
	e.inboxM.Lock()
	if len(e.inbox) < maxQueued && e.inboxBytes < maxQueuedBytes {
		e.inbox, e.inboxBytes = append(e.inbox, delivery{from, msg}), e.inboxBytes+size
	}
	e.inboxM.Unlock()
	e.wake()
}

func (e *engine) run() {
	tick := time.NewTicker(e.timing.Beat / 5)
	defer tick.Stop()
	unwanted := time.Now()
	for {
		ticked := false
		select {
		case <-e.woken:
		case <-tick.C:
			ticked = true
		case <-e.life.Done():
			return
		}
		e.lock.Lock()
		if ticked {
			for task, t := range e.transfers {
				moved, waits := t.progress()
				e.machine.Progress(task, moved, waits)
			}
		}
		e.step()
		// Only the present state may end a job: a pause of any length says nothing about it.
		wanted := !ticked || e.wanted()
		if ticked && wanted {
			unwanted = time.Now()
		}
		e.lock.Unlock()
		if !wanted && time.Since(unwanted) > 6*e.timing.Stall {
			go func() { _ = e.retire(true) }()
			return
		}
	}
}

// wanted reports whether anything here or on any member concerns the job.
func (e *engine) wanted() bool {
	return e.trainer != nil || len(e.transfers) > 0 || e.machine.Head() != nil || e.machine.Accepted() != nil ||
		e.stored.Saved.Forgot > 0 || e.machine.Outlook().Known
}

// look gives the machine the newest view of the members, and their statuses.
func (e *engine) look() {
	v := e.view.Load()
	if v == e.seen || v.links == nil {
		return
	}
	e.seen = v
	e.machine.SetLinks(v.links)
	announced := make(map[peer.ID][]byte, len(v.members))
	for _, m := range v.members {
		data := m.State[statePrefix+e.name]
		announced[m.ID] = data
		if old, ok := e.announced[m.ID]; ok && bytes.Equal(old, data) || m.ID == e.node.ID() {
			continue
		}
		var status round.Status
		if data == nil {
			e.machine.Dropped(m.ID)
		} else if codec.Unmarshal(data, &status) == nil && status.Check() == nil && status.Peer == m.ID {
			e.machine.Announced(&status)
		}
	}
	e.announced = announced
}

// step lets the machine see all that has happened, and does what it says.
func (e *engine) step() {
	if e.retired {
		return
	}
	e.look()
	e.inboxM.Lock()
	inbox := e.inbox
	e.inbox, e.inboxBytes = nil, 0
	e.inboxM.Unlock()
	for _, d := range inbox {
		e.machine.Receive(d.from, d.msg)
		// A goodbye may come after the announcement that drops a forgotten job.
		if s := d.msg.Status; s != nil && s.Peer == d.from && s.Role != round.Trainer && e.announced[d.from] == nil {
			e.machine.Dropped(d.from)
		}
	}

	acts := e.machine.Advance(time.Since(e.started))
	for _, task := range acts.Stop {
		if t := e.transfers[task]; t != nil {
			t.cancel()
		}
	}
	if acts.Save != nil {
		if err := e.save(*acts.Save); err != nil {
			for _, task := range acts.Start {
				e.machine.Failed(task, "")
			}
			e.halt(err)
			return
		}
	}
	if acts.Announce != nil {
		if err := e.node.SetState(statePrefix+e.name, codec.Marshal(acts.Announce)); err != nil {
			e.log.Debug().Err(err).Msg("the job's status was not announced")
		}
	}
	for _, out := range acts.Send {
		e.service.post(out)
	}
	if acts.Dropped != nil {
		e.log.Warn().Int("round", acts.Commit.Round).Msg("the network was split, and this side's history lost; going on from the other side's model")
	}
	if acts.Commit != nil {
		e.committed(acts.Commit)
	}
	for _, task := range acts.Start {
		e.startTransfer(task)
	}
	if t := e.trainer; t != nil {
		e.inform(t, acts)
	}
	close(e.stepped)
	e.stepped = make(chan struct{})
}

// save writes the state file. If that fails, the machine goes back to what it holds.
func (e *engine) save(saved round.Saved) error {
	next := store.Found{State: store.State{Job: e.name, Saved: saved, Resident: e.resident}, Head: e.machine.Head(), Accepted: e.machine.Accepted()}
	if err := e.store.Save(next.State, next.Head, next.Accepted); err != nil {
		e.machine.Revert(e.stored.Saved, e.store.History(), e.stored.Accepted)
		return err
	}
	e.stored = next
	return nil
}

// halt takes this peer out of the job because its disk or its strategy failed. To the
// others that is a crash, which they survive.
func (e *engine) halt(err error) {
	e.log.Error().Msg(err.Error())
	e.dismiss(err)
	e.machine.Halt()
	e.step()
}

func (e *engine) committed(m *round.Manifest) {
	e.log.Debug().Int("round", m.Round).Stringer("hash", m.Model).Int("contributors", len(m.Contributors)).Msg("round committed")
	e.node.Notify(node.Event{Kind: node.RoundCommitted, Name: e.name, Round: m.Round})
	const several = 3
	for id, missed := range e.absences() {
		if missed == several || missed%(10*several) == 0 {
			e.log.Warn().Stringer("trainer", id).Msgf("a trainer has missed %d rounds in a row, so the model is not learning from its data", missed)
		}
	}
}

// unlocked runs do without the lock, which the caller holds.
func (e *engine) unlocked(do func()) {
	e.lock.Unlock()
	defer e.lock.Lock()
	do()
}

// await returns, with the lock held as on entry, once done holds.
func (e *engine) await(ctx context.Context, done func() bool) error {
	for !done() {
		stepped := e.stepped
		e.lock.Unlock()
		var err error
		select {
		case <-stepped:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-e.life.Done():
			err = ErrClosed
		}
		e.lock.Lock()
		if err != nil && !done() {
			return err
		}
	}
	return nil
}

// maxLinger bounds the whole of a linger, however steadily peers download.
const maxLinger = 10 * time.Minute

// linger waits while another peer needs this one to get the model: for as long
// as bytes move, or for a stall's time while none do.
func (e *engine) linger() {
	ctx, cancel := context.WithTimeout(context.Background(), maxLinger)
	defer cancel()
	e.lock.Lock()
	defer e.lock.Unlock()
	began := time.Now()
	moved, since, told := e.server.Moved.Load(), began, false
	_ = e.await(ctx, func() bool {
		if now := e.server.Moved.Load(); now != moved {
			moved, since = now, time.Now()
		}
		o := e.machine.Outlook()
		needed := len(o.Needy) > 0 || e.server.Sessions.Load() > 0 || o.Busy && time.Since(began) < e.timing.Stall
		if needed && !told && time.Since(began) > e.timing.Beat {
			e.log.Info().Msg("waiting for other peers to get the model before leaving")
			told = true
		}
		return !needed || time.Since(since) > e.timing.Stall
	})
}

// retire ends the engine. If it forgets, it also deletes what is stored.
func (e *engine) retire(forget bool) error {
	e.lock.Lock()
	again := e.retired
	e.dismiss(ErrClosed)
	e.retired = true
	e.lock.Unlock()
	if again {
		return nil
	}
	e.end()
	e.work.Wait()
	var err error
	if forget {
		_ = e.node.SetState(statePrefix+e.name, nil)
		err = e.store.Destroy()
	} else {
		e.store.Close()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.engines, e.name)
	return err
}
