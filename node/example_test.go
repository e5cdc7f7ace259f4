package node_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNode_Call() {
	ctx := context.Background()
	a, err := node.New(ctx, node.Config{})
	check(err)
	defer a.Close()
	b, err := node.New(ctx, node.Config{})
	check(err)
	defer b.Close()

	check(b.Register(commands.Func("greet", func(_ context.Context, m commands.Message) ([]byte, error) {
		return []byte("hello " + m.Args[0]), nil
	})))
	check(a.Connect(ctx, b.Addrs()[0]))

	reply, err := a.Call(ctx, b.ID(), commands.Message{Command: "greet", Args: []string{"you"}})
	fmt.Println(string(reply), err)
	_, err = a.Call(ctx, b.ID(), commands.Message{Command: "dance"})
	fmt.Println(errors.Is(err, commands.ErrUnknown))
	// Output:
	// hello you <nil>
	// true
}

func ExampleNode_Subscribe() {
	ctx := context.Background()
	a, err := node.New(ctx, node.Config{})
	check(err)
	defer a.Close()
	b, err := node.New(ctx, node.Config{})
	check(err)

	left := make(chan struct{})
	cancel := a.Subscribe(func(e node.Event) {
		switch e.Kind {
		case node.UserEvent:
			fmt.Println(e.Name, string(e.Payload))
		case node.MemberLeft:
			fmt.Println(e.Kind)
			close(left)
		}
	})
	defer cancel()

	check(b.Connect(ctx, a.Addrs()[0]))
	check(b.Emit(ctx, "data-ready", []byte("shard 7")))
	check(b.Close())
	<-left
	// Output:
	// data-ready shard 7
	// member_left
}
