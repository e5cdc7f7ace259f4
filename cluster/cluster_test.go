package cluster_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/cluster"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// each runs f for every item at once.
func each[T any](t *testing.T, items []T, f func(i int, item T) error) {
	t.Helper()
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(i, item) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func join(t *testing.T, nodes []*node.Node, cfg cluster.Config) []*cluster.Group {
	t.Helper()
	groups := make([]*cluster.Group, len(nodes))
	each(t, nodes, func(i int, n *node.Node) (err error) {
		groups[i], err = cluster.Join(nettest.Context(t), n, cfg)
		return err
	})
	return groups
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestAllOfARoleAgreeOnRanks(t *testing.T) {
	hub := nettest.Start(t, node.Config{Static: true, Role: "server"})
	var workers []*node.Node
	for i := range 4 {
		workers = append(workers, nettest.Start(t, node.Config{Static: true, Role: "worker"}))
		nettest.Connect(t, workers[i], hub)
	}
	nettest.Converge(t, append(workers, hub), 4)
	cfg := cluster.Config{Name: "workers", Role: "worker"}
	groups := join(t, workers, cfg)
	for i, g := range groups {
		if g.Size() != 4 || !slices.Equal(g.Peers(), groups[0].Peers()) || g.Peers()[g.Rank()] != workers[i].ID() {
			t.Errorf("peer %d has rank %d of %v", i, g.Rank(), g.Peers())
		}
	}
	for want, err := range map[string]error{
		`this peer's is "server"`: second(cluster.Join(t.Context(), hub, cfg)),
		"close it first":          second(cluster.Join(t.Context(), workers[0], cfg)),
		"give a Size":             second(cluster.Join(t.Context(), hub, cluster.Config{Name: "x"})),
		"no rank 4":               second(groups[0].Send(4, nil).Wait(t.Context())),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestTooManyJoinersFormGroupsThatDoNotOverlap(t *testing.T) {
	nodes := nettest.Network(t, 6, nettest.Line(6), node.Config{})
	groups := join(t, nodes, cluster.Config{Name: "pairs", Size: 2})
	each(t, groups, func(i int, g *cluster.Group) error {
		other := 1 - g.Rank()
		g.Send(other, []byte(nodes[i].ID()))
		got, err := g.Recv(other).Wait(nettest.Context(t))
		if err == nil && string(got) != string(g.Peers()[other]) {
			return fmt.Errorf("peer %d heard from a stranger", i)
		}
		return err
	})
}

func TestATimeOutNamesWhoIsMissing(t *testing.T) {
	nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{})
	cfg, absent := cluster.Config{Name: "g", Size: 2}, nodes[1].ID().String()
	_, joinErr := cluster.Join(soon(t), nodes[0], cfg)
	groups := join(t, nodes, cfg)
	pending := groups[0].Recv(groups[1].Rank())
	for _, err := range []error{joinErr, groups[0].Barrier(soon(t)), second(pending.Wait(soon(t)))} {
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), absent) {
			t.Errorf("got %v", err)
		}
	}
	// Both the barrier and the receive go on from where they were.
	each(t, groups, func(_ int, g *cluster.Group) error { return g.Barrier(nettest.Context(t)) })
	groups[1].Send(groups[0].Rank(), []byte("late"))
	if got, err := pending.Wait(nettest.Context(t)); string(got) != "late" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNoOnePassesABarrierEarly(t *testing.T) {
	groups := join(t, nettest.Network(t, 5, nettest.Ring(5), node.Config{}), cluster.Config{Name: "g", Size: 5})
	var arrived [50]atomic.Int32
	each(t, groups, func(_ int, g *cluster.Group) error {
		// Leaving straight after the last barrier must not fail it for the others.
		defer g.Close()
		for i := range arrived {
			arrived[i].Add(1)
			if err := g.Barrier(nettest.Context(t)); err != nil {
				return err
			}
			if n := arrived[i].Load(); n != 5 {
				return fmt.Errorf("passed barrier %d with %d of 5 there", i, n)
			}
		}
		return nil
	})
}

func TestMessagesKeepTheirOrderWhenTheRouteChanges(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Line(3), node.Config{})
	direct := nettest.ConnectVia(t, nodes[0], nodes[2])
	nettest.Converge(t, nodes, 3)
	groups := join(t, nodes, cluster.Config{Name: "g", Size: 3})
	random := rand.NewChaCha8([32]byte{})
	messages := make([][]byte, 2000)
	for i := range messages {
		if messages[i] = make([]byte, i%7*i%1000); i%500 == 1 {
			messages[i] = make([]byte, 5<<20)
		}
		_, _ = random.Read(messages[i])
	}
	var last *cluster.Request
	for _, m := range messages {
		last = groups[0].Send(groups[2].Rank(), m)
	}
	// The receiver has asked for nothing, so the sends wait, but a barrier passes them.
	each(t, groups, func(_ int, g *cluster.Group) error { return g.Barrier(nettest.Context(t)) })
	if _, err := last.Wait(soon(t)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("20 MiB were sent that no one asked for: %v", err)
	}
	ctx := nettest.Context(t)
	for i, want := range messages {
		if i == 300 {
			direct.Cut()
		}
		if got, err := groups[2].Recv(groups[0].Rank()).Wait(ctx); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("message %d: %d bytes, want %d; %v", i, len(got), len(want), err)
		}
	}
	self := groups[0].Rank()
	groups[0].Send(self, []byte("note"))
	if got, err := groups[0].Recv(self).Wait(ctx); string(got) != "note" || second(last.Wait(ctx)) != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADeathFailsEverythingAndIsNamed(t *testing.T) {
	for name, fault := range map[string]func(*nettest.Proxy){"killed": (*nettest.Proxy).Cut, "frozen": (*nettest.Proxy).Freeze} {
		t.Run(name, func(t *testing.T) {
			survivors := nettest.Network(t, 3, nettest.Line(3), node.Config{Liveness: 2 * time.Second})
			victim := nettest.Start(t, node.Config{Static: true, Liveness: 2 * time.Second})
			proxy := nettest.ConnectVia(t, victim, survivors[2])
			groups := join(t, append(survivors, victim), cluster.Config{Name: "g", Size: 4})
			dead := groups[3].Rank()
			fault(proxy)
			each(t, groups[:3], func(i int, g *cluster.Group) error {
				defer g.Close()
				ctx := nettest.Context(t)
				send, fromDead, fromLiving := g.Send(dead, nil), g.Recv(dead), g.Recv(groups[(i+1)%3].Rank())
				for _, err := range []error{g.Barrier(ctx), second(send.Wait(ctx)), second(fromDead.Wait(ctx)), second(fromLiving.Wait(ctx))} {
					lost, ok := errors.AsType[*cluster.LostError](err)
					if !ok || lost.Peer != victim.ID() || lost.Rank != dead || lost.Left || !strings.Contains(err.Error(), victim.ID().String()) {
						return fmt.Errorf("survivor %d got %w, want the loss of rank %d", i, err, dead)
					}
				}
				return nil
			})
			groups = join(t, survivors, cluster.Config{Name: "g", Size: 3})
			each(t, groups, func(_ int, g *cluster.Group) error { return g.Barrier(nettest.Context(t)) })
		})
	}
}

func TestAMemberThatLeavesFailsOnlyWhatNeedsIt(t *testing.T) {
	nodes := nettest.Network(t, 3, nettest.Full(3), node.Config{})
	groups, ctx := join(t, nodes, cluster.Config{Name: "g", Size: 3}), nettest.Context(t)
	a, b, leaver := groups[0], groups[1], groups[2]
	leaver.Send(a.Rank(), []byte("last words"))
	if err := nodes[2].Close(); err != nil {
		t.Fatal(err)
	}
	nettest.Converge(t, nodes[:2], 1)
	if got, err := a.Recv(leaver.Rank()).Wait(ctx); string(got) != "last words" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, err := range []error{second(a.Recv(leaver.Rank()).Wait(ctx)), second(a.Send(leaver.Rank(), nil).Wait(ctx)), a.Barrier(ctx)} {
		if lost, ok := errors.AsType[*cluster.LostError](err); !ok || lost.Peer != nodes[2].ID() || !lost.Left {
			t.Errorf("got %v", err)
		}
	}
	a.Send(b.Rank(), []byte("still here"))
	if got, err := b.Recv(a.Rank()).Wait(ctx); string(got) != "still here" {
		t.Errorf("got %q, %v", got, err)
	}
	if err := leaver.Barrier(ctx); !errors.Is(err, cluster.ErrClosed) {
		t.Errorf("a closed group gave %v", err)
	}
}

// The members behind the one that dies vanish with it, though they live.
func TestADeathThatSplitsTheGroupNamesTheDead(t *testing.T) {
	var nodes []*node.Node
	for range 5 {
		nodes = append(nodes, nettest.Start(t, node.Config{Static: true}))
	}
	// The victim has a middle rank, so that neither end of a list finds it by luck.
	slices.SortFunc(nodes, func(a, b *node.Node) int { return cmp.Compare(a.ID(), b.ID()) })
	victim := nodes[2]
	nettest.Connect(t, nodes[0], nodes[4])
	nettest.Connect(t, nodes[1], nodes[3])
	proxies := []*nettest.Proxy{nettest.ConnectVia(t, victim, nodes[0]), nettest.ConnectVia(t, victim, nodes[3])}
	nettest.Converge(t, nodes, 4)
	survivors := slices.Delete(join(t, nodes, cluster.Config{Name: "g", Size: 5}), 2, 3)
	for _, fault := range []func(*nettest.Proxy){(*nettest.Proxy).Freeze, (*nettest.Proxy).Cut} {
		fault(proxies[0])
		fault(proxies[1])
	}
	each(t, survivors, func(_ int, g *cluster.Group) error {
		err := g.Barrier(nettest.Context(t))
		if lost, ok := errors.AsType[*cluster.LostError](err); !ok || lost.Peer != victim.ID() {
			return fmt.Errorf("rank %d got %w, want the loss of rank 2", g.Rank(), err)
		}
		return nil
	})
}
