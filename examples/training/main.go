// Command training fits a line to data that is split among three peers, with a
// training loop of its own. Each peer sees only its own range of x.
//
//	go run ./examples/training
package main

import (
	"context"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	sites  = 3
	rounds = 60
	rows   = 50
)

func main() {
	group, ctx := errgroup.WithContext(context.Background())
	var bootstrap []string
	for site := range sites {
		n, err := node.New(ctx, node.Config{Bootstrap: bootstrap})
		if err != nil {
			log.Fatal(err)
		}
		defer n.Close()
		bootstrap = []string{n.Addrs()[0].String()}
		group.Go(func() error { return train(ctx, n, site) })
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, n *node.Node, site int) error {
	initial := &weights.Model{Tensors: map[string]weights.Tensor{"line": weights.Of([]float64{0, 0})}}
	job, err := federation.Join(ctx, n, federation.Config{Name: "line", Peers: sites, Rounds: rounds}, initial)
	if err != nil {
		return err
	}
	defer job.Leave() //nolint:errcheck // the model is already in hand

	for job.Round() < rounds {
		model := job.Model()
		line, err := weights.Values[float64](model.Tensors["line"])
		if err != nil {
			return err
		}
		for row := range rows {
			x := float64(site) - 1.5 + float64(row)/rows
			miss := line[0]*x + line[1] - (3*x + 2)
			line[0] -= 0.02 * miss * x
			line[1] -= 0.02 * miss
		}
		if _, err := job.Average(ctx, model, rows); err != nil {
			return err
		}
	}

	line, err := weights.Values[float64](job.Model().Tensors["line"])
	if err != nil {
		return err
	}
	fmt.Printf("y = %.2f x + %.2f, hash %.12s\n", line[0], line[1], job.Manifest().Hash)
	return nil
}
