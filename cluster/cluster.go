// Package cluster coordinates a fixed group of members with no scheduler: agreed
// ranks, a barrier, and ordered messages between ranks. It is built on the calls
// and state of package node. A group does not outlive a member: when one is lost
// every operation fails, and the rest may join a new group.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

const (
	command = "p2pnode/cluster"
	maxSize = 1024
)

// ErrClosed means that this peer has left the group.
var ErrClosed = errors.New("this peer has left the group")

// LostError names the member without which an operation cannot finish.
type LostError struct {
	// Group is the group's name, and Peer and Rank are the member's.
	Group string
	Peer  peer.ID
	Rank  int
	// Left says that the member closed the group or its node. That fails only
	// what needs this member. Otherwise it has died or been cut off.
	Left bool
}

func (e *LostError) Error() string {
	what := "has failed"
	if e.Left {
		what = "has left"
	}
	return fmt.Sprintf("group %q: rank %d, %s, %s", e.Group, e.Rank, e.Peer, what)
}

// Config describes a group. Its members must give the same one.
type Config struct {
	// Name keeps groups apart.
	Name string
	// Size is the number of members, up to 1,024. If more try to join, the rest
	// wait for another group of this name. With a Role it may be 0, which means all
	// that have the role, so let them all connect first.
	Size int
	// Role, if set, is the node.Config.Role that every member has.
	Role string
}

func (c Config) key() string { return command + "/" + c.Name }

func (c Config) check(n *node.Node) error {
	if err := wire.CheckName(c.Name); err != nil {
		return err
	}
	if over := len(c.key()) - wire.MaxName; over > 0 {
		return fmt.Errorf("the name is %d bytes too long", over)
	}
	if c.Size < 0 || c.Size > maxSize || c.Size == 0 && c.Role == "" {
		return fmt.Errorf("give a Size from 1 to %d, or a Role", maxSize)
	}
	for _, m := range n.Members() {
		if m.ID == n.ID() && c.Role != "" && m.Role != c.Role {
			return fmt.Errorf("it is for the role %q, and this peer's is %q", c.Role, m.Role)
		}
	}
	return nil
}

// desk holds a node's groups, and routes calls to them.
type desk struct {
	mu     sync.Mutex
	groups map[string]*Group
	closed bool
}

func deskOf(n *node.Node) (*desk, error) {
	d, err := n.Attach(command, func() (io.Closer, error) {
		d := &desk{groups: map[string]*Group{}}
		return d, n.Register(commands.Func(command, d.handle))
	})
	if err != nil {
		return nil, err
	}
	return d.(*desk), nil
}

func (d *desk) add(g *Group) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return node.ErrClosed
	}
	if d.groups[g.cfg.Name] != nil {
		return errors.New("this peer is in a group of that name; close it first")
	}
	d.groups[g.cfg.Name] = g
	return nil
}

func (d *desk) remove(g *Group) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.groups, g.cfg.Name)
}

func (d *desk) Close() error {
	d.mu.Lock()
	d.closed = true
	groups := slices.Collect(maps.Values(d.groups))
	d.mu.Unlock()
	var wg sync.WaitGroup
	for _, g := range groups {
		wg.Go(func() { g.Close() })
	}
	wg.Wait()
	return nil
}

// handle never blocks, as the node requires of its own commands.
func (d *desk) handle(_ context.Context, m commands.Message) ([]byte, error) {
	call := new(wire.GroupCall)
	if err := proto.Unmarshal(m.Payload, call); err != nil {
		return nil, err
	}
	d.mu.Lock()
	g := d.groups[call.Name]
	d.mu.Unlock()
	if g == nil || g.ticket != call.Ticket {
		return nil, ErrClosed
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.notify()
	switch kind := call.Kind.(type) {
	case *wire.GroupCall_Reserve:
		return nil, g.reserve(m.Source, kind.Reserve)
	case *wire.GroupCall_Confirm:
		return nil, g.confirm(m.Source, kind.Confirm)
	case *wire.GroupCall_Packet:
		return nil, g.accept(m.Source, kind.Packet)
	}
	return nil, errors.New("this release does not know that kind of group call")
}

func (g *Group) call(ctx context.Context, to peer.ID, ticket uint64, call *wire.GroupCall) error {
	payload, err := proto.Marshal(&wire.GroupCall{Name: g.cfg.Name, Ticket: ticket, Kind: call.Kind})
	if err == nil {
		_, err = g.node.Call(ctx, to, commands.Message{Command: command, Payload: payload})
	}
	return err
}

// seats returns every member's seat for the group, which is nil if it has none.
func (g *Group) seats(members []node.Member) map[peer.ID]*wire.Seat {
	seats := map[peer.ID]*wire.Seat{}
	for _, m := range members {
		if g.cfg.Role != "" && m.Role != g.cfg.Role {
			continue
		}
		seat := new(wire.Seat)
		if data, ok := m.State[g.cfg.key()]; !ok || proto.Unmarshal(data, seat) != nil {
			seat = nil
		}
		seats[m.ID] = seat
	}
	return seats
}

// announce publishes this peer's seat. It needs g.mu.
func (g *Group) announce() error {
	seat := &wire.Seat{Ticket: g.ticket, Size: uint32(g.cfg.Size), Role: g.cfg.Role, Taken: g.formed}
	if lost, ok := errors.AsType[*LostError](g.err); ok {
		seat.Lost = []byte(lost.Peer)
	}
	data, err := proto.Marshal(seat)
	if err != nil {
		return err
	}
	return g.node.SetState(g.cfg.key(), data)
}
