package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// registry holds commands by name. The zero value is ready, and is safe for
// concurrent use.
type registry struct {
	mu      sync.RWMutex
	entries map[string]*entry
}

type entry struct {
	commands.Command
	executed, failed atomic.Uint64
}

// register adds c. A name has up to 128 bytes that print, and a registry holds
// up to 1,024 commands.
func (r *registry) register(c commands.Command) error {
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
		return fmt.Errorf("%w: %q; unregister it first", commands.ErrExists, name)
	}
	if len(r.entries) >= wire.MaxCommands {
		return fmt.Errorf("register %q: a peer serves at most %d commands", name, wire.MaxCommands)
	}
	if r.entries == nil {
		r.entries = map[string]*entry{}
	}
	r.entries[name] = &entry{Command: c}
	return nil
}

// unregister removes a command and its counts. Runs under way go on.
func (r *registry) unregister(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, name)
}

// find returns the command of that name, or nil.
func (r *registry) find(name string) *entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.entries[name]
}

// names lists the commands in order.
func (r *registry) names() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.entries))
}

// counts returns the counts of every registered command.
func (r *registry) counts() map[string]commands.Counts {
	r.mu.RLock()
	defer r.mu.RUnlock()
	counts := make(map[string]commands.Counts, len(r.entries))
	for name, e := range r.entries {
		counts[name] = commands.Counts{Failed: e.failed.Load(), Executed: e.executed.Load()}
	}
	return counts
}

// run runs a command, which is nil if m names none. Its error is ErrUnknown, ErrFailed or
// ErrPanicked. ErrFailed also wraps the handler's own error, and ErrPanicked
// prints the stack under %+v.
func (e *entry) run(ctx context.Context, m commands.Message) (reply []byte, err error) {
	if e == nil {
		return nil, fmt.Errorf("%w: %q", commands.ErrUnknown, m.Command)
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
		return nil, fmt.Errorf("%w: %w", commands.ErrFailed, err)
	}
	return reply, nil
}

type panicError struct {
	value any
	stack []byte
}

func (e *panicError) Error() string { return fmt.Sprintf("%v: %v", commands.ErrPanicked, e.value) }
func (e *panicError) Unwrap() error { return commands.ErrPanicked }

func (e *panicError) Format(f fmt.State, _ rune) {
	fmt.Fprint(f, e.Error())
	if f.Flag('+') {
		fmt.Fprintf(f, "\n%s", e.stack)
	}
}
