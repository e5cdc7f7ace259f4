package engine

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// Trains reports whether t is this peer's trainer.
func (e *Engine) Trains(t *Trainer) bool { return t == e.trainer }

// Seat is this peer's term if the newest roster has it in that term, or else 0.
func (e *Engine) Seat() uint64 {
	if seat, _ := e.machine.Head().Seat(e.Self); e.machine.Seated() {
		return seat.Term
	}
	return 0
}

// Roll is who takes part in a job. Its lists are sorted.
type Roll struct {
	// Head is the newest round that is saved, or nil.
	Head *round.Manifest
	// Trainers are those alive, and Leavers the seats that have said goodbye.
	Trainers, Leavers []peer.ID
	// Offered is the round that this peer offers an update to, or 0.
	Offered int
}

// Roll costs much less than Snapshot.
func (e *Engine) Roll() Roll {
	r := Roll{Head: e.disk.saved.History.Head(), Trainers: e.machine.Trainers(), Leavers: e.machine.Leavers()}
	if e.machine.Offering() {
		r.Offered = e.machine.Head().Ref().Round + 1
	}
	return r
}
