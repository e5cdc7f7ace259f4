package node

import (
	"context"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Stream carries bytes of any amount between two neighbors, with flow control of
// its own. It is reset when their link goes down.
type Stream interface {
	io.ReadWriteCloser
	// CloseWrite gives the other end io.EOF, and leaves this end open for reading.
	CloseWrite() error
	// Reset gives both ends an error, and drops what has not been read.
	Reset() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// HandleStream serves the streams that neighbors open under name, each in its own
// goroutine. The handler owns the stream, and must close or reset it, before or
// after it returns. A nil handler removes the name.
func (n *Node) HandleStream(name string, handler func(from peer.ID, s Stream)) {
	if handler == nil {
		n.links.Handle(name, nil)
		return
	}
	n.links.Handle(name, func(from peer.ID, s network.Stream) {
		n.streams.add(1)
		defer n.streams.add(-1)
		defer func() {
			if v := recover(); v != nil {
				_ = s.Reset()
				n.logPanic(v, "the handler of stream "+name)
			}
		}()
		handler(from, s)
	})
}

// OpenStream opens a stream to a neighbor's handler without a round trip. If the
// neighbor has none for name, the stream is reset. ctx bounds only the opening.
// Two neighbors may have about 1,000 streams open.
func (n *Node) OpenStream(ctx context.Context, neighbor peer.ID, name string) (Stream, error) {
	if n.ctx.Err() != nil {
		return nil, ErrClosed
	}
	return n.links.Open(ctx, neighbor, name)
}
