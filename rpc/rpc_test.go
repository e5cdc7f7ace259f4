package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// line starts a static line of peers with these roles.
func line(t *testing.T, roles ...string) []*node.Node {
	var nodes []*node.Node
	for i, role := range roles {
		nodes = append(nodes, nettest.Start(t, node.Config{Static: true, Role: role}))
		if i > 0 {
			nettest.Connect(t, nodes[i], nodes[i-1])
		}
	}
	nettest.Converge(t, nodes, len(nodes)-1)
	return nodes
}

func TestCallAll(t *testing.T) {
	nodes := line(t, "worker", "server", "worker", "worker")
	ids := make([]peer.ID, len(nodes))
	for i, n := range nodes {
		if ids[i] = n.ID(); i != 2 {
			must(t, n.Register(commands.Func("echo", func(_ context.Context, m commands.Message) ([]byte, error) {
				return fmt.Appendf(nil, "%d:%s", i, m.Payload), nil
			})))
		}
	}
	own := rpc.Each(func(to peer.ID, m *commands.Message) { m.Payload = fmt.Append(nil, "for ", slices.Index(ids, to)) })
	for name, c := range map[string]struct {
		targets rpc.Targets
		opts    []rpc.Option
		want    []string
	}{
		"all":  {rpc.All(), nil, []string{"1:x", "2:unknown", "3:x"}},
		"role": {rpc.Role("worker"), nil, []string{"2:unknown", "3:x"}},
		"list": {rpc.Peers(ids[3], ids[0], ids[3]), []rpc.Option{own}, []string{"0:for 0", "3:for 3"}},
		"none": {rpc.Peers(), nil, nil},
	} {
		results, err := rpc.CallAll(nettest.Context(t), nodes[0], c.targets, commands.Message{Command: "echo", Payload: []byte("x")}, c.opts...)
		must(t, err)
		var got []string
		for _, r := range results {
			if errors.Is(r.Err, commands.ErrUnknown) {
				r.Reply = fmt.Appendf(nil, "%d:unknown", slices.Index(ids, r.Peer))
			}
			got = append(got, string(r.Reply))
		}
		if slices.Sort(got); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if _, err := rpc.CallAll(t.Context(), nodes[0], rpc.Role("wroker"), commands.Message{Command: "echo"}); !errors.Is(err, rpc.ErrTooFew) {
		t.Errorf("a role that no one has gave %v", err)
	}
}

// Of four peers two answer, one hangs and one fails.
func TestFirst(t *testing.T) {
	nodes := line(t, "", "", "", "", "")
	var hanging atomic.Int32
	started := make(chan struct{})
	for i, n := range nodes[1:] {
		must(t, n.Register(commands.Func("vote", func(ctx context.Context, m commands.Message) ([]byte, error) {
			switch {
			case i == 0 && m.Round == 1:
				hanging.Add(1)
				defer hanging.Add(-1)
				close(started)
				fallthrough
			case i == 0:
				<-ctx.Done()
				return nil, ctx.Err()
			case i == 1:
				return nil, errors.New("abstains")
			}
			<-started
			return []byte("yes"), nil
		})))
	}
	results, err := rpc.CallAll(nettest.Context(t), nodes[0], rpc.All(), commands.Message{Command: "vote", Round: 1}, rpc.First(2))
	must(t, err)
	for _, r := range results {
		if answers := r.Peer == nodes[3].ID() || r.Peer == nodes[4].ID(); answers != (r.Err == nil) {
			t.Errorf("%s gave %q, %v", r.Peer, r.Reply, r.Err)
		}
	}
	nettest.Eventually(t, "the straggler to be canceled", func() bool { return hanging.Load() == 0 })

	for k, want := range map[int]string{4: "abstains", 5: "4 peers"} {
		_, err = rpc.CallAll(nettest.Context(t), nodes[0], rpc.All(), commands.Message{Command: "vote"}, rpc.First(k))
		if !errors.Is(err, rpc.ErrTooFew) || !strings.Contains(err.Error(), want) {
			t.Errorf("First(%d) gave %v", k, err)
		}
	}
}

type sum struct{ Terms []int64 }

func TestTypedFunction(t *testing.T) {
	nodes, ctx := line(t, "", "", ""), nettest.Context(t)
	must(t, rpc.Publish(nodes[2], "sum", func(ctx context.Context, s sum) (total int64, err error) {
		if rpc.Caller(ctx) != nodes[0].ID() || len(s.Terms) == 0 {
			return 0, errors.New("nothing to add")
		}
		for _, term := range s.Terms {
			total += term
		}
		return total, nil
	}))
	add := rpc.Proxy[sum, int64](nodes[0], nodes[2].ID(), "sum")
	if got, err := add(ctx, sum{[]int64{1 << 53, 1}}); err != nil || got != 1<<53+1 {
		t.Errorf("got %d, %v", got, err)
	}
	if _, err := add(ctx, sum{}); !errors.Is(err, commands.ErrFailed) || !strings.Contains(err.Error(), "nothing to add") {
		t.Errorf("the function's error came back as %v", err)
	}
	if _, err := rpc.Proxy[string, int64](nodes[0], nodes[2].ID(), "sum")(ctx, "1"); err == nil || !strings.Contains(err.Error(), "request does not fit") {
		t.Errorf("a wrong request type gave %v", err)
	}
	if _, err := rpc.Proxy[sum, string](nodes[0], nodes[2].ID(), "sum")(ctx, sum{[]int64{1}}); err == nil || !strings.Contains(err.Error(), "does not fit the proxy") {
		t.Errorf("a wrong reply type gave %v", err)
	}
	if got, err := nodes[0].Call(ctx, nodes[2].ID(), commands.Message{Command: "sum", Args: []string{`{"terms":[2,3]}`}}); err != nil || string(got) != "5" {
		t.Errorf("a JSON argument gave %q, %v", got, err)
	}
}

type counter struct{ total atomic.Int64 }

func (c *counter) Add(_ context.Context, n int64) (int64, error) { return c.total.Add(n), nil }
func (c *counter) Get(context.Context, struct{}) (*int64, error) { return new(c.total.Load()), nil }
func (c *counter) String() string                                { return "not for peers" }

type counterProxy struct {
	Add func(context.Context, int64) (int64, error)
	Get func(context.Context, struct{}) (*int64, error)
}

func TestObject(t *testing.T) {
	nodes, ctx := line(t, "", ""), nettest.Context(t)
	remove, err := rpc.PublishObject(nodes[1], "counter", new(counter))
	must(t, err)
	proxy, err := rpc.ObjectProxy[counterProxy](nodes[0], nodes[1].ID(), "counter")
	must(t, err)
	for range 3 {
		_, err := proxy.Add(ctx, 2)
		must(t, err)
	}
	if got, err := proxy.Get(ctx, struct{}{}); err != nil || *got != 6 {
		t.Errorf("got %v, %v", got, err)
	}
	remove()
	if _, err := proxy.Add(ctx, 1); !errors.Is(err, commands.ErrUnknown) {
		t.Errorf("a removed object gave %v", err)
	}

	must(t, rpc.Publish(nodes[1], "counter.Get", new(counter).Get))
	_, err = rpc.PublishObject(nodes[1], "counter", new(counter))
	if _, kept := nodes[1].Stats().Commands["counter.Add"]; !errors.Is(err, commands.ErrExists) || kept {
		t.Errorf("a clash gave %v, and left half of the object: %v", err, kept)
	}
	for _, object := range []any{nil, 7} {
		if _, err := rpc.PublishObject(nodes[1], "bad", object); err == nil {
			t.Errorf("published %v", object)
		}
	}
	if _, err := rpc.ObjectProxy[struct{ Add func(int) int }](nodes[0], nodes[1].ID(), "counter"); err == nil || !strings.Contains(err.Error(), "Add") {
		t.Errorf("a field of the wrong form gave %v", err)
	}
}

func TestWaitFor(t *testing.T) {
	nodes := line(t, "", "", "")
	must(t, rpc.Publish(nodes[1], "get", new(counter).Get))
	_, err := rpc.WaitFor(nettest.Context(t), nodes[0], "get", 1)
	must(t, err)

	short, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = rpc.WaitFor(short, nodes[0], "get", 3)
	want := fmt.Sprintf(`1 of 3 serve "get"; it is missing on %s, and 1 more must join`, nodes[2].ID())
	if !errors.Is(err, rpc.ErrTooFew) || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}

	published := make(chan error, 1)
	go func() { published <- rpc.Publish(nodes[2], "get", new(counter).Get) }()
	serving, err := rpc.WaitFor(nettest.Context(t), nodes[0], "get", 2)
	if must(t, errors.Join(err, <-published)); len(serving) != 2 || slices.Contains(serving, nodes[0].ID()) {
		t.Errorf("got %v", serving)
	}
}
