package service

import (
	"context"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/signing"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

func (s *Service) startSigner(o *Owner, found round.History) *signing.Signer {
	return signing.Start(signing.Config{
		Node: s.node, Identity: s.server.Identity, Job: o.Job(), Dir: JobDir(s.node.Dir(), o.Job()),
		StateKey: o.stateKey, Egress: s.egress, Log: o.engine.Log,
		Members: func() []node.Member {
			if v := s.view.Load(); v != nil {
				return v.members
			}
			return nil
		},
	}, found)
}

// swapSignatures handles signing.Command.
func (s *Service) swapSignatures(_ context.Context, m commands.Message) ([]byte, error) {
	var in signing.Message
	if err := codec.Unmarshal(m.Payload, &in); err != nil {
		return nil, err
	}
	if o := s.Find(in.Job); o != nil {
		return o.signer.Answer(m.Source, in), nil
	}
	return codec.Marshal(signing.Message{}), nil
}

// Times gives, by round, when this peer got it.
func (o *Owner) Times() map[int]time.Time { return o.signer.Times() }
