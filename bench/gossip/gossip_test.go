// Package gossip_test measures broadcasts against plain signed GossipSub, on the
// same graph and transport in one run:
//
//	go test ./bench/gossip -bench . -benchtime 1x
package gossip_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/node"
)

const (
	hosts, degree = 50, 6
	payloadSize   = 256
	inFlight      = 16
	messages      = 400
	// lostAfter is how long a message may take to reach everyone. It leaves
	// GossipSub time to repair a loss.
	lostAfter = 5 * time.Second
)

// system is a network under test. Its receivers call deliver.
type system struct {
	publish func(from int, payload []byte) error

	next       atomic.Uint64
	waiting    sync.Map // of *progress, by message number
	deliveries atomic.Int64
}

type progress struct {
	left atomic.Int32
	done chan struct{}
}

func (s *system) deliver(payload []byte) {
	s.deliveries.Add(1)
	if v, ok := s.waiting.Load(binary.BigEndian.Uint64(payload)); ok && v.(*progress).left.Add(-1) == 0 {
		close(v.(*progress).done)
	}
}

// send publishes one message, from the next host in turn, and waits until it has
// reached everyone. It returns how many it has not reached.
func (s *system) send(b *testing.B) int {
	number, p := s.next.Add(1), &progress{done: make(chan struct{})}
	p.left.Store(hosts - 1)
	s.waiting.Store(number, p)
	defer s.waiting.Delete(number)
	payload := make([]byte, payloadSize)
	binary.BigEndian.PutUint64(payload, number)
	if err := s.publish(int(number%hosts), payload); err != nil {
		b.Error(err)
	}
	select {
	case <-p.done:
	case <-time.After(lostAfter):
	}
	return int(p.left.Load())
}

// load keeps inFlight messages going, and returns the deliveries a second and the
// number missed.
func (s *system) load(b *testing.B) (rate float64, lost int) {
	var left, missed atomic.Int64
	left.Store(messages)
	var wg sync.WaitGroup
	start, before := time.Now(), s.deliveries.Load()
	for range inFlight {
		wg.Go(func() {
			for left.Add(-1) >= 0 {
				missed.Add(int64(s.send(b)))
			}
		})
	}
	wg.Wait()
	return float64(s.deliveries.Load()-before) / time.Since(start).Seconds(), int(missed.Load())
}

// medianMs times f again and again.
func medianMs(times int, f func()) float64 {
	took := make([]float64, times)
	for i := range took {
		start := time.Now()
		f()
		took[i] = time.Since(start).Seconds() * 1000
	}
	return median(took)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func startNodes(b *testing.B, edges []nettest.Edge) (*system, []*node.Node) {
	nodes, s := nettest.Network(b, hosts, edges, node.Config{}), new(system)
	for _, n := range nodes {
		check(b, n.Register(commands.Func("load", func(_ context.Context, m commands.Message) ([]byte, error) {
			s.deliver(m.Payload)
			return nil, nil
		})))
	}
	s.publish = func(from int, payload []byte) error {
		return nodes[from].Broadcast(b.Context(), commands.Message{Command: "load", Payload: payload})
	}
	return s, nodes
}

func startGossipSub(b *testing.B, edges []nettest.Edge) *system {
	s, ctx := new(system), b.Context()
	peers, topics := make([]*transport.Host, hosts), make([]*pubsub.Topic, hosts)
	for i := range peers {
		key, _, err := crypto.GenerateEd25519Key(rand.Reader)
		check(b, err)
		h, err := transport.New(ctx, key)
		check(b, err)
		b.Cleanup(func() { h.Close() })
		check(b, h.Network().Listen(multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")))
		ps, err := pubsub.NewGossipSub(ctx, h)
		check(b, err)
		topics[i], err = ps.Join("load")
		check(b, err)
		sub, err := topics[i].Subscribe()
		check(b, err)
		go func() {
			for m, err := sub.Next(ctx); err == nil; m, err = sub.Next(ctx) {
				if m.GetFrom() != h.ID() {
					s.deliver(m.Data)
				}
			}
		}()
		peers[i] = h
	}
	for _, e := range edges {
		to := peers[e[1]]
		check(b, peers[e[0]].Connect(ctx, peer.AddrInfo{ID: to.ID(), Addrs: to.Network().ListenAddresses()}))
	}
	s.publish = func(from int, payload []byte) error { return topics[from].Publish(ctx, payload) }
	return s
}

// farthest returns the member with the most hops from n, and their number.
func farthest(n *node.Node) (peer.ID, int) {
	neighbors := map[peer.ID][]peer.ID{}
	for _, m := range n.Members() {
		neighbors[m.ID] = m.Neighbors
	}
	order, hops := []peer.ID{n.ID()}, map[peer.ID]int{n.ID(): 0}
	for i := 0; i < len(order); i++ {
		for _, p := range neighbors[order[i]] {
			if _, seen := hops[p]; !seen {
				order, hops[p] = append(order, p), hops[order[i]]+1
			}
		}
	}
	last := order[len(order)-1]
	return last, hops[last]
}

func BenchmarkAgainstGossipSub(b *testing.B) {
	edges := nettest.Regular(hosts, degree, 1)
	ours, nodes := startNodes(b, edges)
	theirs := startGossipSub(b, edges)
	// Until GossipSub's mesh has formed it loses messages, which would be no fair test.
	for _, s := range []*system{ours, theirs} {
		whole := 0
		nettest.Eventually(b, "every host to reach all the others", func() bool {
			if whole++; s.send(b) > 0 {
				whole = 0
			}
			return whole >= hosts
		})
	}

	// The two take turns, so that a change in the machine's load hits both.
	var rates [2][]float64
	var lost [2]int
	for b.Loop() {
		for range 3 {
			for i, s := range []*system{ours, theirs} {
				rate, missed := s.load(b)
				rates[i], lost[i] = append(rates[i], rate), lost[i]+missed
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, name := range []string{"p2pnode", "gossipsub"} {
		s := []*system{ours, theirs}[i]
		b.ReportMetric(median(rates[i]), name+"-deliveries/s")
		b.ReportMetric(float64(lost[i]), name+"-lost")
		b.ReportMetric(medianMs(101, func() { s.send(b) }), name+"-ms-to-all")
	}
	b.ReportMetric(median(rates[0])/median(rates[1]), "x-gossipsub")
	if got, want := ours.deliveries.Load(), int64(ours.next.Load())*(hosts-1); got != want {
		b.Errorf("p2pnode made %d deliveries, and should have made %d", got, want)
	}

	far, hops := farthest(nodes[0])
	b.ReportMetric(float64(hops), "hops-to-farthest")
	for name, to := range map[string]peer.ID{"neighbor": nodes[0].Neighbors()[0], "farthest": far} {
		b.ReportMetric(medianMs(1001, func() {
			_, err := nodes[0].Call(b.Context(), to, commands.Message{Command: "ping"})
			check(b, err)
		}), "ms-call-"+name)
	}

	// One sender, as fast as its credit allows.
	const burst = 10_000
	start, want := time.Now(), ours.deliveries.Load()+burst*(hosts-1)
	for range burst {
		check(b, ours.publish(0, make([]byte, payloadSize)))
	}
	nettest.Eventually(b, "the burst to arrive", func() bool { return ours.deliveries.Load() == want })
	b.ReportMetric(burst*(hosts-1)/time.Since(start).Seconds(), "p2pnode-burst-deliveries/s")
}
