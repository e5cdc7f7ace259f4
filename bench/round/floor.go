//go:build unix

package main

import (
	"context"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	tls "github.com/libp2p/go-libp2p/p2p/security/tls"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"golang.org/x/sync/errgroup"
)

const floorProtocol = "/bench/floor"

// floor moves the 2(N-1) models of a round over bare libp2p streams, which stay
// open, and neither sums, hashes nor stores them.
type floor struct {
	work
	host.Host
	accepted     chan network.Stream
	streams      []network.Stream
	model, inbox []byte
}

func newFloor(_ context.Context, w work) (averager, error) {
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay(), libp2p.DisableMetrics(),
		libp2p.Transport(tcp.NewTCPTransport), libp2p.Security(tls.ID, tls.New))
	if err != nil {
		return nil, err
	}
	f := &floor{
		work: w, Host: h, accepted: make(chan network.Stream, w.Peers),
		model: slices.Repeat([]byte{1}, 4*w.Values), inbox: make([]byte, 4*w.Values),
	}
	h.SetStreamHandler(floorProtocol, func(s network.Stream) { f.accepted <- s })
	return f, nil
}

func (f *floor) addr() string { return f.Addrs()[0].String() + "/p2p/" + f.ID().String() }

func (f *floor) connect(ctx context.Context, addrs []string) error {
	for _, addr := range addrs[:f.Rank] {
		info, err := peer.AddrInfoFromString(addr)
		if err != nil {
			return err
		}
		if err := f.Connect(ctx, *info); err != nil {
			return err
		}
		s, err := f.NewStream(ctx, info.ID, floorProtocol)
		if err != nil {
			return err
		}
		// The other end hears of a stream only once something is written.
		if _, err := s.Write(nil); err != nil {
			return err
		}
		f.streams = append(f.streams, s)
	}
	for len(f.streams) < f.Peers-1 {
		select {
		case s := <-f.accepted:
			f.streams = append(f.streams, s)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// average sends each other peer a shard twice: toward its sum, and as a result.
func (f *floor) average(context.Context) (line, error) {
	shard := len(f.model) / f.Peers
	var group errgroup.Group
	for i, s := range f.streams {
		group.Go(func() (err error) {
			for pass := 0; pass < 2 && err == nil; pass++ {
				_, err = s.Write(f.model[i*shard:][:shard])
			}
			return err
		})
		group.Go(func() (err error) {
			for pass := 0; pass < 2 && err == nil; pass++ {
				_, err = io.ReadFull(s, f.inbox[i*shard:][:shard])
			}
			return err
		})
	}
	return line{}, group.Wait()
}
