package transport

import (
	"context"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

// Open starts a stream on c and costs no round trip: the protocol's name goes
// out with the first write, and a refusal shows at the first read.
func Open(ctx context.Context, c network.Conn, id protocol.ID) (network.Stream, error) {
	s, err := c.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return &lazyStream{s, multistream.NewMSSelect(s, id)}, nil
}

type lazyStream struct {
	network.Stream
	lazy multistream.LazyConn
}

func (s *lazyStream) Read(p []byte) (int, error)  { return s.lazy.Read(p) }
func (s *lazyStream) Write(p []byte) (int, error) { return s.lazy.Write(p) }
