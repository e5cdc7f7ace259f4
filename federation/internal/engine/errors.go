package engine

import (
	"errors"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/weights"
)

// Package federation exports these, and says what each means.
var (
	ErrMismatch   = weights.ErrMismatch
	ErrNoSamples  = weights.ErrNoSamples
	ErrPrivate    = fetch.ErrPrivate
	ErrBadUpdate  = errors.New("update refused")
	ErrInvalid    = errors.New("invalid job")
	ErrFinished   = errors.New("the job is finished")
	ErrTimeout    = errors.New("timed out")
	ErrUnknownJob = errors.New("unknown job")
	ErrBusy       = errors.New("the job is in use on this peer")
	ErrNotKept    = errors.New("the round is not kept")
	ErrClosed     = errors.New("this peer has left the job")
)

// ErrNoPart means that no member has any part in the job.
var ErrNoPart = errors.New("no member has a part in the job")

// unfit is a reason why this trainer cannot finish any attempt at the round.
type unfit struct{ error }

func (u unfit) Unwrap() error { return u.error }
