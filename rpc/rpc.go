// Package rpc builds on node.Call: calls to many members at once, Go functions
// and objects with typed proxies, and waiting for members to serve a command. It
// leaves delivery, deadlines and errors to package node.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// ErrTooFew means that fewer peers were there, or answered, than were needed.
var ErrTooFew = errors.New("too few peers")

// Targets chooses the peers of a group call. The zero value is All().
type Targets struct {
	role  *string
	peers []peer.ID
}

// All is every member but the caller.
func All() Targets { return Targets{} }

// Role is every member with this role, but the caller.
func Role(role string) Targets { return Targets{role: &role} }

// Peers is the given peers, each once, in their order. It may hold the caller.
func Peers(ids ...peer.ID) Targets {
	t, seen := Targets{peers: []peer.ID{}}, map[peer.ID]bool{}
	for _, id := range ids {
		if !seen[id] {
			t.peers, seen[id] = append(t.peers, id), true
		}
	}
	return t
}

func (t Targets) resolve(n *node.Node) ([]peer.ID, error) {
	if t.peers != nil {
		return t.peers, nil
	}
	var ids []peer.ID
	for _, m := range n.Members() {
		if m.ID != n.ID() && (t.role == nil || m.Role == *t.role) {
			ids = append(ids, m.ID)
		}
	}
	switch {
	case len(ids) > 0:
		return ids, nil
	case t.role != nil:
		return nil, fmt.Errorf("%w: no other member has the role %q", ErrTooFew, *t.role)
	}
	return nil, fmt.Errorf("%w: this peer is the only member", ErrTooFew)
}

// Result is one peer's answer to a group call.
type Result struct {
	Peer  peer.ID
	Reply []byte
	Err   error // as from node.Call
}

// Option changes a group call.
type Option func(*options)

type options struct {
	first *int
	each  func(peer.ID, *commands.Message)
}

// First ends a group call once k peers have replied without error, and cancels
// the other calls. It ends with ErrTooFew as soon as k no longer can.
func First(k int) Option { return func(o *options) { o.first = &k } }

// Each gives every peer a message of its own. edit gets a shallow copy of the
// common one, for one peer after another, before any call is made.
func Each(edit func(to peer.ID, m *commands.Message)) Option {
	return func(o *options) { o.each = edit }
}

// CallAll calls the targets at once and returns a Result for each, in order of
// ID or in that given to Peers. One peer's failure is in its Result, and is not
// CallAll's error. That is ErrTooFew, if All or Role finds no one or First is
// not met.
func CallAll(ctx context.Context, n *node.Node, targets Targets, m commands.Message, opts ...Option) ([]Result, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	ids, err := targets.resolve(n)
	if err != nil {
		return nil, err
	}
	need := 0
	if o.first != nil {
		if need = *o.first; need < 1 {
			return nil, fmt.Errorf("the first %d replies are none; ask for 1 or more", need)
		} else if need > len(ids) {
			return nil, fmt.Errorf("%w: %d replies are needed, and there are %d peers to call", ErrTooFew, need, len(ids))
		}
	}
	messages := slices.Repeat([]commands.Message{m}, len(ids))
	for i := 0; o.each != nil && i < len(ids); i++ {
		o.each(ids[i], &messages[i])
	}

	calls, cancel := context.WithCancel(ctx)
	defer cancel()
	results, ended := make([]Result, len(ids)), make(chan int)
	for i, id := range ids {
		go func() {
			reply, err := n.Call(calls, id, messages[i])
			results[i] = Result{id, reply, err}
			ended <- i
		}()
	}
	var replies int
	var failures []error
	for range ids {
		if r := results[<-ended]; r.Err == nil {
			replies++
		} else if len(ids)-len(failures) >= need {
			failures = append(failures, r.Err)
		}
		if need > 0 && (replies >= need || len(ids)-len(failures) < need) {
			cancel()
		}
	}
	if replies < need {
		return results, fmt.Errorf("%w: %d of %d failed, and %d replies are needed; the first: %w", ErrTooFew, len(failures), len(ids), need, failures[0])
	}
	return results, nil
}

// WaitFor returns the members that serve command, once there are count of them.
// This peer counts if it is one. When ctx ends first, the error is ErrTooFew and
// that of ctx, and names the members that do not serve it.
func WaitFor(ctx context.Context, n *node.Node, command string, count int) ([]peer.ID, error) {
	for {
		changed := n.Changed()
		var serving, others []peer.ID
		for _, m := range n.Members() {
			if slices.Contains(m.Commands, command) {
				serving = append(serving, m.ID)
			} else if m.ID != n.ID() {
				others = append(others, m.ID)
			}
		}
		if len(serving) >= count {
			return serving, nil
		}
		select {
		case <-changed:
		case <-n.Done():
			return serving, node.ErrClosed
		case <-ctx.Done():
			var missing []string
			if len(others) > 0 {
				missing = append(missing, "it is missing on "+wire.Names(others))
			}
			if absent := count - len(serving) - len(others); absent > 0 {
				missing = append(missing, fmt.Sprintf("%d more must join the network", absent))
			}
			return serving, fmt.Errorf("%w: %d of %d serve %q; %s: %w", ErrTooFew, len(serving), count, command, strings.Join(missing, ", and "), ctx.Err())
		}
	}
}
