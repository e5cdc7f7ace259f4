// Package commands defines the named commands that peers run for one another.
// It leaves registering and delivering them to package node.
package commands

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/weights"
)

// What can come of running a command, here or on another peer. Test with errors.Is.
var (
	// ErrUnknown means that the peer has no command of that name.
	ErrUnknown = errors.New("unknown command")
	// ErrFailed means that the handler returned an error.
	ErrFailed = errors.New("command failed")
	// ErrPanicked means that the handler panicked. The peer lives on.
	ErrPanicked = errors.New("command panicked")
)

// ErrExists is returned when a name is registered twice.
var ErrExists = errors.New("command is already registered")

// Message asks a peer to run a command.
type Message struct {
	// Command names the handler.
	Command string
	// Args may take 64 KiB in all.
	Args []string
	// Source is the peer that sent the message. The node sets it, and a handler
	// can trust it.
	Source peer.ID
	// Round is the sender's to use. The node only carries and logs it.
	Round int
	// Payload may take 1 MiB.
	Payload []byte
	// Weights may be as large as the receiver's memory. They go to each receiver in
	// chunks, and are never regossiped.
	Weights *weights.Partial
}

// Command is a named handler. Run is called from many goroutines at once.
type Command interface {
	// Name is what senders put in Message.Command.
	Name() string
	// Run returns the reply, which only a caller sees. ctx ends when the caller
	// gives up or the node closes. Pass it to whatever the handler sends.
	Run(ctx context.Context, m Message) ([]byte, error)
}

// Func makes a Command of a function.
func Func(name string, run func(context.Context, Message) ([]byte, error)) Command {
	if run == nil {
		return nil
	}
	return function{name, run}
}

type function struct {
	name string
	run  func(context.Context, Message) ([]byte, error)
}

func (f function) Name() string { return f.name }

func (f function) Run(ctx context.Context, m Message) ([]byte, error) { return f.run(ctx, m) }

// Counts says how a registered command has fared.
type Counts struct {
	// Executed counts the runs that have ended, however they ended.
	Executed uint64 `json:"executed"`
	// Failed counts those that returned an error or panicked.
	Failed uint64 `json:"failed"`
}
