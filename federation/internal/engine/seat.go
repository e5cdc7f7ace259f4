package engine

import "github.com/libp2p/go-libp2p/core/peer"

// Trains reports whether t is this peer's trainer.
func (e *Engine) Trains(t *Trainer) bool { return t == e.trainer }

// Seat is this peer's term if the newest roster has it in that term, or else 0.
func (e *Engine) Seat() uint64 {
	if seat, _ := e.machine.Head().Seat(e.Self); e.machine.Seated() {
		return seat.Term
	}
	return 0
}

// Leavers lists the peers of that roster that have said goodbye.
func (e *Engine) Leavers() []peer.ID { return e.machine.Leavers() }
