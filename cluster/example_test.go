package cluster_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/p2pnode/p2pnode/cluster"
	"github.com/p2pnode/p2pnode/node"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Three peers pass a message round a ring, and each adds its rank.
func Example() {
	ctx := context.Background()
	var cfg node.Config
	var wg sync.WaitGroup
	for range 3 {
		n, err := node.New(ctx, cfg)
		check(err)
		defer n.Close()
		cfg.Bootstrap = []string{n.Addrs()[0].String()}

		wg.Go(func() {
			g, err := cluster.Join(ctx, n, cluster.Config{Name: "ring", Size: 3})
			check(err)
			defer g.Close()
			next, previous := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()

			if g.Rank() == 0 {
				g.Send(next, []byte("0"))
			}
			message, err := g.Recv(previous).Wait(ctx)
			check(err)
			if g.Rank() == 0 {
				fmt.Println(string(message))
			} else {
				g.Send(next, fmt.Append(message, " ", g.Rank()))
			}
			check(g.Barrier(ctx))
		})
	}
	wg.Wait()
	// Output: 0 1 2
}
