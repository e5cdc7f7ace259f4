package engine

import (
	"errors"
	"syscall"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

const (
	// Rounds that follow each other closely are not all synced: after a sync the
	// disk rests for restFactor times as long, within these bounds.
	restFactor       = 20
	minRest, maxRest = time.Second, 30 * time.Second
	tidyEvery        = 200 * time.Millisecond
)

// disk is what the engine has asked of its store.
type disk struct {
	// saved is what the last save that succeeded wrote.
	saved store.Contents
	// hasSaved says that one has. Until then, saved is what was found in the folder.
	hasSaved bool
	// At most one save, one sync and one tidying are under way.
	saving, syncing, tidying        bool
	savingSince, nextSync, nextTidy time.Duration
	// unnamed holds the blobs of finished transfers, until a save has named those that
	// the machine took up.
	unnamed []*store.Lease
	// complaint is the last error in the background, which is not logged twice.
	complaint string
}

// save writes what the machine asks for, and only then carries out the other actions.
func (e *Engine) save(acts round.Actions) {
	next := store.Contents{Job: e.Job, Record: *acts.Save, Resident: e.resident, Open: e.delivery.toSave(), Delivered: e.delivery.delivered}
	st, leases := e.Store, e.disk.unnamed
	e.disk.saving, e.disk.savingSince, e.disk.unnamed = true, e.Host.Now(), nil
	e.background(func() func() {
		err := st.Save(next)
		return func() {
			e.disk.saving = false
			release(leases)
			if err == nil {
				e.disk.saved, e.disk.hasSaved = next, true
				e.perform(acts)
				return
			}
			for _, task := range acts.Start {
				e.machine.Failed(task, "")
			}
			if e.machine.Revert(e.disk.saved.Record); !e.disk.hasSaved {
				e.machine.Doubt()
			}
			e.halt(err)
		}
	})
}

func release(leases []*store.Lease) {
	for _, l := range leases {
		l.Release()
	}
}

// halt takes this peer out of the job because its disk or its strategy failed. To the
// others that is a crash, which they survive.
func (e *Engine) halt(err error) {
	e.Log.Error().Msg(err.Error())
	e.dismiss(err)
	e.machine.Halt()
	e.tellOfDisk(err)
}

// tellOfDisk lets the members know if err is of this peer's disk. They learn no path.
func (e *Engine) tellOfDisk(err error) {
	if _, ours := errors.AsType[store.WriteError](err); !ours {
		return
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		e.machine.DiskFailed("its disk is full")
	} else {
		e.machine.DiskFailed("it cannot write to its disk")
	}
}

// maintainStore has the store sync, and delete what the state that is saved right now
// does not need.
func (e *Engine) maintainStore() {
	d, st, now := &e.disk, e.Store, e.Host.Now()
	release(d.unnamed)
	d.unnamed = nil
	maySync, mayTidy := !d.syncing && now >= d.nextSync, !d.tidying && now >= d.nextTidy
	if !maySync && !mayTidy {
		return
	}
	sync, tidy := st.Due()
	if sync && maySync {
		d.syncing = true
		e.chore(st.Sync, func(err error) {
			d.syncing, d.nextSync = false, e.Host.Now()+min(max(restFactor*(e.Host.Now()-now), minRest), maxRest)
			if err == nil && d.saved.History.Head().Secure() {
				d.nextSync = 0 // the next vote would have to wait for it
			}
		})
	}
	if tidy && mayTidy {
		d.tidying = true
		e.chore(st.Tidy, func(error) { d.tidying, d.nextTidy = false, e.Host.Now()+tidyEvery })
	}
}

// chore is background work whose failure harms nothing but the disk's free space.
func (e *Engine) chore(work func() error, then func(error)) {
	e.attempt(work, func(err error) {
		if err != nil && err.Error() != e.disk.complaint {
			e.disk.complaint = err.Error()
			e.Log.Warn().Msg(e.disk.complaint)
		}
		then(err)
	})
}
