// Package sum times sums beside a tiny plain round, on real hosts with folders.
package sum

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	sites   = 5
	numbers = 1000
	// burst is how many calls of one kind each site makes in a row.
	burst = 20
)

func BenchmarkBesideATinyRound(b *testing.B) {
	b.Run("mesh", func(b *testing.B) { compare(b, sites, nettest.Full(sites)) })
	b.Run("hub", func(b *testing.B) { compare(b, sites+1, nettest.Star(sites+1)) })
}

func together(b *testing.B, do func(ctx context.Context, site int) error) {
	group, ctx := errgroup.WithContext(b.Context())
	for site := range sites {
		group.Go(func() error { return do(ctx, site) })
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

func compare(b *testing.B, peers int, edges []nettest.Edge) {
	var nodes []*node.Node
	for i := range peers {
		nodes = append(nodes, nettest.Start(b, node.Config{Static: true, Dir: b.TempDir()}))
		if err := federation.Serve(nodes[i]); err != nil {
			b.Fatal(err)
		}
	}
	for _, e := range edges {
		nettest.Connect(b, nodes[e[0]], nodes[e[1]])
	}
	nettest.Converge(b, nodes, len(edges))
	tiny := func() *weights.Model {
		return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{rand.Float32(), 0, 0, 0})}}
	}
	var plain, secure [sites]*federation.Job
	together(b, func(ctx context.Context, site int) (err error) {
		n := nodes[peers-sites+site]
		if plain[site], err = federation.Join(ctx, n, federation.Config{Name: "plain", Peers: sites}, tiny()); err == nil {
			secure[site], err = federation.Join(ctx, n, federation.Config{Name: "secure", Peers: sites, Secure: true}, tiny())
		}
		return err
	})
	floats := make([]float64, numbers)
	for i := range floats {
		floats[i] = rand.NormFloat64()
	}
	sum := func(opts ...federation.SumOption) func(context.Context, int) error {
		return func(ctx context.Context, site int) error {
			_, err := secure[site].Sum(ctx, map[string]weights.Tensor{"x": weights.Of(floats)}, opts...)
			return err
		}
	}
	kinds := []struct {
		name  string
		call  func(context.Context, int) error
		times []float64
	}{
		{name: "round", call: func(ctx context.Context, site int) error {
			_, err := plain[site].Average(ctx, tiny(), 1)
			return err
		}},
		{name: "every-site", call: sum(federation.EverySite())},
		{name: "drop-outs", call: sum()},
	}
	for b.Loop() {
		for i, kind := range kinds {
			began := time.Now()
			together(b, func(ctx context.Context, site int) (err error) {
				for n := 0; n < burst && err == nil; n++ {
					err = kind.call(ctx, site)
				}
				return err
			})
			kinds[i].times = append(kind.times, time.Since(began).Seconds()*1000/burst)
		}
	}
	median := func(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }
	for i, kind := range kinds {
		if b.ReportMetric(median(kind.times), kind.name+"-ms"); i > 0 {
			b.ReportMetric(median(kind.times)/median(kinds[0].times), kind.name+"/round")
		}
	}
}
