// Package scale runs rounds on libp2p's simulated network, in virtual time, so its
// times are those of the links and not of this machine.
//
//	go test ./bench/scale -v -peers 100 -mb 10 [-secure]
package scale

import (
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/gologshim"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	degree  = 6
	latency = 50 * time.Millisecond
	rate    = 100 * simlibp2p.OneMbps
)

var (
	peers  = flag.Int("peers", 16, "number of peers")
	mb     = flag.Float64("mb", 0.5, "size of the F32 model, in MB")
	secure = flag.Bool("secure", false, "mask the updates")
	rounds = flag.Int("rounds", 2, "number of rounds")
)

func each[T any](all []T, do func(int, T)) {
	var wg sync.WaitGroup
	for i, v := range all {
		wg.Go(func() { do(i, v) })
	}
	wg.Wait()
}

// sentBy returns the bytes that each node has sent so far.
func sentBy(nodes []*node.Node) []uint64 {
	sent := make([]uint64, len(nodes))
	for i, n := range nodes {
		sent[i] = n.Stats().BytesSent
	}
	return sent
}

// phase returns a function that reports the time and the traffic since.
func phase(t *testing.T, nodes []*node.Node) (report func(what string)) {
	start, before := time.Now(), sentBy(nodes)
	return func(what string) {
		var sent uint64
		for i, now := range sentBy(nodes) {
			sent += now - before[i]
		}
		t.Logf("%s: %.2f s, and %.1f kB a peer", what, time.Since(start).Seconds(), float64(sent)/float64(len(nodes))/1e3)
	}
}

func startNetwork(t *testing.T) []*node.Node {
	network := &simnet.Simnet{LatencyFunc: simnet.StaticLatency(latency)}
	line := simnet.LinkSettings{BitsPerSecond: rate}
	nodes := make([]*node.Node, *peers)
	for i := range nodes {
		ctx := transport.WithOptions(t.Context(), libp2p.Transport(quic.NewTransport),
			simlibp2p.QUICSimnet(network, simnet.NodeBiDiLinkSettings{Uplink: line, Downlink: line}))
		listen := fmt.Sprintf("/ip4/%s/udp/4001/quic-v1", simnet.IntToPublicIPv4(i))
		nodes[i] = nettest.StartIn(t, ctx, node.Config{Listen: []string{listen}, Open: true, Static: true})
		if err := federation.Serve(nodes[i]); err != nil {
			t.Fatal(err)
		}
	}
	network.Start()
	// Goodbyes from all to all are not measured, and would take longest to simulate.
	t.Cleanup(func() {
		network.Close()
		each(nodes, func(_ int, n *node.Node) { _ = n.Close() })
	})
	report := phase(t, nodes)
	edges := nettest.Regular(*peers, degree, 1)
	each(edges, func(_ int, e nettest.Edge) {
		if err := nodes[e[0]].Connect(t.Context(), nodes[e[1]].Addrs()[0]); err != nil {
			t.Error(err)
		}
	})
	nettest.Converge(t, nodes, len(edges))
	report("all linked at once, and saw each other")
	return nodes
}

func TestRounds(t *testing.T) {
	gologshim.SetDefaultHandler(slog.DiscardHandler) // each listener complains when the network ends
	synctest.Test(t, func(t *testing.T) {
		nodes := startNetwork(t)
		initial := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(make([]float32, max(1, int(*mb*1e6/4))))}}
		size := float64(len(initial.Tensors["w"].Data))
		jobs := make([]*federation.Job, len(nodes))
		cfg := federation.Config{Name: "scale", Peers: len(nodes), Rounds: *rounds, Secure: *secure, Timeout: 10 * time.Minute}
		report := phase(t, nodes)
		each(nodes, func(i int, n *node.Node) {
			var err error
			if jobs[i], err = federation.Join(t.Context(), n, cfg, initial); err != nil {
				t.Error(err)
			}
		})
		if t.Failed() {
			return
		}
		report("all joined the job")

		for round := 1; round <= *rounds; round++ {
			results, sent := make([]federation.Result, len(nodes)), sentBy(nodes)
			start := time.Now()
			each(jobs, func(i int, job *federation.Job) {
				values, _ := weights.Values[float32](job.Model().Tensors["w"])
				values[len(values)-1] = float32(i)
				var err error
				if results[i], err = job.Average(t.Context(), job.Model(), 1); err != nil {
					t.Error(err)
				}
			})
			took := time.Since(start).Seconds()
			if t.Failed() {
				return
			}

			control := 0.0
			for i, r := range results {
				sent[i] = nodes[i].Stats().BytesSent - sent[i]
				control += float64(int64(sent[i]) - r.Sent)
				values, _ := weights.Values[float32](r.Model.Tensors["w"])
				if mean := values[len(values)-1] / float32(len(nodes)-1); r.Hash != results[0].Hash || !r.Included || mean < 0.499999 || mean > 0.500001 {
					t.Fatalf("peer %d has %v, with the hash %s", i, values[len(values)-1], r.Hash)
				}
			}
			busiest := float64(slices.Max(sent))
			wire := busiest * 8 / rate
			t.Logf("round %d: %.2f s; the busiest peer sent %.2f models, which need %.2f s; control traffic was %.1f kB a peer",
				round, took, busiest/size, wire, control/float64(len(nodes))/1e3)
			// For a small model, control traffic and hops outweigh the weights.
			if *mb >= 0.5 && (busiest > 3*size || took > 2*wire+2) {
				t.Errorf("round %d sent more than 3 models from one peer, or took over %.2f s", round, 2*wire+2)
			}
		}
	})
}
