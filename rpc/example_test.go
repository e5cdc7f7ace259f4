package rpc_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/rpc"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Store is a small parameter server.
type Store struct {
	mu     sync.Mutex
	values map[string]float64
}

type Update struct {
	Key   string
	Delta float64
}

func (s *Store) Push(_ context.Context, u Update) (struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[u.Key] += u.Delta
	return struct{}{}, nil
}

func (s *Store) Pull(_ context.Context, key string) (float64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key], nil
}

func ExamplePublishObject() {
	ctx := context.Background()
	server, err := node.New(ctx, node.Config{})
	check(err)
	defer server.Close()
	_, err = rpc.PublishObject(server, "store", &Store{values: map[string]float64{"bias": 1}})
	check(err)

	worker, err := node.New(ctx, node.Config{Bootstrap: []string{server.Addrs()[0].String()}})
	check(err)
	defer worker.Close()
	servers, err := rpc.WaitFor(ctx, worker, "store.Pull", 1)
	check(err)
	store, err := rpc.ObjectProxy[struct {
		Push func(context.Context, Update) (struct{}, error)
		Pull func(context.Context, string) (float64, error)
	}](worker, servers[0], "store")
	check(err)

	_, err = store.Push(ctx, Update{"bias", 0.5})
	check(err)
	fmt.Println(store.Pull(ctx, "bias"))
	// Output: 1.5 <nil>
}

func ExampleCallAll() {
	ctx := context.Background()
	caller, err := node.New(ctx, node.Config{})
	check(err)
	defer caller.Close()
	for _, role := range []string{"gpu", "cpu", "gpu"} {
		n, err := node.New(ctx, node.Config{Role: role})
		check(err)
		defer n.Close()
		check(caller.Connect(ctx, n.Addrs()[0]))
	}

	results, err := rpc.CallAll(ctx, caller, rpc.Role("gpu"), commands.Message{Command: "ping"})
	check(err)
	for _, r := range results {
		fmt.Println(string(r.Reply), r.Err)
	}
	// Output:
	// pong <nil>
	// pong <nil>
}
