package node_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

// Every test closes its nodes, so whatever is left at the end has leaked.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type handler = func(context.Context, commands.Message) ([]byte, error)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func register(t testing.TB, name string, h handler, nodes ...*node.Node) {
	t.Helper()
	for _, n := range nodes {
		must(t, n.Register(commands.Func(name, h)))
	}
}

func receive[T any](t testing.TB, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-nettest.Context(t).Done():
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

func member(n *node.Node, p peer.ID) (node.Member, bool) {
	members := n.Members()
	if i := slices.IndexFunc(members, func(m node.Member) bool { return m.ID == p }); i >= 0 {
		return members[i], true
	}
	return node.Member{}, false
}

// counter counts the runs of one command by its source and round.
type counter struct {
	mu    sync.Mutex
	runs  map[run]int
	total int
}

type run struct {
	source peer.ID
	round  int
}

func count(t testing.TB, name string, nodes ...*node.Node) []*counter {
	t.Helper()
	counters := make([]*counter, len(nodes))
	for i, n := range nodes {
		c := &counter{runs: map[run]int{}}
		counters[i] = c
		register(t, name, func(_ context.Context, m commands.Message) ([]byte, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.runs[run{m.Source, m.Round}]++
			c.total++
			return nil, nil
		}, n)
	}
	return counters
}

// read returns the number of runs, and of different messages among them.
func (c *counter) read() (total, distinct int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total, len(c.runs)
}

func (c *counter) await(t testing.TB, want int) {
	t.Helper()
	nettest.Eventually(t, "every message to run", func() bool {
		_, distinct := c.read()
		return distinct >= want
	})
}

// recorder keeps a node's events.
type recorder struct {
	mu     sync.Mutex
	events []node.Event
}

func record(n *node.Node) *recorder {
	r := new(recorder)
	n.Subscribe(func(e node.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	})
	return r
}

func (r *recorder) of(kinds ...node.EventKind) []node.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e node.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

func (r *recorder) await(t testing.TB, kind node.EventKind, p peer.ID) (found node.Event) {
	t.Helper()
	nettest.Eventually(t, string(kind), func() bool {
		for _, found = range r.of(kind) {
			if found.Peer == p {
				return true
			}
		}
		return false
	})
	return found
}

// journal keeps a node's log, as JSON lines.
type journal struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.buf.Write(p)
}

func (j *journal) logger() *zerolog.Logger {
	log := zerolog.New(j)
	return &log
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.buf.String()
}

// await waits for a line that holds all the parts.
func (j *journal) await(t testing.TB, parts ...string) {
	t.Helper()
	nettest.Eventually(t, "a log line with "+strings.Join(parts, " and "), func() bool {
		for line := range strings.Lines(j.String()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return true
			}
		}
		return false
	})
}
