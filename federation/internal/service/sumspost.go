package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

// Messages beyond these bounds are dropped, and repeated by their machines.
const (
	pieceSize      = 512 << 10
	maxUnsent      = 16 // to one peer
	maxUnreadBytes = 64 << 20
)

// piece is a message about a sum, or a stretch of a long one.
type piece struct {
	Job  string `cbor:"1,keyasint"`
	Size int    `cbor:"2,keyasint"`
	At   int    `cbor:"3,keyasint,omitempty"`
	Data []byte `cbor:"4,keyasint"`

	from peer.ID
}

// post carries the messages of one job's sums. The node finds the way, over any peers.
type post struct {
	owner *Owner

	mu          sync.Mutex
	unread      []piece
	unreadBytes int
	// unsent has a queue for each peer to which a goroutine is sending.
	unsent map[peer.ID][]*sums.Message

	// Only the owner has these. begun has the start of each sender's long message.
	senders []peer.ID
	begun   map[peer.ID][]byte
}

// receivePiece handles SumsCommand. It never waits.
func (s *Service) receivePiece(_ context.Context, m commands.Message) ([]byte, error) {
	in := piece{from: m.Source}
	if err := codec.Unmarshal(m.Payload, &in); err != nil {
		return nil, err
	}
	o, err := s.owner(in.Job, m.Source)
	if errors.Is(err, engine.ErrClosed) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p := &o.adder.post
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unread) < engine.MaxQueued && p.unreadBytes < maxUnreadBytes {
		p.unread, p.unreadBytes = append(p.unread, in), p.unreadBytes+len(m.Payload)
		o.wake()
	}
	return nil, nil
}

func (p *post) take() []piece {
	p.mu.Lock()
	defer p.mu.Unlock()
	pieces := p.unread
	p.unread, p.unreadBytes = nil, 0
	return pieces
}

// admit says who may send long messages.
func (p *post) admit(senders []peer.ID) {
	p.senders = senders
	maps.DeleteFunc(p.begun, func(from peer.ID, _ []byte) bool { return !slices.Contains(senders, from) })
}

// assemble returns the message that a piece completes, if it is well formed.
func (p *post) assemble(in piece) *sums.Message {
	data := in.Data
	if len(data) != in.Size {
		start := p.begun[in.from]
		if delete(p.begun, in.from); in.At == 0 {
			start = nil
		}
		if in.At != len(start) || in.Size > sums.MaxMessage || !slices.Contains(p.senders, in.from) {
			return nil
		}
		if data = append(start, data...); len(data) < in.Size {
			if p.begun == nil {
				p.begun = map[peer.ID][]byte{}
			}
			p.begun[in.from] = data
			return nil
		}
	}
	msg := &sums.Message{}
	if len(data) != in.Size || codec.Unmarshal(data, msg) != nil || msg.Check() != nil {
		return nil
	}
	return msg
}

func (p *post) send(out sums.Envelope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue, sending := p.unsent[out.To]
	if sending && out.Repeat || len(queue) == maxUnsent {
		return
	}
	if p.unsent == nil {
		p.unsent = map[peer.ID][]*sums.Message{}
	}
	if p.unsent[out.To] = append(queue, out.Message); !sending {
		p.owner.service.running.Go(func() { p.sendAll(out.To) })
	}
}

// sendAll empties a peer's queue in order, or gives it up at the first error.
func (p *post) sendAll(to peer.ID) {
	for err := error(nil); ; {
		p.mu.Lock()
		queue := p.unsent[to]
		if len(queue) == 0 || err != nil {
			delete(p.unsent, to)
			p.mu.Unlock()
			return
		}
		p.unsent[to] = queue[1:]
		p.mu.Unlock()
		if err = p.sendOne(to, queue[0]); err != nil {
			p.owner.engine.Log.Debug().Err(err).Msg("a message about a sum was not sent")
		}
	}
}

func (p *post) sendOne(to peer.ID, msg *sums.Message) (err error) {
	s := p.owner.service
	data, sent := codec.Marshal(msg), 0
	recorded := p.owner.recordMessage(to, msg)
	defer func() { recorded(sent) }()
	for at := 0; at < len(data) && err == nil; at += pieceSize {
		ctx, cancel := context.WithTimeout(context.Background(), 3*s.env.Timing.Stall)
		stretch := piece{Job: p.owner.Job(), Size: len(data), At: at, Data: data[at:min(at+pieceSize, len(data))]}
		m := commands.Message{Command: SumsCommand, Round: msg.Key.Round, Payload: codec.Marshal(stretch)}
		if len(data) <= pieceSize {
			err = s.node.Send(ctx, to, m)
		} else {
			_, err = s.node.Call(ctx, to, m) // the reply keeps the pieces in order
		}
		cancel()
		if !errors.Is(err, node.ErrNotMember) || len(data) > pieceSize {
			sent += len(m.Payload) // a piece whose reply is lost may still have left
		}
	}
	return err
}
