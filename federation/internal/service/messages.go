package service

import (
	"context"
	"errors"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// Receive handles the command that carries control messages. It never waits.
func (s *Service) Receive(_ context.Context, m commands.Message) ([]byte, error) {
	var msg round.Message
	if err := codec.Unmarshal(m.Payload, &msg); err != nil {
		return nil, err
	}
	if err := msg.Check(); err != nil {
		return nil, err
	}
	o, err := s.owner(msg.Job, m.Source)
	if err == nil {
		o.engine.Inbox.Put(m.Source, msg, len(m.Payload))
		o.wake()
	} else if errors.Is(err, engine.ErrClosed) {
		return nil, nil // its sender learns of the goodbye
	}
	return nil, err
}

func (s *Service) send(out round.Envelope) {
	for _, out := range s.env.Carry(out) {
		select {
		case s.outbox <- out:
		default:
		}
	}
}

// sendAll empties the outbox until it is closed. A message that cannot be sent
// is repeated by its machine.
func (s *Service) sendAll() {
	for out := range s.outbox {
		ctx, cancel := context.WithTimeout(context.Background(), s.env.Timing.Beat)
		m := commands.Message{Command: JobCommand, Round: out.Message.Round(), Payload: codec.Marshal(out.Message)}
		var err error
		copies := 1
		if out.To == "" {
			copies, err = len(s.node.Neighbors()), s.node.Broadcast(ctx, m)
		} else {
			err = s.node.Send(ctx, out.To, m)
		}
		cancel()
		if err == nil && out.Message.Opening == nil {
			s.egress.Job(out.Message.Job).Control(copies * len(m.Payload))
		} else if err != nil {
			s.node.Logger().Debug().Err(err).Str("job", out.Message.Job).Msg("a control message was not sent")
			if s.ctx.Err() != nil && errors.Is(err, context.DeadlineExceeded) {
				return
			}
		}
	}
}
