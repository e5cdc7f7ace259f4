package federation_test

import (
	"context"
	"fmt"
	"log"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func model(values ...float32) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Two sites pull a weight towards their own data, and the larger one counts for more.
func ExampleJoin() {
	ctx := context.Background()
	first := must(node.New(ctx, node.Config{}))
	defer first.Close()
	second := must(node.New(ctx, node.Config{Bootstrap: []string{first.Addrs()[0].String()}}))
	defer second.Close()

	results := make(chan float32)
	site := func(n *node.Node, data float32, samples int64) {
		job := must(federation.Join(ctx, n, federation.Config{Name: "study", Peers: 2, Rounds: 3}, model(0)))
		for job.Round() < 3 {
			w := must(weights.Values[float32](job.Model().Tensors["w"]))
			w[0] += (data - w[0]) / 2
			must(job.Average(ctx, job.Model(), samples))
		}
		results <- must(weights.Values[float32](job.Model().Tensors["w"]))[0]
	}
	go site(first, 2, 10)
	go site(second, 10, 30)
	fmt.Println(<-results, <-results)
	// Output: 7 7
}

func ExampleAverage() {
	ctx := context.Background()
	n := must(node.New(ctx, node.Config{}))
	defer n.Close()

	cfg := federation.Config{Name: "study", Peers: 1}
	result := must(federation.Average(ctx, n, cfg, nil, model(1, 2), 10, federation.Metrics(map[string]float64{"loss": 0.5})))
	fmt.Println(result.Round, result.Samples, result.Metrics, result.Included)
	// Output: 1 10 map[loss:0.5] true
}
