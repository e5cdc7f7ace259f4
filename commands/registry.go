package commands

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/internal/wire"
)

// maxCommands keeps a peer's announcement, which lists them, within its limit.
const maxCommands = 1024

// Counts says how a registered command has fared.
type Counts struct {
	// Executed counts the runs that have ended, however they ended.
	Executed uint64 `json:"executed"`
	// Failed counts those that returned an error or panicked.
	Failed uint64 `json:"failed"`
}

// Registry holds commands by name. The zero value is ready, and is safe for
// concurrent use.
type Registry struct {
	mu      sync.RWMutex
	entries map[string]*entry
}

type entry struct {
	Command
	executed, failed atomic.Uint64
}

// Register adds c. A name has up to 128 bytes that print, and a registry holds
// up to 1,024 commands.
func (r *Registry) Register(c Command) error {
	if c == nil {
		return errors.New("register: the command has no handler")
	}
	name := c.Name()
	if err := wire.CheckName(name); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries[name] != nil {
		return fmt.Errorf("%w: %q; unregister it first", ErrExists, name)
	}
	if len(r.entries) >= maxCommands {
		return fmt.Errorf("register %q: a peer serves at most %d commands", name, maxCommands)
	}
	if r.entries == nil {
		r.entries = map[string]*entry{}
	}
	r.entries[name] = &entry{Command: c}
	return nil
}

// Unregister removes a command and its counts. Runs under way go on.
func (r *Registry) Unregister(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, name)
}

// Has reports whether name is registered.
func (r *Registry) Has(name string) bool { return r.find(name) != nil }

func (r *Registry) find(name string) *entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.entries[name]
}

// Names lists the commands in order.
func (r *Registry) Names() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.entries))
}

// Counts returns the counts of every registered command.
func (r *Registry) Counts() map[string]Counts {
	r.mu.RLock()
	defer r.mu.RUnlock()
	counts := make(map[string]Counts, len(r.entries))
	for name, e := range r.entries {
		counts[name] = Counts{Failed: e.failed.Load(), Executed: e.executed.Load()}
	}
	return counts
}

// Run runs the command that m names. Its error is ErrUnknown, ErrFailed or
// ErrPanicked. ErrFailed also wraps the handler's own error, and ErrPanicked
// prints the stack under %+v.
func (r *Registry) Run(ctx context.Context, m Message) (reply []byte, err error) {
	e := r.find(m.Command)
	if e == nil {
		return nil, fmt.Errorf("%w: %q", ErrUnknown, m.Command)
	}
	defer func() {
		if v := recover(); v != nil {
			reply, err = nil, &panicError{v, debug.Stack()}
		}
		e.executed.Add(1)
		if err != nil {
			e.failed.Add(1)
		}
	}()
	if reply, err = e.Run(ctx, m); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return reply, nil
}

type panicError struct {
	value any
	stack []byte
}

func (e *panicError) Error() string { return fmt.Sprintf("%v: %v", ErrPanicked, e.value) }
func (e *panicError) Unwrap() error { return ErrPanicked }

func (e *panicError) Format(f fmt.State, _ rune) {
	fmt.Fprint(f, e.Error())
	if f.Flag('+') {
		fmt.Fprintf(f, "\n%s", e.stack)
	}
}
