// Package receipt lets a caller that passes a model on, as the HTTP API does, tell
// the federation whether it arrived. A call whose context asks for a receipt counts
// as cut short until that is confirmed, and so can be made again without harm.
//
// What makes a delivery is left to the caller, and what follows from one to the
// federation.
package receipt

import (
	"context"
	"sync"
)

// Receipt stands for the delivery of one call's result. Its methods are safe for concurrent use.
type Receipt struct {
	// WantsFile asks for the name of the stored model in place of the model. If the call
	// has set File, that stays as it is until Confirm, or the trainer's next call.
	WantsFile bool
	File      string

	// mu is held while the effects run, so that every Confirm returns after them.
	mu        sync.Mutex
	confirmed bool
	effects   []func()
}

type key struct{}

// Ask returns a context for one call, and the receipt for that call's result.
func Ask(ctx context.Context) (context.Context, *Receipt) {
	r := &Receipt{}
	return context.WithValue(ctx, key{}, r), r
}

// Asked returns the receipt that a context asks for, or nil.
func Asked(ctx context.Context) *Receipt {
	r, _ := ctx.Value(key{}).(*Receipt)
	return r
}

// Confirm says that the result has arrived. It has taken effect when it returns.
// It does nothing the second time, or if the call failed.
func (r *Receipt) Confirm() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirmed = true
	for _, effect := range r.effects {
		effect()
	}
	r.effects = nil
}

// OnConfirm has Confirm run effect, or runs it now if Confirm has been called.
// The effect must not use the receipt.
func (r *Receipt) OnConfirm(effect func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.confirmed {
		effect()
	} else {
		r.effects = append(r.effects, effect)
	}
}
