// This example starts four peers in a line, gives each a custom command,
// broadcasts it from one end, and then calls it on the other.
//
//	go run ./examples/command
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/rpc"
)

const peers = 4

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	var greeted sync.WaitGroup
	var nodes []*node.Node
	for i := range peers {
		n, err := node.New(ctx, node.Config{Static: true})
		if err != nil {
			return err
		}
		defer n.Close()
		err = n.Register(commands.Func("greet", func(_ context.Context, m commands.Message) ([]byte, error) {
			defer greeted.Done()
			return fmt.Appendf(nil, "peer %d says hello to %s", i, m.Args[0]), nil
		}))
		if err == nil && i > 0 {
			err = n.Connect(ctx, nodes[i-1].Addrs()[0])
		}
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
	}
	first, last := nodes[0], nodes[peers-1]
	if _, err := rpc.WaitFor(ctx, first, "greet", peers); err != nil {
		return err
	}

	// A broadcast runs once on every other peer, and wants no reply.
	greeted.Add(peers - 1)
	if err := first.Broadcast(ctx, commands.Message{Command: "greet", Args: []string{"all"}}); err != nil {
		return err
	}
	greeted.Wait()

	// A call reaches any member, here through the two peers between.
	greeted.Add(1)
	reply, err := first.Call(ctx, last.ID(), commands.Message{Command: "greet", Args: []string{"peer 0"}})
	if err != nil {
		return err
	}
	fmt.Println(string(reply))

	for i, n := range nodes {
		if err := n.Close(); err != nil {
			return err
		}
		fmt.Printf("peer %d: %d runs of greet\n", i, n.Stats().Commands["greet"].Executed)
	}
	return nil
}
