package node

import (
	"context"
	"errors"
	"strings"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// The product's own commands have lanes and pools of their own, so users' floods
// and slow handlers cannot delay them. Those that carry users' data are kept
// apart from the rest in turn.
const (
	ownPrefix     = "p2pnode/"
	eventCommand  = ownPrefix + "event"
	clusterPrefix = ownPrefix + "cluster"
)

func laneOf(command string, nested bool) wire.Lane {
	switch {
	case command == eventCommand || strings.HasPrefix(command, clusterPrefix):
		return wire.Lane_LANE_SERVICE
	case strings.HasPrefix(command, ownPrefix):
		return wire.Lane_LANE_CONTROL
	case nested:
		return wire.Lane_LANE_NESTED
	}
	return wire.Lane_LANE_USER
}

type builtin struct{ commands.Command }

func newBuiltin(name string, run func(context.Context, commands.Message) ([]byte, error)) builtin {
	return builtin{commands.Func(name, run)}
}

// own reports whether a command is the product's, and not a user's.
func (e *entry) own() bool {
	_, ok := e.Command.(builtin)
	return ok || strings.HasPrefix(e.Name(), ownPrefix)
}

func (n *Node) registerBuiltins() error {
	return errors.Join(
		n.registry.register(newBuiltin("ping", func(context.Context, commands.Message) ([]byte, error) {
			return []byte("pong"), nil
		})),
		n.registry.register(newBuiltin("say", func(_ context.Context, m commands.Message) ([]byte, error) {
			n.log.Info().Stringer("source", m.Source).Str("text", wire.Text(strings.Join(m.Args, " "))).Msg("say")
			return nil, nil
		})),
		n.registry.register(newBuiltin(eventCommand, func(_ context.Context, m commands.Message) ([]byte, error) {
			if len(m.Args) == 0 || wire.CheckName(m.Args[0]) != nil {
				return nil, errors.New("an event needs a name that prints")
			}
			n.Notify(Event{Kind: UserEvent, Peer: m.Source, Name: m.Args[0], Payload: m.Payload})
			return nil, nil
		})),
	)
}
