package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

var ping = commands.Message{Command: "ping"}

func TestACallCrossesAStaticLine(t *testing.T) {
	nodes := nettest.Network(t, 6, nettest.Line(6), node.Config{})
	sent := commands.Message{Command: "echo", Args: []string{"a", "", "not UTF-8: \xff"}, Round: -7, Payload: bytes.Repeat([]byte{7}, 1<<20)}
	got := make(chan commands.Message, 1)
	register(t, "echo", func(_ context.Context, m commands.Message) ([]byte, error) {
		got <- m
		return m.Payload, nil
	}, nodes[5], nodes[0])
	for _, to := range []*node.Node{nodes[5], nodes[0]} {
		sent.Source = nodes[3].ID() // the node must overrule this
		reply, err := nodes[0].Call(nettest.Context(t), to.ID(), sent)
		must(t, err)
		sent.Source = nodes[0].ID()
		if !bytes.Equal(reply, sent.Payload) || !reflect.DeepEqual(<-got, sent) {
			t.Error("the message or the reply changed on the way")
		}
	}
	if n := len(nodes[0].Neighbors()); n != 1 {
		t.Errorf("the end of the line has %d neighbors", n)
	}
}

func TestWhatGoesWrongComesBackToTheCaller(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{Inbound: 1})
	far := nodes[2]
	cases := map[string]struct {
		run  handler
		want error
		text string
	}{
		"missing": {nil, commands.ErrUnknown, `"missing"`},
		"fails": {func(context.Context, commands.Message) ([]byte, error) { return nil, errors.New("no \x1b[2J disk") },
			commands.ErrFailed, `no \x1b[2J disk`},
		"panics": {func(context.Context, commands.Message) ([]byte, error) { panic("boom") }, commands.ErrPanicked, "boom"},
		"exits": {func(context.Context, commands.Message) ([]byte, error) { runtime.Goexit(); return nil, nil },
			commands.ErrPanicked, "goroutine"},
		"rambles": {func(context.Context, commands.Message) ([]byte, error) { return make([]byte, 1<<20+1), nil },
			commands.ErrFailed, "limit"},
		"delegates": {func(ctx context.Context, m commands.Message) ([]byte, error) {
			return far.Call(ctx, m.Source, commands.Message{Command: "absent"})
		}, commands.ErrFailed, "absent"},
	}
	for name, c := range cases {
		if c.run != nil {
			register(t, name, c.run, far)
		}
		_, err := nodes[0].Call(nettest.Context(t), far.ID(), commands.Message{Command: name})
		wantError(t, err, c.text, far.ID().String())
		for _, kind := range []error{commands.ErrUnknown, commands.ErrFailed, commands.ErrPanicked} {
			if errors.Is(err, kind) != errors.Is(c.want, kind) {
				t.Errorf("%s: got %v, want only %v", name, err, c.want)
			}
		}
		reply, err := nodes[0].Call(nettest.Context(t), far.ID(), ping)
		if err != nil || string(reply) != "pong" {
			t.Fatalf("after %s: ping gave %q, %v", name, reply, err)
		}
	}
	far.Unregister("fails")
	if _, err := nodes[0].Call(nettest.Context(t), far.ID(), commands.Message{Command: "fails"}); !errors.Is(err, commands.ErrUnknown) {
		t.Errorf("a removed command gave %v", err)
	}
}

func TestBadMessagesAreRefusedWithTheRemedy(t *testing.T) {
	n, ctx := nettest.Start(t, node.Config{}), nettest.Context(t)
	wantError(t, n.Broadcast(ctx, commands.Message{}), "empty")
	wantError(t, n.Broadcast(ctx, commands.Message{Command: "a\nb"}), "do not print")
	wantError(t, n.Broadcast(ctx, ping, node.TTL(-1)), "0 reaches")
	wantError(t, n.Broadcast(ctx, commands.Message{Command: "x", Payload: make([]byte, 1<<20+1)}), "Weights")
	wantError(t, n.Broadcast(ctx, commands.Message{Command: "x", Args: make([]string, 1<<17)}), "payload")
	wantError(t, n.Send(ctx, n.ID(), commands.Message{Command: "x", Weights: &weights.Partial{}}), "no model")
	if err := n.Send(ctx, n.ID(), commands.Message{}); !errors.Is(err, node.ErrInvalid) {
		t.Errorf("a message with no command gave %v", err)
	}
	stranger := nettest.Start(t, node.Config{}).ID()
	if _, err := n.Call(ctx, stranger, ping); !errors.Is(err, node.ErrNotMember) {
		t.Errorf("a call to a stranger gave %v", err)
	}
	if err := n.Send(ctx, stranger, ping); !errors.Is(err, node.ErrNotMember) {
		t.Errorf("a send to a stranger gave %v", err)
	}
	must(t, n.Close())
	if err := n.Broadcast(ctx, ping); !errors.Is(err, node.ErrClosed) {
		t.Errorf("a broadcast after Close gave %v", err)
	}
}

// hang registers a command that waits for its context, and reports it at the start.
func hang(t *testing.T, n *node.Node) <-chan context.Context {
	started := make(chan context.Context, 16)
	register(t, "hang", func(ctx context.Context, _ commands.Message) ([]byte, error) {
		started <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}, n)
	return started
}

func callAside(ctx context.Context, from, to *node.Node, command string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := from.Call(ctx, to.ID(), commands.Message{Command: command})
		done <- err
	}()
	return done
}

func TestDeadlineAndCancellationReachTheHandler(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	started := hang(t, nodes[2])

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	done := callAside(ctx, nodes[0], nodes[2], "hang")
	remote := receive(t, "the handler", started)
	if deadline, _ := remote.Deadline(); time.Until(deadline).Round(10*time.Minute) != time.Hour {
		t.Errorf("the handler's deadline is %v, want one in an hour", deadline)
	}
	cancel()
	receive(t, "the handler's context to end", remote.Done())
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("the canceled call gave %v", err)
	}

	ctx, cancel = context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	done = callAside(ctx, nodes[0], nodes[2], "hang")
	remote = receive(t, "the handler", started)
	receive(t, "the handler's deadline", remote.Done())
	if err := <-done; !errors.Is(err, context.DeadlineExceeded) || !errors.Is(remote.Err(), context.DeadlineExceeded) {
		t.Errorf("the late call gave %v, and its handler saw %v", err, remote.Err())
	}
}

func TestACallEndsWhenEitherPeerGoes(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{})
	far := nettest.Start(t, node.Config{Static: true})
	proxy := nettest.ConnectVia(t, far, nodes[1])
	nettest.Converge(t, append(nodes, far), 2)
	started := hang(t, far)
	done := callAside(context.Background(), nodes[0], far, "hang")
	remote := receive(t, "the handler", started)
	proxy.Cut()
	err := receive(t, "the call to end", done)
	if wantError(t, err, far.ID().String()); !errors.Is(err, node.ErrNotMember) {
		t.Errorf("got %v, want ErrNotMember", err)
	}
	receive(t, "the handler's context to end", remote.Done())
}

func TestCallsThatCallBackDoNotDeadlock(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Inbound: 1, Outbound: 1})
	for _, n := range nodes {
		register(t, "down", func(ctx context.Context, m commands.Message) ([]byte, error) {
			if m.Round == 0 {
				return []byte("0"), nil
			}
			if m.Round%3 == 0 {
				ctx = context.Background()
			}
			reply, err := n.Call(ctx, m.Source, commands.Message{Command: "down", Round: m.Round - 1})
			depth, _ := strconv.Atoi(string(reply))
			return []byte(strconv.Itoa(depth + 1)), err
		}, n)
	}
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			reply, err := nodes[i%2].Call(nettest.Context(t), nodes[1-i%2].ID(), commands.Message{Command: "down", Round: 30})
			if err != nil || string(reply) != "30" {
				t.Errorf("got %q, %v", reply, err)
			}
		})
	}
	wg.Wait()
}

// Each case fills something else: the workers, the turns of calls, or both.
func TestHandlersThatCallWithContextsOfTheirOwnDoNotDeadlock(t *testing.T) {
	for _, cfg := range []node.Config{{Inbound: 1, Outbound: 64}, {Inbound: 3, Outbound: 64}, {Inbound: 64, Outbound: 1}, {Inbound: 1, Outbound: 1}} {
		t.Run(fmt.Sprint(cfg.Inbound, " in, ", cfg.Outbound, " out"), func(t *testing.T) {
			t.Parallel()
			nodes, own := nettest.Network(t, 2, nettest.Line(2), cfg), nettest.Context(t)
			for _, n := range nodes {
				register(t, "down", func(_ context.Context, m commands.Message) ([]byte, error) {
					if m.Round == 0 {
						return []byte("bottom"), nil
					}
					return n.Call(own, m.Source, commands.Message{Command: "down", Round: m.Round - 1})
				}, n)
			}
			var wg sync.WaitGroup
			for i := range 8 {
				wg.Go(func() {
					if reply, err := nodes[i%2].Call(own, nodes[1-i%2].ID(), commands.Message{Command: "down", Round: 5}); string(reply) != "bottom" {
						t.Errorf("got %q, %v", reply, err)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestARunningHandlerDoesNotLiftItsProgramsPushBack(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Inbound: 2, Outbound: 1})
	started := hang(t, nodes[0])
	hang(t, nodes[1])
	callAside(t.Context(), nodes[1], nodes[0], "hang")
	receive(t, "the handler", started)
	// Two run at the other peer, and the third fills the window.
	for range 3 {
		must(t, nodes[0].Send(nettest.Context(t), nodes[1].ID(), commands.Message{Command: "hang"}))
	}
	short, stop := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer stop()
	wantError(t, nodes[0].Send(short, nodes[1].ID(), ping), "earlier messages still wait")
}

func TestTheOutboundPoolBoundsCalls(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Outbound: 2})
	started := hang(t, nodes[1])
	ctx, cancel := context.WithCancel(t.Context())
	for range 2 {
		callAside(ctx, nodes[0], nodes[1], "hang")
		receive(t, "the handler", started)
	}
	short, stop := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer stop()
	_, err := nodes[0].Call(short, nodes[1].ID(), ping)
	wantError(t, err, "2 earlier calls")
	cancel()
	_, err = nodes[0].Call(nettest.Context(t), nodes[1].ID(), ping)
	must(t, err)
}

func TestWeightsGoOnlyToTheChosenPeers(t *testing.T) {
	// 0-1-2 is the path, and 3 hangs off 1.
	nodes := nettest.Network(t, 4, []nettest.Edge{{0, 1}, {1, 2}, {3, 1}}, node.Config{})
	values := make([]float32, 3<<20)
	for i := range values {
		values[i] = float32(i)
	}
	sent := &weights.Partial{
		Model:        &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values, 3, 1<<20)}},
		Contributors: []weights.Contributor{{ID: nodes[0].ID(), Samples: 1 << 40}, {ID: nodes[3].ID(), Samples: 2}},
	}
	want, size := fmt.Sprint(sent.Model.Hash(), sent.Contributors), uint64(sent.Model.Size())
	got := make([]chan string, len(nodes))
	for i, n := range nodes {
		got[i] = make(chan string, 4)
		register(t, "model", func(_ context.Context, m commands.Message) ([]byte, error) {
			got[i] <- fmt.Sprint(m.Weights.Model.Hash(), m.Weights.Contributors)
			return nil, nil
		}, n)
	}
	ctx, m := nettest.Context(t), commands.Message{Command: "model", Weights: sent}
	for _, to := range []int{2, 0} {
		_, err := nodes[0].Call(ctx, nodes[to].ID(), m)
		must(t, err)
	}
	must(t, nodes[0].Broadcast(ctx, m, node.TTL(0)))
	must(t, nodes[0].Send(ctx, nodes[2].ID(), m))
	clear(values) // the sender has its memory back
	for _, to := range []int{0, 1, 2, 2} {
		if receive(t, "the weights", got[to]) != want {
			t.Errorf("peer %d got other weights", to)
		}
	}
	if bystander := nodes[3].Stats().BytesReceived; bystander > size/100 {
		t.Errorf("a bystander received %d bytes", bystander)
	}
	if out := nodes[0].Stats().BytesSent; out < 3*size || out > 3*size*101/100 {
		t.Errorf("three transfers of %d bytes sent %d", size, out)
	}
	if err := nodes[0].Send(ctx, nodes[3].ID(), commands.Message{Command: "absent", Weights: sent}); !errors.Is(err, commands.ErrUnknown) {
		t.Errorf("weights for an unknown command gave %v", err)
	}
}

func TestEachMessageCanBeLogged(t *testing.T) {
	var out, in journal
	a, b := nettest.Start(t, node.Config{Logger: out.logger()}), nettest.Start(t, node.Config{Logger: in.logger()})
	nettest.Connect(t, a, b)
	must(t, a.Broadcast(nettest.Context(t), commands.Message{Command: "say", Args: []string{"hi", "\x1b[2J"}, Round: 4, Payload: []byte("1234")}))
	fields := []string{`"command":"say"`, `"source":"` + a.ID().String(), `"size":10`, `"round":4`}
	out.await(t, append(fields, `"message":"sent"`)...)
	in.await(t, append(fields, `"message":"received"`)...)
	in.await(t, `"text":"hi \\x1b[2J"`)
}
