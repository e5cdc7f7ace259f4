package rpc

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
)

// Publish serves f as the command name, until node.Unregister removes it.
//
// Requests and replies travel as JSON, so the two sides need agree only on the
// names of fields, and `p2pnode call PEER NAME JSON` can call f too.
func Publish[Request, Reply any](n *node.Node, name string, f func(context.Context, Request) (Reply, error)) error {
	if f == nil {
		return fmt.Errorf("publish %q: the function is nil", name)
	}
	return n.Register(commands.Func(name, func(ctx context.Context, m commands.Message) ([]byte, error) {
		var request Request
		return serve(ctx, m, &request, func(ctx context.Context) (any, error) { return f(ctx, request) })
	}))
}

// Proxy returns a function that calls the one that a member has published as name.
func Proxy[Request, Reply any](n *node.Node, to peer.ID, name string) func(context.Context, Request) (Reply, error) {
	return func(ctx context.Context, request Request) (Reply, error) {
		var reply, zero Reply
		if err := invoke(ctx, n, to, name, request, &reply); err != nil {
			return zero, err
		}
		return reply, nil
	}
}

type callerKey struct{}

// Caller returns the peer that called the published function that was given ctx.
func Caller(ctx context.Context) peer.ID {
	id, _ := ctx.Value(callerKey{}).(peer.ID)
	return id
}

// serve decodes m into request, and encodes what run returns.
func serve(ctx context.Context, m commands.Message, request any, run func(context.Context) (any, error)) ([]byte, error) {
	data := m.Payload
	switch {
	case len(data) == 0 && len(m.Args) == 1:
		data = []byte(m.Args[0])
	case len(m.Args) > 0:
		return nil, fmt.Errorf("%s takes one JSON value, and got %d arguments", m.Command, len(m.Args))
	}
	if len(data) > 0 {
		if err := json.Unmarshal(data, request); err != nil {
			return nil, fmt.Errorf("the request does not fit %s: %w", m.Command, err)
		}
	}
	reply, err := run(context.WithValue(ctx, callerKey{}, m.Source))
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func invoke(ctx context.Context, n *node.Node, to peer.ID, name string, request, reply any) error {
	data, err := json.Marshal(request)
	if err != nil {
		return fmt.Errorf("encode the request for %s: %w", name, err)
	}
	if data, err = n.Call(ctx, to, commands.Message{Command: name, Payload: data}); err != nil {
		return err
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("the reply of %s on %s does not fit the proxy: %w", name, to, err)
	}
	return nil
}
